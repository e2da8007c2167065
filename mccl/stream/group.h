/* Where every checked call goes: it runs now, joins a stream, or waits for mcclGroupEnd.
 *
 * A group belongs to the thread that opened it. */
#ifndef MCCL_STREAM_GROUP_H
#define MCCL_STREAM_GROUP_H

#include "mccl/comm/operation.h"
#include "mccl/stream/jobs.h"
#include "mccl/stream/stream.h"

void group_start(void);
mcclResult_t group_end(void);

/* Whether a collective on `comm` without a stream runs now, and does not wait for mcclGroupEnd. */
bool group_lets_run(mcclComm_t comm);

/* Takes what the operation owns, and copies it if it has to outlive this call. */
mcclResult_t group_submit(struct operation *operation, mcclStream_t stream);

/* Queues a task with a copy of `state`. With a NULL stream it runs the task now. */
mcclResult_t group_submit_task(mcclStream_t stream, const struct task_type *type, void *state,
                               size_t state_bytes);

/* Runs a job now or, in a group, with the others at its end. The group copies its state. */
mcclResult_t group_submit_job(struct job job, size_t state_bytes);

/* Keeps the open group, if any, from running. Returns `result`, which has been raised. */
mcclResult_t group_refuse(mcclResult_t result);
/* The same for a collective, or for a call that makes a child of `comm`, unless that call would
 * have bypassed the group. `comm` may be NULL. */
mcclResult_t group_refuse_on(mcclComm_t comm, mcclStream_t stream, mcclResult_t result);

/* Raises an error if the open group has recorded a call on this communicator or on this stream.
 * Either pointer may be NULL. */
mcclResult_t group_check_unrecorded(mcclComm_t comm, const mcclStream_t *stream);

#endif
