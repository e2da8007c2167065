/* The network's part in getting through NATs and firewalls: it carries its connections' signals,
 * and asks third ranks at which addresses they see this one. */
#include <stdlib.h>

#include "transport/net/network_private.h"
#include "transport/os/fork_guard.h"
#include "transport/ports/tcp/tcp.h"
#include "transport/reliable/traversal.h"

enum { ITEMS_PER_POLL = 64 };

/* However many connections are silent, this rank asks for its addresses no more often than this. */
#define REFLECTION_INTERVAL_NS (100 * NS_PER_MS)

static void send_signal(struct connection *connection, const struct path_signal *signal) {
  const struct network_owner *owner = &peer_of(connection)->network->owner;
  uint8_t bytes[SIGNAL_MAX_BYTES];
  if (owner->send_signal)
    owner->send_signal(owner->context, (int)connection->peer, bytes,
                       path_signal_encode(signal, bytes));
}

static void ask_for_addresses(struct network *network, uint32_t rank, bool reliable,
                              uint64_t now_ns) {
  struct error_text unused;
  struct net_peer *peer = network_connect(network, (int)rank, &unused);
  if (!peer) return;
  traversal_punch(&peer->connection, reliable, now_ns);
  peer_enqueue(peer);
}

/* It asks the rank that last saw this one at another address, which at first is the rank that all
 * others reached at start-up. Since that one may not do, it also asks each of the rest in turn. */
static void find_public_addresses(struct connection *connection, bool reliable, uint64_t now_ns) {
  struct network *network = peer_of(connection)->network;
  const struct local_endpoint *endpoint = &network->endpoint;
  if (now_ns < network->next_reflection_ns[reliable]) return;
  network->next_reflection_ns[reliable] = now_ns + REFLECTION_INTERVAL_NS;
  if (endpoint->reflector != connection->peer)
    ask_for_addresses(network, endpoint->reflector, reliable, now_ns);
  for (uint32_t tries = 0; tries < endpoint->ranks; tries++) {
    uint32_t rank = network->next_reflector;
    network->next_reflector = (rank + 1) % endpoint->ranks;
    if (rank == endpoint->identity.rank || rank == connection->peer || rank == endpoint->reflector)
      continue;
    ask_for_addresses(network, rank, reliable, now_ns);
    return;
  }
}

static void on_fallback(struct connection *connection, bool uses_tcp) {
  struct network *network = peer_of(connection)->network;
  const struct network_owner *owner = &network->owner;
  network->fallbacks++;
  if (owner->on_fallback) owner->on_fallback(owner->context, (int)connection->peer, uses_tcp);
}

const struct traversal_hooks NETWORK_TRAVERSAL_HOOKS = {send_signal, find_public_addresses,
                                                        on_fallback};

static void take_stream(struct network *network, const struct inbox_item *item) {
  const struct local_endpoint *endpoint = &network->endpoint;
  unsigned index = item->preface.receiver_port;
  if (index < endpoint->port_count && endpoint->ports[index]->kind == PORT_TCP)
    tcp_adopt(endpoint->ports[index], item->socket, &item->preface);
  else
    fork_guard_close(item->socket);
}

static void take_signal(struct network *network, const struct inbox_item *item) {
  struct error_text unused;
  struct net_peer *peer = network_connect(network, (int)item->rank, &unused);
  if (!peer) return;
  traversal_on_signal(&peer->connection, &item->signal, network_now_ns(network));
  peer_enqueue(peer);
}

void network_read_inbox(struct network *network) {
  struct inbox_item *item;
  for (int i = 0; i < ITEMS_PER_POLL && (item = network_inbox_take(network->owner.inbox)); i++) {
    if (item->socket >= 0)
      take_stream(network, item);
    else
      take_signal(network, item);
    free(item);
  }
}
