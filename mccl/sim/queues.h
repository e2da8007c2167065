/* Links that are plain bounded queues, and hold no more than they promise. They stand for shared
 * memory. The creator frees them, after the communicators that use them. */
#ifndef MCCL_SIM_QUEUES_H
#define MCCL_SIM_QUEUES_H

#include "mccl/sim/events.h"
#include "transport/transport.h"

struct queues_plan {
  int ranks;
  /* If this is NULL, a message arrives at once, and is overwritten when it is released, so that any
   * later use of it gives a wrong result. */
  struct events *events;
  uint64_t mbit; /* of all that one rank sends */
  uint64_t latency_ns;
};

struct queue_counters {
  uint64_t links;
  uint64_t messages; /* sent and received */
};

struct queues *queues_create(const struct queues_plan *plan);
void queues_free(struct queues *queues);

/* Returns a rank's end, which has room for one link group. A `process` is a rank. `wake` is called
 * when a message has arrived or a full link has room again, and is unused without events. */
struct transport *queues_transport(struct queues *queues, int rank, event_fn wake, void *subject);

struct queue_counters queues_read_counters(const struct queues *queues, int rank);
/* Whether every message has been released. */
bool queues_are_empty(const struct queues *queues);

#endif
