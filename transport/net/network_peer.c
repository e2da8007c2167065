/* A peer: its connection, and its place in the transmit queue. */
#include "transport/net/network_peer.h"

#include <stddef.h>
#include <stdlib.h>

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

void peer_enqueue_connection(struct connection *connection) {
  peer_enqueue((struct net_peer *)((char *)connection - offsetof(struct net_peer, connection)));
}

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

void peer_register(struct net_peer *peer) {
  struct network *network = peer->network;
  network->peers[peer->connection.peer] = peer;
  peer->next = network->first_peer;
  network->first_peer = peer;
  timer_heap_add(&network->timers, &peer->timer);
}

void peer_destroy(struct net_peer *peer) {
  connection_clear(&peer->connection);
  free(peer);
}
