/* Finds a send and a receive of one group that use the same memory. */
#ifndef MCCL_STREAM_OVERLAP_H
#define MCCL_STREAM_OVERLAP_H

#include "mccl/comm/operation.h"

/* Raises mcclInvalidArgument if a receive would overwrite what a send reads. The operations are
 * linked by next_in_batch. */
mcclResult_t overlap_check(const struct operation *first);

#endif
