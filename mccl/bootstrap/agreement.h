/* How a group of ranks comes to one verdict on which of them have failed, while more of them fail.
 * It has no socket, clock or thread. One thread at a time may use an agreement.
 *
 * Each call by the members is a round, and each round is Paxos with all who are alive as its
 * quorum. A coordinator hears from everyone, proposes a verdict, and decides once all have accepted
 * it. If it dies, the next one must propose whatever was accepted, so nobody can have been told
 * otherwise. Death is known for certain. Silence is not: ranks that are cut off from each other for
 * the whole timeout each find the other side late.
 *
 * There is one message: a rank's whole position. So nothing needs queueing, only the latest counts,
 * and a rank that has fallen behind catches up from any message at all. */
#ifndef MCCL_BOOTSTRAP_AGREEMENT_H
#define MCCL_BOOTSTRAP_AGREEMENT_H

#include "mccl/bootstrap/rank_set.h"

/* Agreements are independent unless they have the same purpose and the same members. */
struct agreement_group {
  enum { PURPOSE_FAILED_RANKS, PURPOSE_SHRINK } purpose;
  struct rank_set members;
};

/* What a rank brings to a round. */
struct motion {
  int vote;
  mcclUniqueId note;
};

/* A rank that is in one of the sets stays there in all later rounds. */
struct verdict {
  struct rank_set gone; /* dead, or left */
  struct rank_set late; /* did not call in time */
  bool unanimous;       /* all others had the same vote */
  mcclUniqueId note;    /* of the lowest of them */
};

static inline bool verdict_lists(const struct verdict *verdict, int rank) {
  return rank_set_has(&verdict->gone, rank) || rank_set_has(&verdict->late, rank);
}

struct position {
  struct agreement_group group;
  int round; /* how many have been decided */
  struct verdict decided;
  int ballot; /* modulo the number of ranks, it names the coordinator */
  bool called;
  struct motion motion;
  uint64_t patience_ns;
  int accepted_ballot; /* -1: nothing in this round */
  struct verdict accepted;
};

/* A position goes to these ranks. The sender clears a rank once it has sent the latest one. */
struct debts {
  struct rank_set owed;
  struct rank_set courtesy; /* only if there is a connection anyway */
};

struct agreement;

/* NULL without memory. */
struct agreement *agreement_new(const struct agreement_group *group, int rank, int ranks);
void agreement_free(struct agreement *agreement);
bool agreement_is_for(const struct agreement *agreement, const struct agreement_group *group);

/* Does nothing while an earlier call's verdict has not been collected. */
void agreement_call(struct agreement *agreement, const struct motion *motion, uint64_t deadline_ns);
/* Takes the verdict of the call, if there is one yet. It may list this rank itself. */
bool agreement_collect(struct agreement *agreement, struct verdict *verdict);

/* `from` is a member. */
void agreement_receive(struct agreement *agreement, int from, const struct position *position,
                       uint64_t now_ns);
/* Due after either of the inputs, when `gone` has grown, and at the time that it returns. */
uint64_t agreement_advance(struct agreement *agreement, const struct rank_set *gone,
                           uint64_t now_ns);

struct debts *agreement_debts(struct agreement *agreement);
const struct position *agreement_position(struct agreement *agreement, uint64_t now_ns);

#endif
