/* A real communicator for a simulated rank. The public calls work on it with a NULL stream, but it
 * has no start-up, control plane, thread or descriptor, and cannot be split or destroyed by them.
 * The creator frees it. */
#ifndef MCCL_SIM_COMMUNICATOR_H
#define MCCL_SIM_COMMUNICATOR_H

#include "mccl/comm/comm.h"

/* What is the same on all ranks. It must outlive them. */
struct sim_comm_plan {
  int ranks;
  const int *leaders; /* by rank, the lowest rank that shares its memory; NULL if none do */
  const struct settings *settings;
  uint64_t round_trip_ns; /* as start-up would have found it */
  /* May change the library's own tuning. NULL leaves it. */
  void (*retune)(struct tuning *tuning, const void *argument);
  const void *retune_argument;
};

/* The rank's link group has the rank as its id. If `network` is NULL, `local` reaches all ranks. */
mcclComm_t sim_comm_create(const struct sim_comm_plan *plan, int rank, struct transport *local,
                           struct transport *network, struct scheduler *scheduler);
/* No call may be running. The transports stay open. */
void sim_comm_free(mcclComm_t comm);

/* Returns the rank for which the running collective waits, or -1. */
int sim_comm_awaited(mcclComm_t comm);

#endif
