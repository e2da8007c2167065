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
#ifndef MCCL_CONTROL_CONSENSUS_H
#define MCCL_CONTROL_CONSENSUS_H

#include "mccl/oob/rank_set.h"

/* Agreements are independent unless they have the same purpose and the same members. */
struct consensus_group {
  enum { PURPOSE_FAILED_RANKS, PURPOSE_SHRINK } purpose;
  struct rank_set members;
};

/* What a rank brings to a round. */
struct vote {
  int vote;
  mcclUniqueId note;
};

/* A rank that is in one of the sets stays there in all later rounds. */
struct decision {
  struct rank_set gone; /* dead, or left */
  struct rank_set late; /* did not call in time */
  bool unanimous;       /* all others had the same vote */
  mcclUniqueId note;    /* of the lowest of them */
};

static inline bool decision_lists(const struct decision *decision, int rank) {
  return rank_set_has(&decision->gone, rank) || rank_set_has(&decision->late, rank);
}

struct consensus_message {
  struct consensus_group group;
  int round; /* how many have been decided */
  struct decision decided;
  int ballot; /* modulo the number of ranks, it names the coordinator */
  bool called;
  struct vote motion;
  uint64_t patience_ns;
  int accepted_ballot; /* -1: nothing in this round */
  struct decision accepted;
};

/* A position goes to these ranks. The sender clears a rank once it has sent the latest one. */
struct debts {
  struct rank_set owed;
  struct rank_set courtesy; /* only if there is a connection anyway */
};

struct consensus;

/* NULL without memory. */
struct consensus *consensus_new(const struct consensus_group *group, int rank, int ranks);
void consensus_free(struct consensus *consensus);
bool consensus_is_for(const struct consensus *consensus, const struct consensus_group *group);

/* Does nothing while an earlier call's verdict has not been collected. */
void consensus_call(struct consensus *consensus, const struct vote *motion, uint64_t deadline_ns);
/* Takes the verdict of the call, if there is one yet. It may list this rank itself. */
bool consensus_collect(struct consensus *consensus, struct decision *decision);

/* `from` is a member. */
void consensus_receive(struct consensus *consensus, int from,
                       const struct consensus_message *position, uint64_t now_ns);
/* Due after either of the inputs, when `gone` has grown, and at the time that it returns. */
uint64_t consensus_advance(struct consensus *consensus, const struct rank_set *gone,
                           uint64_t now_ns);

struct debts *consensus_debts(struct consensus *consensus);
const struct consensus_message *consensus_position(struct consensus *consensus, uint64_t now_ns);

#endif
