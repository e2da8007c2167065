/* The event queue of virtual time. Events for the same instant fire in the order they were
 * added. */
#ifndef TESTS_SIM_EVENTS_H
#define TESTS_SIM_EVENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef void (*event_fn)(void *subject);

/* Starts zeroed. */
struct events {
  uint64_t now_ns;
  uint64_t made;
  struct event *heap;
  size_t count, capacity;
};

void events_add(struct events *events, uint64_t due_ns, event_fn fire, void *subject);
/* Moves the time on to the next event, and fires it. False if there is none. */
bool events_step(struct events *events);
void events_free(struct events *events);

#endif
