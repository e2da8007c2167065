#include "tests/sim/events.h"

#include "tests/sim/require.h"

struct event {
  uint64_t due_ns, order;
  event_fn fire;
  void *subject;
};

static bool precedes(const struct event *a, const struct event *b) {
  return a->due_ns != b->due_ns ? a->due_ns < b->due_ns : a->order < b->order;
}

void events_add(struct events *events, uint64_t due_ns, event_fn fire, void *subject) {
  REQUIRE(due_ns >= events->now_ns, "an event lies in the past");
  if (events->count == events->capacity) {
    events->capacity = 2 * events->capacity + 64;
    struct event *heap = realloc(events->heap, events->capacity * sizeof *heap);
    REQUIRE(heap, "no memory for %zu events", events->capacity);
    events->heap = heap;
  }
  struct event event = {due_ns, events->made++, fire, subject};
  size_t hole = events->count++;
  for (; hole > 0 && precedes(&event, &events->heap[(hole - 1) / 2]); hole = (hole - 1) / 2)
    events->heap[hole] = events->heap[(hole - 1) / 2];
  events->heap[hole] = event;
}

bool events_step(struct events *events) {
  if (events->count == 0) return false;
  struct event *heap = events->heap;
  struct event next = heap[0], last = heap[--events->count];
  size_t hole = 0;
  for (size_t child = 1; child < events->count; hole = child, child = 2 * hole + 1) {
    if (child + 1 < events->count && precedes(&heap[child + 1], &heap[child])) child++;
    if (precedes(&last, &heap[child])) break;
    heap[hole] = heap[child];
  }
  heap[hole] = last;
  events->now_ns = next.due_ns;
  next.fire(next.subject);
  return true;
}

void events_free(struct events *events) { free(events->heap); }
