/* Waiting by the policy of wait_policy.h, with the calling thread's own observations. */
#ifndef MCCL_BASE_WAIT_H
#define MCCL_BASE_WAIT_H

#include "mccl/base/wait_policy.h"
#include "transport/os/event_count.h"

/* One thread's wait since it last saw progress. Its owner may set the first two fields, and the
 * rest starts as zero. */
struct waiter {
  bool background, peer_on_core; /* as in struct wait_observation */
  bool spun, slept;
  unsigned polls;
  uint64_t since_ns, now_ns; /* Both are 0 during the first spins, which read no clock. */
};

/* Call this after a poll that found nothing. It does the spinning itself. For WAIT_YIELD, release
 * any locks and call waiter_yield. For WAIT_SLEEP, sleep until something happens. */
enum wait_action waiter_next(struct waiter *waiter);
void waiter_yield(struct waiter *waiter);
/* Call this after a poll that made progress, and when the wait ends. */
void waiter_reset(struct waiter *waiter);

/* Call this before using a waiter that was put aside for a while. */
void waiter_resume(struct waiter *waiter);
/* Whether the next waiter_next will read `peer_on_core`. */
bool waiter_is_due_to_observe(const struct waiter *waiter);

/* Whether this thread may poll a few times before it starts a waiter. */
bool wait_starts_spinning(void);

/* Waits until event_count_read no longer returns `count`. Returns false at the deadline. */
bool wait_for_signal(struct event_count *events, uint32_t count, uint64_t deadline_ns,
                     bool background);

#endif
