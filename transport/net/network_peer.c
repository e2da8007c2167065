/* A peer: its connection, seen as two links. */
#include <stdlib.h>

#include "transport/net/network_private.h"

/* A smaller payload is copied, and waits for the flush with whatever else is committed. */
enum { DIRECT_BYTES = 4096 };

static struct peer_link *peer_link_of(struct link *link) { return (struct peer_link *)link; }

static struct outbox *outbox_of(struct link *link) {
  return &peer_link_of(link)->peer->connection.outboxes[peer_link_of(link)->channel];
}

static struct inbox *inbox_of(struct link *link) {
  return &peer_link_of(link)->peer->connection.inboxes[peer_link_of(link)->channel];
}

static void *reserve(struct link *link, size_t bytes) {
  (void)bytes;
  return outbox_reserve(outbox_of(link));
}

/* A large payload is sealed from where it lies, and leaves at once. */
static void hold(struct link *link, const struct link_header *header, const void *payload,
                 size_t bytes) {
  struct peer *peer = peer_link_of(link)->peer;
  outbox_commit(outbox_of(link), header, payload, bytes);
  if (bytes >= DIRECT_BYTES) peer_transmit(peer);
  peer_enqueue(peer);
}

static void detach_buffers(struct link *link) { outbox_keep_all(outbox_of(link)); }

/* The copy that a loss would need comes second, by when the payload is in cache. */
static void commit(struct link *link, const struct link_header *header, const void *payload,
                   size_t bytes) {
  hold(link, header, payload, bytes);
  outbox_keep_newest(outbox_of(link));
}

static bool peek(struct link *link, struct link_message *message) {
  return inbox_peek(inbox_of(link), message);
}

static void release(struct link *link) {
  inbox_release(inbox_of(link));
  if (inbox_owes_credit(inbox_of(link))) peer_enqueue(peer_link_of(link)->peer);
}

static const struct link_ops LINK_OPS = {reserve, commit, peek, release};
static const struct link_no_copy_ops HOLDING_OPS = {hold, detach_buffers};

struct peer *peer_create(struct network *network, int rank) {
  struct peer *peer = calloc(1, sizeof *peer);
  struct card card;
  if (!peer || !card_decode(&card, network->cards[rank].bytes) ||
      !connection_init(&peer->connection, &network->endpoint, rank, &card)) {
    free(peer);
    return NULL;
  }
  peer->network = network;
  for (enum link_channel channel = 0; channel < CHANNEL_COUNT; channel++)
    peer->links[channel] =
        (struct peer_link){{.ops = &LINK_OPS, .no_copy = &HOLDING_OPS}, peer, channel};
  return peer;
}

void peer_adopt(struct peer *peer) {
  struct network *network = peer->network;
  network->peers[peer->connection.peer] = peer;
  peer->next = network->first_peer;
  network->first_peer = peer;
}

void peer_destroy(struct peer *peer) {
  connection_clear(&peer->connection);
  free(peer);
}
