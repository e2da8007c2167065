/* A peer: its connection, the two links on top of it, and its place in the transmit queue. */
#include "transport/net/network_peer.h"

#include <stdlib.h>

/* A smaller payload waits for the next flush, so that it is sent along with other messages. */
enum { DIRECT_BYTES = 4096 };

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

enum transmit_result peer_transmit(struct net_peer *peer) {
  struct connection *connection = &peer->connection;
  enum transmit_result result = TRANSMIT_SENT;
  for (int i = 0; i < BATCHES_PER_PEER && result == TRANSMIT_SENT; i++) {
    if (!connection_has_backlog(connection) && !connection_ack_is_urgent(connection))
      return TRANSMIT_IDLE;
    result = connection_transmit(connection, network_now_ns(peer->network));
    if (result != TRANSMIT_SENT_BULK) continue;
    connection_on_bulk_sent(connection, network_now_ns(peer->network));
    result = TRANSMIT_SENT;
  }
  return result;
}

static struct peer_link *peer_link_of(struct link *link) { return (struct peer_link *)link; }

static struct send_queue *send_queue_of(struct link *link) {
  return &peer_link_of(link)->peer->connection.send_queues[peer_link_of(link)->channel];
}

static struct receive_queue *receive_queue_of(struct link *link) {
  return &peer_link_of(link)->peer->connection.receive_queues[peer_link_of(link)->channel];
}

static void *reserve(struct link *link, size_t bytes) {
  (void)bytes;
  return send_queue_reserve(send_queue_of(link));
}

/* A large payload is encrypted straight from the caller's buffer, and is sent at once. */
static void send_no_copy(struct link *link, const struct link_header *header, const void *payload,
                         size_t bytes) {
  struct net_peer *peer = peer_link_of(link)->peer;
  send_queue_commit(send_queue_of(link), header, payload, bytes);
  if (bytes >= DIRECT_BYTES) peer_transmit(peer);
  peer_enqueue(peer);
}

static void detach_buffers(struct link *link) { send_queue_detach_all(send_queue_of(link)); }

/* The copy for retransmission is made after sending, when the payload is already in cache. */
static void commit(struct link *link, const struct link_header *header, const void *payload,
                   size_t bytes) {
  send_no_copy(link, header, payload, bytes);
  send_queue_detach_newest(send_queue_of(link));
}

static bool peek(struct link *link, struct link_message *message) {
  return receive_queue_peek(receive_queue_of(link), message);
}

static void release(struct link *link) {
  receive_queue_release(receive_queue_of(link));
  if (receive_queue_owes_credit(receive_queue_of(link))) peer_enqueue(peer_link_of(link)->peer);
}

static const struct link_ops LINK_OPS = {reserve, commit, peek, release};
static const struct link_no_copy_ops NO_COPY_OPS = {send_no_copy, detach_buffers};

struct net_peer *peer_create(struct network *network, int rank) {
  struct net_peer *peer = calloc(1, sizeof *peer);
  struct net_address_info net_address;
  if (!peer || !net_address_decode(&net_address, network->net_addresses[rank]) ||
      !connection_init(&peer->connection, &network->endpoint, rank, &net_address)) {
    free(peer);
    return NULL;
  }
  peer->network = network;
  for (enum link_channel channel = 0; channel < CHANNEL_COUNT; channel++)
    peer->links[channel] =
        (struct peer_link){{.ops = &LINK_OPS, .no_copy = &NO_COPY_OPS}, peer, channel};
  return peer;
}

void peer_register(struct net_peer *peer) {
  struct network *network = peer->network;
  network->peers[peer->connection.peer] = peer;
  peer->next = network->first_peer;
  network->first_peer = peer;
}

void peer_destroy(struct net_peer *peer) {
  connection_clear(&peer->connection);
  free(peer);
}
