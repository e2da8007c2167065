/* The event queue of virtual time. Events for the same instant fire in the order they were
 * added. The whole simulator runs on one thread, and all its rates are in Mb/s. */
#ifndef MCCL_SIM_EVENTS_H
#define MCCL_SIM_EVENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { NS_PER_BYTE_AT_1_MBIT = 8000 };

typedef void (*event_fn)(void *subject);

/* Starts zeroed. */
struct events {
  uint64_t now_ns;
  uint64_t made;
  struct event *heap;
  size_t count, capacity;
};

/* Events that mostly come due in the order in which they are added, as on a cable. Only the first
 * takes a place in the heap, which keeps that small. It starts zeroed, and must not move. */
struct event_lane {
  struct event *ring;
  size_t first, count, capacity;
};

void events_add(struct events *events, uint64_t due_ns, event_fn fire, void *subject);
/* The same in effect. */
void events_add_in_lane(struct events *events, struct event_lane *lane, uint64_t due_ns,
                        event_fn fire, void *subject);
/* Moves the time on to the next event, and fires it. False if there is none. */
bool events_step(struct events *events);
void events_free(struct events *events);
void event_lane_free(struct event_lane *lane);

#endif
