#include "transport/net/timer_heap.h"

static void put(struct timer_heap *heap, struct timer *timer, uint32_t position) {
  heap->timers[position] = timer;
  timer->position = position;
}

void timer_heap_add(struct timer_heap *heap, struct timer *timer) {
  timer->deadline_ns = NEVER_NS;
  put(heap, timer, heap->count++);
}

void timer_heap_set(struct timer_heap *heap, struct timer *timer, uint64_t deadline_ns) {
  struct timer **timers = heap->timers;
  uint32_t position = timer->position;
  for (; position && timers[(position - 1) / 2]->deadline_ns > deadline_ns;
       position = (position - 1) / 2)
    put(heap, timers[(position - 1) / 2], position);
  for (uint32_t child; (child = 2 * position + 1) < heap->count; position = child) {
    child += child + 1 < heap->count && timers[child + 1]->deadline_ns < timers[child]->deadline_ns;
    if (timers[child]->deadline_ns >= deadline_ns) break;
    put(heap, timers[child], position);
  }
  timer->deadline_ns = deadline_ns;
  put(heap, timer, position);
}
