/* A binary heap of deadlines. Its owner embeds the timers, and one thread at a time may use it. */
#ifndef TRANSPORT_NET_TIMER_HEAP_H
#define TRANSPORT_NET_TIMER_HEAP_H

#include "transport/os/clock.h"

struct timer {
  uint64_t deadline_ns;
  uint32_t position;
};

/* It repeats the deadline, so that a comparison need not load another peer's state. */
struct timer_slot {
  uint64_t deadline_ns;
  struct timer *timer;
};

struct timer_heap {
  struct timer_slot *slots; /* the owner allocates room for all; the first is the earliest */
  uint32_t count;
};

/* Adds a timer for good, with no deadline. */
void timer_heap_add(struct timer_heap *heap, struct timer *timer);
void timer_heap_set(struct timer_heap *heap, struct timer *timer, uint64_t deadline_ns);

static inline uint64_t timer_heap_deadline(const struct timer_heap *heap) {
  return heap->count ? heap->slots[0].deadline_ns : NEVER_NS;
}

#endif
