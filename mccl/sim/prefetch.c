#include "mccl/sim/prefetch.h"

#include "mccl/kernels/cpu.h"
#include "mccl/sim/wire.h"
#include "transport/net/network_peer.h"

enum { MOST_PEERS = 64 };

static void prefetch_range(const void *start, const void *end) {
  for (const char *line = start; line < (const char *)end; line += CACHE_LINE_BYTES)
    __builtin_prefetch(line);
  __builtin_prefetch((const char *)end - 1);
}

static void prefetch_peer(const struct net_peer *peer) {
  const struct connection *connection = &peer->connection;
  prefetch_range(peer, &connection->rail_numbers[1]);
  prefetch_range(&connection->keepalive_ns, connection->received.words);
  prefetch_range(&connection->peer_address, &connection->peer_address.ports[1]);
  prefetch_range(&connection->streams, connection->streams.frames);
}

static const struct send_stream *sending_of(const struct connection *connection) {
  return (const struct send_stream *)connection->streams.sending.latest;
}

static const struct receive_stream *receiving_of(const struct connection *connection) {
  return (const struct receive_stream *)connection->streams.receiving.latest;
}

static void prefetch_parts(const struct connection *connection) {
  const struct path *current = &connection->paths[connection->current_path];
  prefetch_range(current, current + 1);
  for (unsigned i = 0; i < connection->path_count; i++)
    prefetch_range(&connection->paths[i], &connection->paths[i].congestion.delivery);
  prefetch_range(connection->sent_batches,
                 connection->sent_batches + connection->sent_batch_count + 1);
  __builtin_prefetch(
      &connection->received.words[connection->received.ack_end / 64 % RECEIVED_SET_WORDS]);
  if (sending_of(connection)) prefetch_range(sending_of(connection), sending_of(connection) + 1);
  if (receiving_of(connection))
    prefetch_range(receiving_of(connection), receiving_of(connection) + 1);
}

static void prefetch_rings(const struct connection *connection) {
  const struct send_stream *out = sending_of(connection);
  const struct receive_stream *in = receiving_of(connection);
  if (out && out->queue.ring.size) {
    __builtin_prefetch(message_ring_slot(&out->queue.ring, out->queue.oldest));
    __builtin_prefetch(message_ring_slot(&out->queue.ring, out->queue.first_waiting + 1));
    __builtin_prefetch(out->link);
  }
  if (in && in->queue.ring.size)
    __builtin_prefetch(message_ring_slot(&in->queue.ring, in->queue.seen));
}

/* These are the messages that an acknowledgement frees, and the ones that it lets the rank send. */
static void prefetch_messages(const struct connection *connection) {
  const struct send_stream *out = sending_of(connection);
  if (!out) return;
  const struct send_queue *queue = &out->queue;
  for (uint64_t i = queue->oldest; i < queue->next && i <= queue->first_waiting + 2; i++) {
    const char *message = (const char *)*message_ring_slot(&queue->ring, i);
    if (message) prefetch_range(message, message + 2 * CACHE_LINE_BYTES);
  }
}

static int list_senders(const struct network *network, const struct net_peer *peers[MOST_PEERS]) {
  int count = 0;
  for (unsigned i = 0; i < network->endpoint.port_count; i++) {
    const struct sim_port *port = (const struct sim_port *)network->endpoint.ports[i];
    const struct datagram *datagram;
    STAILQ_FOREACH(datagram, &port->unread, queue) {
      if (count == MOST_PEERS) return count;
      prefetch_range(datagram->bytes, datagram->bytes + PACKET_HEADER_BYTES);
      const struct net_peer *peer = network->peers[datagram->from->owner.rank];
      if (!peer || datagram->follows) continue;
      prefetch_peer(peer);
      peers[count++] = peer;
    }
  }
  return count;
}

/* Each pass reads only what the pass before has asked for. */
void prefetch_senders(const struct network *network) {
  const struct net_peer *peers[MOST_PEERS];
  int count = list_senders(network, peers);
  for (int i = 0; i < count; i++) prefetch_parts(&peers[i]->connection);
  for (int i = 0; i < count; i++) prefetch_rings(&peers[i]->connection);
  for (int i = 0; i < count; i++) prefetch_messages(&peers[i]->connection);
}
