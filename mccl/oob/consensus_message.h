/* The one message of the consensus protocol, which mccl/control/consensus.h describes. */
#ifndef MCCL_OOB_CONSENSUS_MESSAGE_H
#define MCCL_OOB_CONSENSUS_MESSAGE_H

#include "mccl/oob/rank_set.h"

enum {
  PURPOSE_FAILED_RANKS,
  PURPOSE_SHRINK,
  PURPOSE_CONFIRM_GROW,
  /* This value and all higher ones. A rank that was late stays listed, so the next grow takes the
   * next value. */
  PURPOSE_GROW,
};

/* Consensus instances are independent unless they have the same purpose and the same members. */
struct consensus_group {
  int purpose;
  struct rank_set members;
};

/* What a rank brings to a round: a value, and optionally the id of a new communicator. */
struct vote {
  int vote;
  mcclUniqueId note;
};

static inline bool note_is_empty(const mcclUniqueId *note) {
  return memcmp(note, &(mcclUniqueId){0}, sizeof *note) == 0;
}

/* A rank that is in one of the sets stays there in all later rounds. */
struct decision {
  struct rank_set gone; /* dead, left, or unreachable */
  struct rank_set late; /* did not call in time */
  bool unanimous;       /* all others had the same vote, and no two had different notes */
  int highest_vote;     /* of them, or 0 if that is higher */
  mcclUniqueId note;    /* from the lowest of them that had one */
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
  struct vote vote;
  struct rank_set unreachable; /* the ranks that the sender wants to be listed as gone */
  uint64_t remaining_ns;
  int accepted_ballot; /* -1: nothing in this round */
  struct decision accepted;
};

#endif
