/* A context: one process's ports, connections, shared memory and threads, which a communicator
 * shares with all that are split from it. Any thread may call. */
#ifndef MCCL_CONTEXT_CONTEXT_H
#define MCCL_CONTEXT_CONTEXT_H

#include "mccl/context/progress_thread.h"

struct context {
  atomic_int references;
  struct transports transports;
  struct wait_set wait_set;
  struct progress_thread thread;
};

/* A collective over `bootstrap`. The context has one reference, and is NULL after an error. */
mcclResult_t context_start(struct context **out, struct bootstrap *bootstrap,
                           const struct membership *membership, const struct settings *settings);

/* Ends the threads and connections. Unacknowledged data has until `linger_until_ns`. */
void context_leave(struct context *context, uint64_t linger_until_ns);

/* A reference keeps the locks and the wait set alive past context_leave. */
void context_unref(struct context *context);

#endif
