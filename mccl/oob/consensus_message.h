/* The one message of the consensus protocol, which mccl/control/consensus.h describes. */
#ifndef MCCL_OOB_CONSENSUS_MESSAGE_H
#define MCCL_OOB_CONSENSUS_MESSAGE_H

#include "mccl/oob/rank_set.h"

/* Consensus instances are independent unless they have the same purpose and the same members. */
struct consensus_group {
  enum { PURPOSE_FAILED_RANKS, PURPOSE_SHRINK } purpose;
  struct rank_set members;
};

/* What a rank brings to a round: a value, and optionally the id of a new communicator. */
struct vote {
  int vote;
  mcclUniqueId note;
};

/* A rank that is in one of the sets stays there in all later rounds. */
struct decision {
  struct rank_set gone; /* dead, or left */
  struct rank_set late; /* did not call in time */
  bool unanimous;       /* all others had the same vote */
  mcclUniqueId note;    /* from the vote of the lowest of them */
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
  uint64_t remaining_ns;
  int accepted_ballot; /* -1: nothing in this round */
  struct decision accepted;
};

#endif
