/* How a caller waits for a communicator's operations. It drives them itself, so that no other
 * thread is involved, and between passes it spins, yields or sleeps as the waiting policy says.
 *
 * The caller has a reference to the communicator, and does not hold its lock. */
#ifndef MCCL_COMM_DRIVER_H
#define MCCL_COMM_DRIVER_H

#include "mccl/comm/progress.h"

/* A wait ends when `*word` is no longer `old`, or at the deadline. The word must change when one of
 * this communicator's operations finishes. */
struct wait_goal {
  const _Atomic uint32_t *word;
  uint32_t old;
  uint64_t deadline_ns;
  bool is_interruptible; /* The config's `interrupted` function is asked. */
};

/* Issues, starts and finishes an operation on this thread. */
mcclResult_t driver_run(struct progress *progress, struct operation *operation);
/* The same, for a caller that does hold the lock. */
mcclResult_t driver_run_locked(struct progress *progress, struct operation *operation);

enum drive_mode {
  DRIVE_WAIT,
  DRIVE_POLL, /* It also ends as soon as nothing moves. */
  /* The same, for a caller that does nothing but poll. If nothing moves and other threads need the
   * core, it lets them run. */
  DRIVE_TIGHT_POLL
};

void driver_wait(struct progress *progress, struct wait_goal goal, enum drive_mode mode);

/* Waits for all issued operations, and raises the communicator's failure if it has one. With
 * `finalize`, new ones are refused from now on. */
mcclResult_t driver_drain(struct progress *progress, bool finalize);
/* Waits until the peers have acknowledged all of the communicator's data, or it has failed. An
 * outage may extend the deadline by a bounded time. */
void driver_linger(struct progress *progress, uint64_t deadline_ns);

#endif
