#include "transport/ports/verbs/verbs_routes.h"

#include <errno.h>
#include <netinet/ip.h>
#include <stdlib.h>
#include <string.h>

#include "transport/os/clock.h"
#include "transport/ports/verbs/verbs_library.h"

enum {
  HOP_LIMIT = 64,
  /* Waiting for a neighbour that never answers stalls all of the rank's traffic. The more time a
   * port has lost that way, the later it tries again. */
  PAUSE_PER_STALLED_TIME = 30,
  SHORTEST_PAUSE_NS = 100 * 1000 * 1000,
};

/* A GID can come back at another index after its interface was down. -1 while it is gone. */
static int current_gid_index(const struct verbs_queues *queues) {
  for (int step = 0; step < VERBS_MAX_GIDS; step++) {
    int index = (queues->gid_index + step) % VERBS_MAX_GIDS;
    struct ibv_gid_entry entry;
    if (!ibv.query_gid_ex(queues->context, queues->port_number, index, &entry, 0, sizeof entry) &&
        entry.gid_type == queues->address.gid_type &&
        memcmp(&entry.gid, &queues->address.gid, sizeof entry.gid) == 0)
      return index;
  }
  return -1;
}

static struct ibv_ah *create_handle(const struct verbs_queues *queues, struct verbs_route *route) {
  const struct verbs_address *to = &route->to;
  int gid_index = current_gid_index(queues);
  if (gid_index < 0) {
    errno = ENETDOWN;
    return NULL;
  }
  /* On RoCE v2 the two low bits of the class are ECN's, and congestion control needs them. */
  uint8_t traffic_class = queues->traffic_class;
  if (to->gid_type == IBV_GID_TYPE_ROCE_V2)
    traffic_class = (traffic_class & ~IPTOS_ECN_MASK) | IPTOS_ECN_ECT0;
  struct ibv_ah_attr attributes = {
      .port_num = queues->port_number,
      .dlid = to->lid,
      .sl = queues->service_level,
      .is_global = to->gid_type != IBV_GID_TYPE_IB || to->needs_grh || queues->address.needs_grh,
      .grh = {.sgid_index = gid_index, .hop_limit = HOP_LIMIT, .traffic_class = traffic_class},
  };
  memcpy(attributes.grh.dgid.raw, &to->gid, sizeof to->gid);
  route->gid_index = gid_index;
  return ibv.create_ah(queues->domain, &attributes);
}

static bool make_room(struct verbs_routes *routes, uint32_t id) {
  size_t count = 2 * (size_t)id + 1;
  struct verbs_route *grown = realloc(routes->by_id, count * sizeof *grown);
  if (!grown) return false;
  memset(grown + routes->count, 0, (count - routes->count) * sizeof *grown);
  routes->by_id = grown;
  routes->count = count;
  return true;
}

const struct verbs_route *verbs_routes_find(struct verbs_routes *routes,
                                            const struct verbs_queues *queues, uint32_t id,
                                            const struct verbs_address *to) {
  if (id >= routes->count && !make_room(routes, id)) return NULL;
  struct verbs_route *route = &routes->by_id[id];
  if (route->handle) return route;
  if (!route->to.mtu) route->to = *to;

  uint64_t start_ns = clock_now_ns();
  if (start_ns >= route->retry_ns) {
    route->handle = create_handle(queues, route);
    route->has_worked |= route->handle != NULL;
    if (route->handle) return route;
    route->error = errno;
    uint64_t end_ns = clock_now_ns();
    route->retry_ns = end_ns + SHORTEST_PAUSE_NS;
    if (route->error == ETIMEDOUT) {
      route->error = EHOSTUNREACH;
      routes->stalled_ns += end_ns - start_ns;
      route->retry_ns += PAUSE_PER_STALLED_TIME * routes->stalled_ns;
    }
  }
  errno = route->error;
  return NULL;
}

void verbs_routes_redirect(struct verbs_routes *routes, uint32_t queue_key, uint32_t queue_pair) {
  for (size_t id = 0; id < routes->count; id++)
    if (routes->by_id[id].to.queue_key == queue_key) routes->by_id[id].to.queue_pair = queue_pair;
}

bool verbs_routes_are_stale(const struct verbs_routes *routes, const struct verbs_queues *queues) {
  int gid_index = current_gid_index(queues);
  for (size_t id = 0; id < routes->count; id++)
    if (routes->by_id[id].handle && routes->by_id[id].gid_index != gid_index) return true;
  return false;
}

void verbs_routes_end_pauses(struct verbs_routes *routes) {
  routes->stalled_ns = 0;
  for (size_t id = 0; id < routes->count; id++) routes->by_id[id].retry_ns = 0;
}

void verbs_routes_drop_handles(struct verbs_routes *routes) {
  for (size_t id = 0; id < routes->count; id++) {
    if (routes->by_id[id].handle) ibv.destroy_ah(routes->by_id[id].handle);
    routes->by_id[id].handle = NULL;
  }
  verbs_routes_end_pauses(routes);
}

void verbs_routes_free(struct verbs_routes *routes) {
  verbs_routes_drop_handles(routes);
  free(routes->by_id);
  *routes = (struct verbs_routes){0};
}
