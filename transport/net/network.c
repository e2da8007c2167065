/* Creating and closing a network, and reporting its state. */
#include <stdlib.h>
#include <string.h>

#include "transport/net/network_private.h"
#include "transport/net/unreachable.h"
#include "transport/os/clock.h"
#include "transport/reliable/traversal.h"

/* A peer that is running answers a probe long before this. */
#define SILENT_NS NS_PER_S

_Static_assert(sizeof(struct net_address) == NET_ADDRESS_BYTES, "the encoded size must match");
_Static_assert(TRANSPORT_MAX_DESCRIPTORS >= MAX_PORTS * PORT_MAX_DESCRIPTORS,
               "all ports can sleep");

static const struct transport_ops NETWORK_OPS;

static bool check_options(const struct network_options *options, struct error_text *reason) {
  if (options->ranks > PACKET_MAX_RANKS || options->rank < 0 || options->rank >= options->ranks)
    return error_text_set(reason, "rank %d of %d is out of range: a network has at most %d ranks",
                          options->rank, options->ranks, PACKET_MAX_RANKS);
  return true;
}

static struct net_address_info describe_ports(const struct network_parts *parts) {
  struct net_address_info net_address = {.ports_named = parts->ports_named,
                                         .port_count = parts->port_count};
  memcpy(net_address.salt, parts->salt, SALT_BYTES);
  for (unsigned i = 0; i < parts->port_count; i++) {
    const struct port *port = parts->ports[i];
    net_address.ports[i] = (struct net_address_port){port->kind, port->datagram_bytes,
                                                     port->receive_credits, port->address};
  }
  return net_address;
}

static void make_endpoint(struct local_endpoint *endpoint, const struct network_options *options,
                          const struct network_parts *parts,
                          const struct net_address_info *net_address) {
  endpoint->identity.rank = options->rank;
  memcpy(endpoint->identity.salt, parts->salt, SALT_BYTES);
  endpoint->ranks = options->ranks;
  endpoint->limits = parts->limits;
  endpoint->keys.stripe = options->stripe;
  endpoint->keys.provider = options->cipher;
  endpoint->keys.generation = aead_generation();
  endpoint->keys.epoch_bits = parts->limits.epoch_bits;
  endpoint->port_count = parts->port_count;
  memcpy(endpoint->ports, parts->ports, sizeof endpoint->ports);
  endpoint->on_frames_queued = peer_enqueue_connection;
  endpoint->hooks = &NETWORK_TRAVERSAL_HOOKS;
  endpoint->reflector = (uint32_t)options->server.rank;
  window_pool_init(&endpoint->windows,
                   network_window_bytes(options->window_bytes) / (1 + options->other_stripes));
  for (enum port_kind kind = 0; kind < PORT_KINDS; kind++)
    grant_pool_init(&endpoint->grant_pools[kind], net_address_receive_credits(net_address, kind),
                    options->ranks);
}

static void close_ports(struct port *const *ports, unsigned count) {
  for (unsigned i = 0; i < count; i++) ports[i]->ops->close(ports[i]);
}

struct network *network_build(const struct network_options *options,
                              const struct network_parts *parts, struct net_address *net_address,
                              struct error_text *reason) {
  struct network *network = NULL;
  if (check_options(options, reason)) {
    network = calloc(1, sizeof *network);
    if (!network) error_text_from_errno(reason, "allocate a network");
  }
  if (!network) {
    close_ports(parts->ports, parts->port_count);
    return NULL;
  }
  network->now_ns = parts->now_ns;
  network->clock_context = parts->clock_context;
  network->owner = options->owner;
  network->server = options->server;
  network->transport.ops = &NETWORK_OPS;
  struct net_address_info own = describe_ports(parts);
  make_endpoint(&network->endpoint, options, parts, &own);
  net_address_encode(&own, net_address->bytes);
  return network;
}

static void close_network(struct transport *transport) {
  struct network *network = network_of(transport);
  for (struct net_peer *peer = network->first_peer, *next; peer; peer = next) {
    next = peer->next;
    peer_destroy(peer);
  }
  struct local_endpoint *endpoint = &network->endpoint;
  message_pool_clear(&endpoint->buffers);
  close_ports(endpoint->ports, endpoint->port_count);
  keys_wipe(&endpoint->keys.secret, sizeof endpoint->keys.secret);
  free(network->net_addresses);
  free(network->peers);
  free(network->timers.slots);
  free(network);
}

static bool check_addresses(const struct network *network, const struct net_address *net_addresses,
                            struct error_text *reason) {
  struct net_address_info net_address;
  for (uint32_t rank = 0; rank < network->endpoint.ranks; rank++)
    if (!net_address_decode(&net_address, net_addresses[rank].bytes))
      return error_text_set(
          reason,
          "rank %u describes its network in a form that this rank cannot read; run "
          "the same version of MCCL on all ranks",
          rank);
  return true;
}

bool network_join(struct network *network, const struct secret *secret,
                  const struct net_address *net_addresses, struct error_text *reason) {
  if (!check_addresses(network, net_addresses, reason)) return false;
  size_t ranks = network->endpoint.ranks;
  network->net_addresses = malloc(ranks * sizeof *network->net_addresses);
  network->timers.slots = calloc(ranks, sizeof *network->timers.slots);
  bool allocated = network->net_addresses && network->timers.slots;
  network->peers = allocated ? calloc(ranks, sizeof(struct net_peer *)) : NULL;
  if (!network->peers) return error_text_from_errno(reason, "allocate the table of peers");
  memcpy(network->net_addresses, net_addresses, ranks * sizeof *net_addresses);
  network->endpoint.keys.secret = *secret;
  return true;
}

static const struct connection *find_connection(const struct network *network, int rank) {
  const struct net_peer *peer = network_find_peer(network, rank);
  return peer ? &peer->connection : NULL;
}

static bool reaches(struct transport *transport, int rank, struct error_text *reason) {
  const struct network *network = network_of(transport);
  struct net_peer *peer = network_find_peer(network, rank);
  if (!peer) return error_text_set(reason, "no link to rank %d has been made", rank);
  struct connection *connection = &peer->connection;
  if (!connection->path_count) return unreachable_explain_no_route(connection, reason);
  uint64_t now_ns = network_now_ns(network);
  if (connection_check(connection, now_ns)) peer_enqueue(peer);
  return connection_silence_ns(connection, now_ns) < SILENT_NS ||
         unreachable_explain_silence(connection, reason);
}

static const char *kind_name(const struct transport *transport, int rank) {
  const struct network *network = network_of(transport);
  const struct connection *connection = find_connection(network, rank);
  unsigned port = 0;
  if (connection && connection->path_count)
    port = connection->paths[connection->current_path].route.local;
  return port_kind_name(network->endpoint.ports[port]->kind);
}

struct error_text network_describe_route(const struct network *network, int rank) {
  const struct connection *connection = find_connection(network, rank);
  struct error_text text = {"the network, on a path that is chosen at first use"};
  if (!connection || !connection->path_count) return text;
  const struct path *path = &connection->paths[connection->current_path];
  const struct port *own = network->endpoint.ports[path->route.local];
  error_text_set(&text, "%s on %s, from %s to %s", port_kind_name(own->kind), own->device,
                 own->ops->format(&own->address).text,
                 own->ops->format(route_destination(connection, path->route)).text);
  return text;
}

uint64_t network_pathless_ns(const struct network *network, int rank) {
  const struct connection *connection = find_connection(network, rank);
  return connection ? traversal_pathless_ns(connection) : 0;
}

static bool has_backlog(const struct transport *transport) {
  return network_of(transport)->endpoint.backlogged_streams > 0;
}

static const struct transport_ops NETWORK_OPS = {.open_group = network_open_group,
                                                 .close_group = network_close_group,
                                                 .open_link = network_open_link,
                                                 .flush = network_flush_group,
                                                 .group_backlog = network_group_backlog,
                                                 .poll = network_poll,
                                                 .has_backlog = has_backlog,
                                                 .is_settled = network_is_settled,
                                                 .send_delayed = network_send_delayed,
                                                 .prepare_sleep = network_prepare_sleep,
                                                 .reaches = reaches,
                                                 .kind_name = kind_name,
                                                 .close = close_network};

struct transport *network_transport(struct network *network) {
  return &network->transport;
}

const char *network_device(const struct network *network) {
  return network->endpoint.ports[0]->device;
}

struct network_counters network_read_counters(const struct network *network) {
  return (struct network_counters){.bytes_sent = network->endpoint.bytes_sent,
                                   .bytes_received = network->bytes_received,
                                   .packets_sent = network->endpoint.packets_sent,
                                   .packets_received = network->packets_received,
                                   .retransmissions = network->endpoint.retransmissions,
                                   .rejected = network->rejected,
                                   .fallbacks = network->fallbacks};
}
