/* Gives an MPI communicator its MCCL communicator, in the first call that MCCL takes. */
#ifndef MCCL_MPI_CONNECT_H
#define MCCL_MPI_CONNECT_H

#include "mccl/mpi/call.h"

/* `comm` has the ranks of MPI_COMM_WORLD and runs no collectives of the program's, so that a
 * mistake in one of those fails nothing else. The new communicators get its timeout. */
void connect_start(mcclComm_t comm);

/* A collective on the call's communicator. It fails the call if it does not succeed. */
void connect_communicator(struct call *call);

/* Runs an MCCL collective, with all arguments before the communicator, if the call goes on. */
#define CALL_MCCL(call, collective, ...)                                                           \
  do {                                                                                             \
    if (connect_if_needed(call))                                                                   \
      call_check_collective(call, collective(__VA_ARGS__, (call)->communicator->mccl, NULL));      \
  } while (0)

/* Returns whether the call goes on. */
static inline bool connect_if_needed(struct call *call) {
  if (call_goes_on(call) && !call->communicator->mccl) connect_communicator(call);
  return call_goes_on(call);
}

#endif
