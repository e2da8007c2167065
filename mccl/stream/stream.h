/* Streams: in-order queues of commands. Any thread may call.
 *
 * A command is a batch of operations, which their communicators run, or a task, which the stream's
 * own thread runs. Whoever finishes one command starts the next. */
#ifndef MCCL_STREAM_STREAM_H
#define MCCL_STREAM_STREAM_H

#include "mccl/comm/operation.h"

struct task_type {
  /* Raises an error to fail the stream. */
  mcclResult_t (*run)(void *state);
  /* Called once, whether or not it ran: `failure` is NULL if it succeeded or was refused. It must
   * not block. May be NULL. */
  void (*end)(void *state, const struct error *failure);
  bool is_instant;      /* it never blocks, so any thread may run it, under the stream's lock */
  bool overtakes_group; /* it may be queued before calls that an open group has recorded */
};

/* Returns NULL if memory is short. */
mcclStream_t stream_create(void);
/* The stream must be empty. */
void stream_destroy(mcclStream_t stream);

/* See mcclStreamSuspendTimeout. */
void stream_suspend_timeout(mcclStream_t stream, bool suspended);

/* Raises an error if the stream was made before a fork, or if this is the stream's own thread. */
mcclResult_t stream_check_waitable(mcclStream_t stream);

/* Waits until the stream is empty, and raises its first error. With `clear` it then forgets that
 * error. Returns mcclInProgress at the deadline. A deadline of 0 asks for one poll. */
mcclResult_t stream_wait(mcclStream_t stream, uint64_t deadline_ns, bool clear);

/* Queues a task with a copy of `state`. If this fails, none of its functions is called. */
mcclResult_t stream_queue_task(mcclStream_t stream, const struct task_type *type, const void *state,
                               size_t state_bytes);

/* Room in a stream for one batch. It is taken first, so that queuing cannot fail later. */
struct command;
mcclResult_t stream_reserve(mcclStream_t stream, struct command **command);

/* Queues issued operations, linked by next_in_batch, to start together; there may be none. Each was
 * made by malloc and has a reference to its communicator, and the stream takes both. */
void stream_commit(struct command *command, struct operation *batch);

#endif
