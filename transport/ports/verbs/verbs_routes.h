/* A verbs port's cache of address handles, with one for each peer port that it has sent to. The
 * port owns it, and one thread at a time may use it. */
#ifndef TRANSPORT_PORTS_VERBS_VERBS_ROUTES_H
#define TRANSPORT_PORTS_VERBS_VERBS_ROUTES_H

#include "transport/ports/verbs/verbs_queues.h"

struct verbs_route {
  struct ibv_ah *handle;
  struct verbs_address to; /* with the queue pair that the peer has announced last */
  bool has_worked;
  uint8_t gid_index; /* the local one, with which the handle was made */
  int error;
  uint64_t retry_ns;
};

/* Starts zeroed. */
struct verbs_routes {
  struct verbs_route *by_id;
  size_t count;
  uint64_t stalled_ns; /* in look-ups that timed out */
};

/* Returns a route that has a handle, or NULL with errno set. The first call for an id waits for the
 * kernel to resolve the next hop, which takes up to a second if nobody answers. */
const struct verbs_route *verbs_routes_find(struct verbs_routes *routes,
                                            const struct verbs_queues *queues, uint32_t id,
                                            const struct verbs_address *to);

/* Notes that the peer's port with this Q_Key has replaced its queue pair. */
void verbs_routes_redirect(struct verbs_routes *routes, uint32_t queue_key, uint32_t queue_pair);

/* Returns whether a handle refers to an entry of the GID table that no longer holds the port's
 * GID. */
bool verbs_routes_are_stale(const struct verbs_routes *routes, const struct verbs_queues *queues);

/* Lets the routes that have failed be tried again at once. */
void verbs_routes_end_pauses(struct verbs_routes *routes);

/* Both destroy all address handles, so no send may be in progress. The first keeps the
 * addresses. */
void verbs_routes_drop_handles(struct verbs_routes *routes);
void verbs_routes_free(struct verbs_routes *routes);

#endif
