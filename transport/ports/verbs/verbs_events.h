/* A device's asynchronous events, which tell of failures that no completion does. The thread that
 * is using the port may call. */
#ifndef TRANSPORT_PORTS_VERBS_VERBS_EVENTS_H
#define TRANSPORT_PORTS_VERBS_VERBS_EVENTS_H

#include "transport/ports/verbs/verbs_queues.h"

/* What has happened to one port's queues since the last reading. */
struct verbs_events {
  bool pair_failed;
  bool device_failed; /* or a completion queue, which cannot be restarted either */
  bool went_down, came_up;
  bool gids_changed;
};

/* Reads and acknowledges a bounded number of events. It never blocks. */
struct verbs_events verbs_events_read(const struct verbs_queues *queues);

#endif
