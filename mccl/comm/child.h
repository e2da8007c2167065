/* Making communicators from the ranks of a parent. As a rule a child shares its parent's context,
 * and then it takes two all-gathers: one of offers, and one that tells whether all members have
 * opened their ends. A child whose settings need other transports goes through a start-up. */
#ifndef MCCL_COMM_CHILD_H
#define MCCL_COMM_CHILD_H

#include "mccl/comm/config.h"

/* The ranks of the parent that take part, and how they talk. */
struct participants {
  mcclComm_t parent;
  int index, count;
  /* Gives every participant `bytes` from each, in the order of their indexes. */
  mcclResult_t (*all_gather)(const struct participants *participants, const void *mine, void *all,
                             size_t bytes);
};

struct child_request {
  int color, key; /* as for mcclCommSplit */
  struct config config;
};

/* All participants call this. If one member of a child cannot make it, all its members get that
 * error, and the parent and the other children are unharmed. The caller owns `*out`, which is NULL
 * after an error. */
mcclResult_t child_make(mcclComm_t *out, const struct participants *participants,
                        const struct child_request *request);

#endif
