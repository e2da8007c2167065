#include "transport/net/timer_heap.h"

static void put(struct timer_heap *heap, struct timer_slot slot, uint32_t position) {
  heap->slots[position] = slot;
  slot.timer->position = position;
}

void timer_heap_add(struct timer_heap *heap, struct timer *timer) {
  timer->deadline_ns = NEVER_NS;
  put(heap, (struct timer_slot){NEVER_NS, timer}, heap->count++);
}

void timer_heap_set(struct timer_heap *heap, struct timer *timer, uint64_t deadline_ns) {
  const struct timer_slot *slots = heap->slots;
  uint32_t position = timer->position;
  for (; position && slots[(position - 1) / 2].deadline_ns > deadline_ns;
       position = (position - 1) / 2)
    put(heap, slots[(position - 1) / 2], position);
  for (uint32_t child; (child = 2 * position + 1) < heap->count; position = child) {
    child += child + 1 < heap->count && slots[child + 1].deadline_ns < slots[child].deadline_ns;
    if (slots[child].deadline_ns >= deadline_ns) break;
    put(heap, slots[child], position);
  }
  timer->deadline_ns = deadline_ns;
  put(heap, (struct timer_slot){deadline_ns, timer}, position);
}
