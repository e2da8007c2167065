#include "transport/net/network_paths.h"

#include <stdio.h>

#include "transport/net/network_peer.h"
#include "transport/os/clock.h"

/* A flow that has sent nothing for this long before its rail's last batch no longer counts. */
#define UNUSED_NS NS_PER_S

/* Returns false if none of the rail's flows carries data. */
static bool report_rail(const struct connection *connection, const struct path *first,
                        struct path_report *report) {
  const struct path *latest = NULL;
  for (const struct path *flow = first; flow; flow = flow->next_flow)
    if (path_carries_data(connection, flow) && (!latest || flow->sent_ns > latest->sent_ns))
      latest = flow;
  if (!latest) return false;

  const struct port *port = connection->endpoint->ports[first->route.local];
  *report =
      (struct path_report){.kind = port->kind, .round_trip_ns = latest->congestion.round_trip_ns};
  snprintf(report->device, sizeof report->device, "%.*s", (int)sizeof report->device - 1,
           port->device);
  uint64_t waited_ns[BOTTLENECKS] = {0};
  for (const struct path *flow = first; flow; flow = flow->next_flow) {
    if (!path_carries_data(connection, flow) || flow->sent_ns + UNUSED_NS < latest->sent_ns)
      continue;
    report->bytes_per_s += flow->congestion.delivery.latest;
    report->resolved_packets += flow->figures.resolved_packets;
    report->lost_packets += flow->figures.lost_packets;
    for (int i = 0; i < BOTTLENECKS; i++) waited_ns[i] += flow->figures.waited_ns[i];
  }
  for (uint32_t i = 0; i < BOTTLENECKS; i++)
    if (waited_ns[i] > waited_ns[report->bottleneck]) report->bottleneck = i;
  return true;
}

unsigned network_report_paths(const struct transport *transport, int rank,
                              struct path_report reports[MAX_PORTS]) {
  const struct network *network = network_of(transport);
  const struct net_peer *peer = network_find_peer(network, rank);
  unsigned count = 0;
  for (unsigned i = 0; peer && i < peer->connection.path_count && count < MAX_PORTS; i++) {
    const struct path *path = &peer->connection.paths[i];
    if (path == path->first_flow) count += report_rail(&peer->connection, path, &reports[count]);
  }
  return count;
}
