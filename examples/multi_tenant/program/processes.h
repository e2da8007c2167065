/* Forked processes that start their work at the same time. */
#ifndef PROGRAM_PROCESSES_H
#define PROGRAM_PROCESSES_H

#include <stdatomic.h>

#include "engines/error.h"

/* Lives in shared memory, and starts as all zeros. */
struct barrier {
  atomic_int arrived;
  _Atomic int64_t start_ns;
};

/* A barrier for `count` processes. All return the same start time, just after the last
 * has arrived. */
int64_t barrier_wait(struct barrier *barrier, int count);

/* Runs `body` in `count` children, at most MAX_TENANTS. If one fails, or `timeout_ns` passes, it
 * kills the others: that is what bounds their waits. They also die with this process. */
mcclResult_t processes_run(int count, mcclResult_t (*body)(void *context, int index), void *context,
                           int64_t timeout_ns);

#endif
