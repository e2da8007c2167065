/* A verbs port's cache of address handles, with one for each peer port that it has sent to. The
 * port owns it, and one thread at a time may use it. */
#ifndef TRANSPORT_PORTS_VERBS_VERBS_ROUTES_H
#define TRANSPORT_PORTS_VERBS_VERBS_ROUTES_H

#include "transport/ports/verbs/verbs_queues.h"

struct verbs_route;

/* Starts zeroed. */
struct verbs_routes {
  struct verbs_route *by_id;
  size_t count;
  uint64_t stalled_ns; /* in look-ups that timed out */
};

/* Returns NULL and sets errno if there is no route to `to`. The first call for an id waits for the
 * kernel to resolve the next hop, which takes up to a second if nobody answers. */
struct ibv_ah *verbs_routes_find(struct verbs_routes *routes, const struct verbs_queues *queues,
                                 uint32_t id, const struct verbs_address *to);

/* Destroys all address handles. No send may be in progress. */
void verbs_routes_clear(struct verbs_routes *routes);

#endif
