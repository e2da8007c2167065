/* Choosing what to send on which path, and encrypting it into a port's buffer. */
#include "transport/reliable/transmit.h"

#include "transport/reliable/connection_parts.h"

/* A small send is one that fits in an Ethernet frame. */
enum { SMALL_BYTES = 1500 };
/* Each flow begins with a probe as large as the MTU. Among more ranks, those of all peers would
 * overflow a switch's queue, and the many peers spread the traffic over the routes anyway. */
enum { MOST_RANKS_FOR_ALL_FLOWS = 32 };

_Static_assert(PACKET_OVERHEAD_BYTES + PACKET_MAX_FRAMES * FRAME_BYTES +
                       RECEIVED_SET_BITMAP_BYTES <=
                   PORT_MIN_DATAGRAM_BYTES,
               "every path carries any acknowledgement");

/* A peer that keeps up has acknowledged a packet this long after it arrived. */
#define SLOW_READER_NS (300 * NS_PER_US)
/* Round trips that differ by less than this count as equal. */
#define JITTER_NS (50 * NS_PER_US)

static bool has_sent(enum transmit_result result) {
  return result == TRANSMIT_SENT || result == TRANSMIT_SENT_BULK;
}

/* Fills in the acknowledgement and flow control fields that every packet carries, and records them
 * as sent. */
static void piggyback(struct connection *connection, struct route route, struct packet *packet,
                      uint64_t now_ns) {
  struct local_endpoint *endpoint = connection->endpoint;
  const struct received_set *received = &connection->received;
  packet->rank = endpoint->identity.rank;
  packet->port = route.local;
  packet->ack_end = received->ack_end;
  packet->ack_run = min_u64(received->ack_end - received->run_start, UINT16_MAX);

  struct timed_packet *timed = &connection->timed;
  uint64_t delay_us = saturating_sub(now_ns, timed->arrival_ns) / NS_PER_US;
  packet->timed = timed->packet_number;
  packet->arrival_us = timed->arrival_ns / NS_PER_US;
  packet->delay_us = timed->known ? min_u64(delay_us, PACKET_UNTIMED) : PACKET_UNTIMED;
  packet->congested = timed->congested;

  enum port_kind kind = route_port(connection, route)->kind;
  packet->grant =
      credit_grant_offer(&connection->grants[kind], &endpoint->grant_pools[kind], now_ns);
  frames_put_credit(connection, packet);
  if (packet_has_bitmap(packet) || received_set_run_suffices(received)) {
    connection->ack_due_ns = NEVER_NS;
    connection->ack_now = timed->congested = false;
  }
}

/* This is the only place that takes a packet number, so no nonce is used twice. */
static bool seal(struct connection *connection, struct packet *packet, uint8_t *datagram,
                 const void *plain, size_t size) {
  uint64_t unacked = sent_batches_unacked_range(connection);
  uint64_t packet_number = connection->next_packet_number++;
  packet->packet_number = packet_number;
  packet->ack_floor = packet_ack_floor(unacked);
  packet_encode(packet, datagram);
  return keyring_seal(&connection->sealing, packet_number, datagram, plain, size);
}

static void send_batch(struct connection *connection, struct route route, struct port_batch batch) {
  if (!batch.address) {
    const struct path *rail = route_rail(connection, route);
    batch.address = route_destination(connection, route);
    batch.any_source = rail && rail->any_source;
  }
  batch.address_id = route_address_id(connection, route);
  batch.flow = route.flow;
  struct port *port = route_port(connection, route);
  port->ops->send(port, &batch);
  connection->endpoint->packets_sent += batch.count;
  connection->endpoint->bytes_sent += (batch.count - 1) * batch.datagram_bytes + batch.last_bytes;
}

bool transmit_control(struct connection *connection, struct route route, struct packet *packet,
                      size_t probe_bytes, uint64_t now_ns) {
  struct port *port = route_port(connection, route);
  struct port_room room;
  size_t most_bytes = packet->kind == PACKET_PROBE ? probe_bytes : PORT_MIN_DATAGRAM_BYTES;
  if (!port->ops->reserve(port, most_bytes, 1, &room)) return false;
  piggyback(connection, route, packet, now_ns);
  uint8_t *body = connection->endpoint->scratch;
  size_t body_bytes;
  if (packet->kind == PACKET_PROBE) {
    body_bytes = probe_bytes - PACKET_OVERHEAD_BYTES;
    memset(body, 0, body_bytes);
  } else {
    if (packet->kind == PACKET_ACK) packet->ack.frames = frames_write(connection, body);
    body_bytes = FRAME_BYTES * packet_frame_count(packet);
    body_bytes += received_set_write_bitmap(&connection->received, body + body_bytes);
  }
  size_t size = body_bytes + PACKET_OVERHEAD_BYTES;
  if (seal(connection, packet, room.bytes, body, body_bytes))
    send_batch(connection, route,
               (struct port_batch){.count = 1, .datagram_bytes = size, .last_bytes = size});
  return true;
}

void transmit_bare(struct connection *connection, struct route route, struct packet *packet,
                   const struct port_address *to, const uint8_t *body, size_t body_bytes) {
  struct port *port = route_port(connection, route);
  struct port_room room;
  size_t size = body_bytes + PACKET_OVERHEAD_BYTES;
  packet->rank = connection->endpoint->identity.rank;
  packet->port = route.local;
  if (port->ops->reserve(port, size, 1, &room) &&
      seal(connection, packet, room.bytes, body, body_bytes))
    send_batch(
        connection, route,
        (struct port_batch){.address = to, .count = 1, .datagram_bytes = size, .last_bytes = size});
}

/* Records why the batch did not leave sooner, and whether the connection has now run out of
 * data. */
static void note_wait(struct connection *connection, const struct sent_batch *batch) {
  struct path *path = &connection->paths[batch->path];
  enum bottleneck bottleneck = connection->bottleneck;
  if (bottleneck == BOTTLENECK_NONE && !batch->after_pause && batch->packets > 1)
    bottleneck = BOTTLENECK_PROCESSOR;
  bool is_limit = bottleneck == BOTTLENECK_WINDOW || bottleneck == BOTTLENECK_SOCKET_BUFFER;
  if (is_limit && path->figures.unread_ns > path->congestion.round_trip_ns + SLOW_READER_NS)
    bottleneck = BOTTLENECK_PEER;
  if (connection->sent_ns)
    path_figures_on_wait(&path->figures, bottleneck,
                         saturating_sub(batch->sent_ns, connection->sent_ns));
  connection->sent_ns = batch->sent_ns;
  connection->bottleneck = BOTTLENECK_NONE;
  if (connection_has_backlog(connection)) return;
  connection->drained_ns = batch->sent_ns;
  if (!TAILQ_EMPTY(&connection->streams.blocked)) connection->bottleneck = BOTTLENECK_PEER;
}

/* If encryption fails, the batch counts as in flight but is not sent, and loss detection
 * recovers. */
static void send_data_batch(struct connection *connection, const struct sent_batch *batch,
                            const struct port_room *room) {
  struct path *path = &connection->paths[batch->path];
  struct send_queue *send_queue = &batch->stream->queue;
  struct batch_totals totals =
      sent_batch_totals(batch, batch->outstanding, route_port(connection, path->route)->kind);
  connection->sent_batches[connection->sent_batch_count++] = *batch;
  send_stream_on_sent(batch->stream, batch->range);
  path_on_data_sent(path, totals.datagram_bytes, batch->after_pause, batch->sent_ns);
  note_wait(connection, batch);
  path_send_credit(connection, path)->in_flight += totals.credits;
  path_send_credit(connection, path)->since_ack_request += totals.credits;

  struct message_range part = batch->range;
  struct packet packet = {
      .kind = PACKET_DATA,
      .stream = batch->stream->id,
      .data = {.message = part.number,
               .message_bytes = send_queue_message_bytes(send_queue, part.number)}};
  piggyback(connection, path->route, &packet, batch->sent_ns);
  uint32_t end = part.span.offset + part.span.bytes;
  bool sealed = true;
  for (unsigned i = 0; i < batch->packets; i++, part.span.offset += batch->fragment_bytes) {
    part.span.bytes = min_u64(batch->fragment_bytes, end - part.span.offset);
    packet.data.unit = part.span.offset / PACKET_UNIT_BYTES;
    packet.ack_now = i + 1 == batch->packets && send_limits_wants_ack(connection, batch);
    sealed &= seal(connection, &packet, room->bytes + i * room->stride,
                   send_queue_read(send_queue, part), part.span.bytes);
  }
  if (sealed)
    send_batch(connection, path->route,
               (struct port_batch){.count = batch->packets,
                                   .ecn_capable = batch->ecn_capable,
                                   .segmented = batch->segmented,
                                   .datagram_bytes = totals.largest_bytes,
                                   .last_bytes = part.span.bytes + PACKET_OVERHEAD_BYTES});
}

static enum transmit_result try_path(struct connection *connection, unsigned index,
                                     struct send_stream *stream, struct message_range range,
                                     uint64_t now_ns) {
  const struct path *path = &connection->paths[index];
  if (!path_carries_data(connection, path)) return TRANSMIT_IDLE;
  uint32_t fragment_bytes = packet_fragment_bytes(path->pmtud.datagram_bytes);
  uint32_t datagram_bytes = min_u64(fragment_bytes, range.span.bytes) + PACKET_OVERHEAD_BYTES;
  uint32_t wanted = (range.span.bytes + fragment_bytes - 1) / fragment_bytes;
  unsigned count = send_limits_count(connection, path, wanted, datagram_bytes, now_ns);
  if (!count) return TRANSMIT_IDLE;
  struct port *port = route_port(connection, path->route);
  struct port_room room;
  if (path->reliable && !port->ops->has_room(port, route_address_id(connection, path->route)))
    return TRANSMIT_PORT_BUSY;
  if (!port->ops->reserve(port, datagram_bytes, count, &room)) return TRANSMIT_PORT_BUSY;

  range.span.bytes = min_u64(range.span.bytes, room.count * fragment_bytes);
  struct sent_batch batch = {.first_packet_number = connection->next_packet_number,
                             .outstanding = low_bits(room.count),
                             .sent_ns = now_ns,
                             .range = range,
                             .fragment_bytes = fragment_bytes,
                             .packets = room.count,
                             .stream = stream,
                             .path = index,
                             .ecn_capable = !workaround_is_on(&path->without_ecn, now_ns),
                             .segmented = room.count > 1 &&
                                          !workaround_is_on(&path->without_segmentation, now_ns),
                             .after_pause = connection->drained_ns >= path->sent_ns &&
                                            congestion_is_idle(&path->congestion, now_ns)};
  send_data_batch(connection, &batch, &room);
  connection->current_path = index;
  return range.span.bytes > SMALL_BYTES ? TRANSMIT_SENT_BULK : TRANSMIT_SENT;
}

/* Returns the path used last, unless another has a much shorter round trip. */
static unsigned path_for_small(const struct connection *connection) {
  unsigned best = connection->current_path;
  for (unsigned i = 0; i < connection->path_count; i++) {
    const struct path *path = &connection->paths[i];
    uint64_t round_trip_ns = path->congestion.min_round_trip_ns;
    if (path_carries_data(connection, path) && round_trip_ns &&
        2 * round_trip_ns + JITTER_NS < connection->paths[best].congestion.min_round_trip_ns)
      best = i;
  }
  return best;
}

/* Bulk data uses the paths in turn. Small messages stay on one path, so they arrive in order. */
static enum transmit_result transmit_data(struct connection *connection, uint64_t now_ns) {
  struct send_stream *stream = send_stream_next(connection);
  if (!stream || !sent_batches_make_room(connection)) return TRANSMIT_IDLE;
  struct message_range range = send_queue_next_range(&stream->queue);
  bool bulk = range.span.bytes > PACKET_MAX_BYTES;
  connection->has_sent_bulk |= bulk && connection->endpoint->ranks <= MOST_RANKS_FOR_ALL_FLOWS;

  unsigned first = bulk ? connection->current_path + 1 : path_for_small(connection);
  enum transmit_result result = TRANSMIT_IDLE;
  for (unsigned i = 0; i < connection->path_count && !has_sent(result); i++) {
    unsigned index = (first + i) % connection->path_count;
    enum transmit_result answer = try_path(connection, index, stream, range, now_ns);
    if (answer != TRANSMIT_IDLE) result = answer;
  }
  /* TCP takes no more data while its own window is full. */
  if (result == TRANSMIT_PORT_BUSY)
    connection->bottleneck = connection->paths[connection->current_path].reliable
                                 ? BOTTLENECK_WINDOW
                                 : BOTTLENECK_SOCKET_BUFFER;
  return result;
}

static bool transmit_ack(struct connection *connection, uint64_t now_ns) {
  struct packet ack = {.kind = PACKET_ACK};
  return transmit_control(connection, connection->return_route, &ack, 0, now_ns);
}

enum transmit_result connection_transmit(struct connection *connection, uint64_t now_ns) {
  bool urgent = connection_ack_is_urgent(connection);
  if (connection->streams.newly_blocked) frames_start_query_timer(connection, now_ns);
  /* A data packet cannot carry a bitmap or frames, so they go first in a packet of their own. */
  bool has_gap = connection->ack_now && !received_set_run_suffices(&connection->received);
  if ((has_gap || connection->streams.frame_count) && transmit_ack(connection, now_ns))
    return TRANSMIT_SENT;
  enum transmit_result result = transmit_data(connection, now_ns);
  if (has_sent(result) || !urgent) return result;
  return transmit_ack(connection, now_ns) ? TRANSMIT_SENT : TRANSMIT_PORT_BUSY;
}

void connection_on_bulk_sent(struct connection *connection, uint64_t now_ns) {
  struct sent_batch *newest = &connection->sent_batches[connection->sent_batch_count - 1];
  newest->sending_ns = min_u64(now_ns - newest->sent_ns, UINT32_MAX);
  path_on_bulk_sent(&connection->paths[newest->path], now_ns);
}
