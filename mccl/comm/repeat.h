/* The fast path for a short call that a communicator on one host has made before. Its arguments
 * passed the checks then, and it mostly ends at once, so it becomes an operation only if it has to
 * wait. */
#ifndef MCCL_COMM_REPEAT_H
#define MCCL_COMM_REPEAT_H

#include "mccl/comm/comm.h"

/* Runs a blocking call to its end, and sets `result`. Returns false, having done nothing, if the
 * call has to take the usual path. The signature needs no sequence number. */
bool repeat_short_call(struct mcclComm *comm, union signature signature, const void *input,
                       void *output, mcclResult_t *result);

#endif
