/* Where every checked call goes: it runs now, joins a stream, or waits for mcclGroupEnd.
 *
 * A group belongs to the thread that opened it. */
#ifndef MCCL_STREAM_GROUP_H
#define MCCL_STREAM_GROUP_H

#include "mccl/comm/operation.h"
#include "mccl/stream/jobs.h"

/* Takes what the operation owns, and copies it if it has to outlive this call. */
mcclResult_t group_submit(struct operation *operation, mcclStream_t stream);

/* Runs a job now or, in a group, with the others at its end. The group takes a copy of its state.
 */
mcclResult_t group_submit_job(struct job job, size_t state_bytes);

/* Marks the open group, if any, as one that must not run. Returns `result`, which has been raised.
 */
mcclResult_t group_refuse(mcclResult_t result);

/* Raises an error if the open group has recorded a call on this communicator or on this stream.
 * Either pointer may be NULL. */
mcclResult_t group_check_unrecorded(mcclComm_t comm, const mcclStream_t *stream);

#endif
