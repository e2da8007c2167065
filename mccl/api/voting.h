/* The votes of one call that changes or examines a communicator's membership. They use only the
 * control plane, which outlives the communicator's failure. One thread uses an instance. */
#ifndef MCCL_API_VOTING_H
#define MCCL_API_VOTING_H

#include "mccl/comm/comm.h"

/* A rank whose start-up fails at once waits this much longer than the timeout, because the others
 * may learn of the failure only at their timeout. */
static const uint64_t JOIN_MARGIN_NS = 2 * NS_PER_S;

/* The worst vote is the highest. */
enum { VOTE_READY, VOTE_JOINED, VOTE_CANNOT_DIAL, VOTE_FAILED };

struct voting {
  /* The caller sets these four. */
  struct mcclComm *comm;
  struct config config;
  struct consensus_group group;
  bool needs_health; /* A vote ends when the communicator fails, since others may never call. */

  struct control_group *control;
  struct rank_set survivors; /* the members that no decision has listed as failed */
};

struct rank_set voting_all_ranks(const struct mcclComm *comm);

/* Takes references, so that another thread may abort the communicator until voting_end. */
mcclResult_t voting_begin(struct voting *voting);
/* Does nothing unless voting_begin succeeded. */
void voting_end(struct voting *voting);

/* One vote, which waits for the timeout plus the margin. It fails if it lists this rank. */
mcclResult_t voting_agree(struct voting *voting, const struct vote *proposal, uint64_t margin_ns,
                          struct decision *decision);

/* Whether this rank can open a connection to that one. It waits at least until `patient_until_ns`
 * before it says no. */
bool voting_can_dial(struct voting *voting, int rank, uint64_t patient_until_ns);

/* A waiting hook for the start-up of a child, whose context is the voting. A rank that dies before
 * it reaches the new rendezvous is noticed only by the old control plane. */
mcclResult_t voting_check_survivors(void *context);

#endif
