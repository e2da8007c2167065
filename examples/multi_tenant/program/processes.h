/* Forked processes that start their work at the same moment. */
#ifndef PROGRAM_PROCESSES_H
#define PROGRAM_PROCESSES_H

#include <stdatomic.h>

#include "engines/fault.h"

/* Lives in shared memory, and starts as all zeros. */
struct gate {
  atomic_int arrived;
  _Atomic int64_t start_ns;
};

/* Returns, to each of `count` processes, the same moment just after the last has arrived. */
int64_t gate_pass(struct gate *gate, int count);

/* Runs `body` in `count` children, at most MAX_TENANTS. If one fails, or `timeout_ns` passes, it
 * kills the others: that is what bounds their waits. They also die with this process. */
mcclResult_t processes_run(int count, mcclResult_t (*body)(void *context, int index), void *context,
                           int64_t timeout_ns);

#endif
