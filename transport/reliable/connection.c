/* Creating and destroying a connection, and running its timers. */
#include "transport/reliable/connection.h"

#include <stdlib.h>

#include "transport/reliable/connection_parts.h"
#include "transport/reliable/validation.h"

/* connection_check probes a path from which nothing has been heard for this long. */
#define QUIET_NS (500 * NS_PER_MS)

/* Appends `path` to the list of flows between its two ports. Flow 0 always comes first in
 * `paths`. */
static void link_flow(struct path *paths, struct path *path) {
  path->first_flow = path;
  for (struct path *other = paths; other < path; other++) {
    if (other->route.local != path->route.local || other->route.remote != path->route.remote)
      continue;
    path->first_flow = other->first_flow;
    if (!other->next_flow) other->next_flow = path;
  }
}

static bool make_paths(struct connection *connection) {
  const struct local_endpoint *endpoint = connection->endpoint;
  struct route routes[MAX_PATHS];
  unsigned count = net_address_find_routes(&connection->peer_address, endpoint->ports,
                                           endpoint->port_count, routes);
  connection->paths = calloc(max_u64(count, 1), sizeof *connection->paths);
  if (!connection->paths) return false;
  connection->path_count = count;
  if (count) connection->return_route = routes[0];
  for (unsigned i = 0; i < count; i++) {
    struct path *path = &connection->paths[i];
    const struct port *port = route_port(connection, routes[i]);
    path->route = routes[i];
    link_flow(connection->paths, path);
    path->preference = 1 + 2 * port_kind_priority(port->kind) + !routes[i].fallback;
    path->urgent = true;
    path->reliable = port_kind_is_reliable(port->kind);
    connection->traversal.has_reliable_paths |= path->reliable;
    connection->traversal.has_datagram_paths |= !path->reliable;
    if (!routes[i].flow) connection->rail_numbers[routes[i].local][routes[i].remote] = i + 1;
    path_reset_congestion(connection, path);
    pmtud_init(&path->pmtud,
               min_u64(port->datagram_bytes,
                       connection->peer_address.ports[routes[i].remote].datagram_bytes));
    if (path->reliable) pmtud_on_passed(&path->pmtud, path->pmtud.limit_bytes, 0);
  }
  connection->traversal.uses_tcp = !connection->traversal.has_datagram_paths;
  return true;
}

bool connection_init(struct connection *connection, struct local_endpoint *endpoint, uint32_t peer,
                     const struct net_address_info *net_address) {
  struct identity own = endpoint->identity, other = {.rank = peer};
  memcpy(other.salt, net_address->salt, SALT_BYTES);
  *connection = (struct connection){
      .endpoint = endpoint,
      .peer = peer,
      .sealing = {.source = &endpoint->keys, .sender = own, .receiver = other},
      .opening = {.source = &endpoint->keys, .sender = other, .receiver = own},
      .next_packet_number = endpoint->limits.first_packet_number,
      .ack_due_ns = NEVER_NS,
      .paced_until_ns = NEVER_NS,
      .keepalive_ns = NEVER_NS,
      .loss_due_ns = NEVER_NS,
      .peer_address = *net_address,
      .streams.query_ns = NEVER_NS,
  };
  received_set_init(&connection->received, endpoint->limits.first_packet_number);
  for (enum port_kind kind = 0; kind < PORT_KINDS; kind++)
    connection->send_credits[kind].baseline =
        grant_baseline(net_address_receive_credits(net_address, kind), endpoint->ranks);
  TAILQ_INIT(&connection->streams.small);
  TAILQ_INIT(&connection->streams.bulk);
  TAILQ_INIT(&connection->streams.blocked);
  TAILQ_INIT(&connection->streams.updates);
  if (sent_batches_make_room(connection) && make_paths(connection)) return true;
  free(connection->batch_slots);
  return false;
}

void connection_clear(struct connection *connection) {
  for (struct send_stream *stream; (stream = stream_index_any(&connection->streams.sending));)
    send_stream_close(stream, true);
  keyring_clear(&connection->sealing);
  keyring_clear(&connection->opening);
  for (unsigned i = 0; i < connection->path_count; i++) free(connection->paths[i].addresses);
  free(connection->paths);
  free(connection->batch_slots);
}

uint64_t connection_next_deadline(const struct connection *connection) {
  uint64_t deadline_ns = min_u64(probing_deadline(connection), connection->streams.query_ns);
  deadline_ns = min_u64(deadline_ns, connection->keepalive_ns);
  if (!connection->ack_now) deadline_ns = min_u64(deadline_ns, connection->ack_due_ns);
  for (enum port_kind kind = 0; kind < PORT_KINDS; kind++)
    deadline_ns = min_u64(deadline_ns, credit_grant_deadline(&connection->grants[kind]));
  return min_u64(deadline_ns, min_u64(connection->paced_until_ns, connection->loss_due_ns));
}

void connection_on_deadline(struct connection *connection, uint64_t now_ns) {
  if (now_ns >= connection->ack_due_ns) connection->ack_now = true;
  if (now_ns >= connection->paced_until_ns) connection->paced_until_ns = NEVER_NS;
  for (enum port_kind kind = 0; kind < PORT_KINDS; kind++)
    credit_grant_on_deadline(&connection->grants[kind], &connection->endpoint->grant_pools[kind],
                             now_ns);
  if (now_ns >= connection->loss_due_ns) sent_batches_on_loss_due(connection, now_ns);
  probing_on_deadline(connection, now_ns);
  if (now_ns >= connection->keepalive_ns) validation_keep_alive(connection, now_ns);
  if (now_ns >= connection->streams.query_ns) frames_query_credit(connection, now_ns);
}

void connection_expedite_ack(struct connection *connection) {
  if (connection->ack_due_ns != NEVER_NS) connection->ack_now = true;
}

bool connection_check(struct connection *connection, uint64_t now_ns) {
  struct path *path = &connection->paths[connection->current_path];
  if (!path->live || now_ns < path->heard_ns + QUIET_NS) return false;
  connection->is_checking = true;
  probing_on_deadline(connection, now_ns);
  return true;
}

uint64_t connection_silence_ns(const struct connection *connection, uint64_t now_ns) {
  uint64_t silence_ns = NEVER_NS;
  for (unsigned i = 0; i < connection->path_count; i++) {
    const struct path *path = &connection->paths[i];
    if (path->live)
      silence_ns =
          min_u64(silence_ns, path->unanswered ? saturating_sub(now_ns, path->silent_since_ns) : 0);
  }
  return silence_ns;
}
