#include "mccl/sim/events.h"

#include "mccl/kernels/cpu.h"
#include "mccl/sim/require.h"

enum { PREFETCHED_EVENTS = 3 };

struct event {
  uint64_t due_ns, order;
  event_fn fire; /* NULL in the heap's entry for a lane, whose subject is that lane */
  void *subject;
};

static bool precedes(const struct event *a, const struct event *b) {
  return (a->due_ns < b->due_ns) | ((a->due_ns == b->due_ns) & (a->order < b->order));
}

static void push(struct events *events, struct event event) {
  if (events->count == events->capacity) {
    events->capacity = 2 * events->capacity + 64;
    struct event *heap = realloc(events->heap, events->capacity * sizeof *heap);
    REQUIRE(heap, "no memory for %zu events", events->capacity);
    events->heap = heap;
  }
  size_t hole = events->count++;
  for (; hole > 0 && precedes(&event, &events->heap[(hole - 1) / 2]); hole = (hole - 1) / 2)
    events->heap[hole] = events->heap[(hole - 1) / 2];
  events->heap[hole] = event;
}

static void replace_first(struct events *events, struct event event) {
  struct event *heap = events->heap;
  size_t hole = 0;
  for (size_t child = 1; child < events->count; hole = child, child = 2 * hole + 1) {
    if (child + 1 < events->count) child += precedes(&heap[child + 1], &heap[child]);
    if (precedes(&event, &heap[child])) break;
    heap[hole] = heap[child];
  }
  heap[hole] = event;
}

static struct event make_event(struct events *events, uint64_t due_ns, event_fn fire,
                               void *subject) {
  REQUIRE(due_ns >= events->now_ns, "an event lies in the past");
  return (struct event){due_ns, events->made++, fire, subject};
}

void events_add(struct events *events, uint64_t due_ns, event_fn fire, void *subject) {
  push(events, make_event(events, due_ns, fire, subject));
}

static struct event *lane_slot(const struct event_lane *lane, size_t index) {
  return &lane->ring[(lane->first + index) & (lane->capacity - 1)];
}

static struct event lane_entry(struct event_lane *lane) {
  const struct event *first = lane_slot(lane, 0);
  return (struct event){first->due_ns, first->order, NULL, lane};
}

static void grow_lane(struct event_lane *lane) {
  struct event_lane larger = {.count = lane->count,
                              .capacity = lane->capacity ? 2 * lane->capacity : 8};
  larger.ring = allocate(larger.capacity, sizeof *larger.ring);
  for (size_t i = 0; i < lane->count; i++) larger.ring[i] = *lane_slot(lane, i);
  free(lane->ring);
  *lane = larger;
}

void events_add_in_lane(struct events *events, struct event_lane *lane, uint64_t due_ns,
                        event_fn fire, void *subject) {
  if (lane->count > 0 && due_ns < lane_slot(lane, lane->count - 1)->due_ns) {
    events_add(events, due_ns, fire, subject);
    return;
  }
  if (lane->count == lane->capacity) grow_lane(lane);
  *lane_slot(lane, lane->count++) = make_event(events, due_ns, fire, subject);
  if (lane->count == 1) push(events, lane_entry(lane));
}

bool events_step(struct events *events) {
  if (events->count == 0) return false;
  struct event next = events->heap[0];
  struct event_lane *lane = NULL;
  if (!next.fire) {
    lane = next.subject;
    next = *lane_slot(lane, 0);
    lane->first = --lane->count ? lane->first + 1 : 0;
  }
  if (lane && lane->count > 0) {
    /* A large job waits mostly for memory. */
    const char *subject = lane_slot(lane, 0)->subject;
    __builtin_prefetch(subject);
    __builtin_prefetch(subject + CACHE_LINE_BYTES);
    __builtin_prefetch(lane_slot(lane, PREFETCHED_EVENTS));
    replace_first(events, lane_entry(lane));
  } else {
    events->count--;
    replace_first(events, events->heap[events->count]);
  }
  events->now_ns = next.due_ns;
  next.fire(next.subject);
  return true;
}

void events_free(struct events *events) { free(events->heap); }

void event_lane_free(struct event_lane *lane) { free(lane->ring); }
