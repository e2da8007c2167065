/* A peer: making its connection on first use, and its place in the transmit queue. */
#include "transport/net/network_peer.h"

#include <stddef.h>
#include <stdlib.h>

#include "transport/net/unreachable.h"
#include "transport/ports/ip_address.h"
#include "transport/reliable/validation.h"

/* One call sends at most this many batches, so that the other peers get their turn. */
enum { BATCHES_PER_PEER = 16 };

void peer_enqueue(struct net_peer *peer) {
  struct network *network = peer->network;
  network->queue_can_move = true;
  if (peer->queued) return;
  peer->queued = true;
  peer->next_queued = NULL;
  *(network->queue_head ? &network->queue_tail->next_queued : &network->queue_head) = peer;
  network->queue_tail = peer;
}

void peer_enqueue_connection(struct connection *connection) { peer_enqueue(peer_of(connection)); }

enum transmit_result peer_transmit(struct net_peer *peer) {
  struct connection *connection = &peer->connection;
  enum transmit_result result = TRANSMIT_SENT;
  for (int i = 0; i < BATCHES_PER_PEER && result == TRANSMIT_SENT; i++) {
    if (!connection_has_backlog(connection) && !connection_ack_is_urgent(connection) &&
        !connection->streams.newly_blocked)
      return TRANSMIT_IDLE;
    result = connection_transmit(connection, network_now_ns(peer->network));
    if (result != TRANSMIT_SENT_BULK) continue;
    connection_on_bulk_sent(connection, network_now_ns(peer->network));
    result = TRANSMIT_SENT;
  }
  return result;
}

struct net_peer *peer_create(struct network *network, int rank) {
  struct net_peer *peer = calloc(1, sizeof *peer);
  struct net_address_info net_address;
  if (!peer || !net_address_decode(&net_address, network->net_addresses[rank]) ||
      !connection_init(&peer->connection, &network->endpoint, rank, &net_address)) {
    free(peer);
    return NULL;
  }
  peer->network = network;
  return peer;
}

static bool lists_ip(const struct net_address_info *listed, const union address *ip) {
  for (unsigned i = 0; i < listed->port_count; i++) {
    union address address = ip_address_unpack(&listed->ports[i].address);
    if (listed->ports[i].kind != PORT_VERBS && address_same_ip(&address, ip)) return true;
  }
  return false;
}

/* A peer on the server's host may be reachable at the address that this rank dialled there. */
static void guess_forwarded_addresses(struct net_peer *peer) {
  const struct network_server *server = &peer->network->server;
  const struct net_address_info *listed = &peer->connection.peer_address;
  if (server->dialled.any.sa_family == AF_UNSPEC || lists_ip(listed, &server->dialled)) return;
  for (unsigned i = 0; i < listed->port_count; i++) {
    union address address = ip_address_unpack(&listed->ports[i].address);
    if (listed->ports[i].kind == PORT_VERBS || !address_same_ip(&address, &server->own)) continue;
    union address guess = server->dialled;
    address_set_port(&guess, address_port(&address));
    struct port_address packed = ip_address_pack(&guess);
    validation_add_candidate(&peer->connection, i, &packed);
  }
}

void peer_register(struct net_peer *peer) {
  struct network *network = peer->network;
  network->peers[peer->connection.peer] = peer;
  peer->next = network->first_peer;
  network->first_peer = peer;
  timer_heap_add(&network->timers, &peer->timer);
  guess_forwarded_addresses(peer);
}

void peer_destroy(struct net_peer *peer) {
  connection_clear(&peer->connection);
  free(peer);
}

struct net_peer *network_connect(struct network *network, int rank, struct error_text *reason) {
  const struct local_endpoint *endpoint = &network->endpoint;
  /* A link from a rank to itself would use one key in both directions, and so repeat nonces. */
  if (!network->peers || (uint32_t)rank >= endpoint->ranks ||
      (uint32_t)rank == endpoint->identity.rank) {
    error_text_set(reason, "rank %d is not a peer on this network", rank);
    return NULL;
  }
  struct net_peer *peer = network->peers[rank];
  if (!peer) {
    peer = peer_create(network, rank);
    if (!peer) {
      error_text_from_errno(reason, "allocate a connection");
      return NULL;
    }
    peer_register(peer);
  }
  if (!peer->connection.path_count) {
    unreachable_explain_no_route(&peer->connection, reason);
    return NULL;
  }
  return peer;
}
