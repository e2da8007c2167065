/* The layer's first exchange, in which the ranks find out whether all have loaded it. */
#ifndef MCCL_MPI_HANDSHAKE_H
#define MCCL_MPI_HANDSHAKE_H

#include "mccl/mpi/call.h"

/* Returns the bitwise or of all ranks' `flags`. Fails the call if a rank does not answer. */
unsigned handshake_run(struct call *call, unsigned flags);

#endif
