/* An event count: one word on which threads sleep until another thread or process has news for
 * them. Unlike a condition variable it needs no lock, and costs nothing while nobody sleeps.
 *
 * A sleeper arms it, checks its condition once more, and then waits. A waker makes the condition
 * true, passes a sequentially consistent fence, and notifies. Arming includes such a fence too, so
 * either the sleeper sees the condition or the waker sees the sleeper. */
#ifndef TRANSPORT_OS_EVENT_COUNT_H
#define TRANSPORT_OS_EVENT_COUNT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The two lowest bits say who sleeps. The rest count notifications. */
enum sleeper_kind {
  SLEEPS_ON_FUTEX = 1,
  SLEEPS_IN_POLL = 2, /* The waker has to make one of its descriptors readable. */
  SLEEPER_BITS = 3
};

/* It starts as zero, and may be in shared memory. */
struct event_count {
  _Atomic uint32_t word;
};

/* Returns the number of notifications so far, which wraps around. */
static inline uint32_t event_count_read(const struct event_count *events) {
  return atomic_load_explicit(&events->word, memory_order_acquire) & ~(uint32_t)SLEEPER_BITS;
}

/* Announces a sleeper, and returns the count to pass to event_count_wait. */
uint32_t event_count_arm(struct event_count *events, enum sleeper_kind kind);
/* Withdraws the one sleeper of kind SLEEPS_IN_POLL. */
void event_count_end_poll(struct event_count *events);

/* Sleeps until the count is no longer `count`, or the deadline. It may also return earlier. */
void event_count_wait(struct event_count *events, uint32_t count, uint64_t deadline_ns);

/* Counts a notification whether or not anyone sleeps, so that a thread can also spin on the count.
 * It needs no fence before it. Returns whether a sleeper in poll has to be woken by the caller. */
bool event_count_signal(struct event_count *events);

/* Like event_count_signal, but does nothing if nobody sleeps. The caller has passed a fence. */
static inline bool event_count_notify(struct event_count *events) {
  return (atomic_load_explicit(&events->word, memory_order_relaxed) & SLEEPER_BITS) &&
         event_count_signal(events);
}

#endif
