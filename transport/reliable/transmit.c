/* Choosing what to send and where, and sealing it into a port's buffer. */
#include "transport/reliable/connection_parts.h"

/* As much as an Ethernet frame holds. */
enum { SMALL_BYTES = 1500 };

/* Round trips that differ by less are alike. */
#define JITTER_NS (50 * NS_PER_US)

static bool has_sent(enum transmit_result result) {
  return result == TRANSMIT_SENT || result == TRANSMIT_SENT_BULK;
}

/* Fills in what every packet says about the other direction, and takes the peer to know it. */
static void piggyback(struct connection *connection, struct route route, struct packet *packet,
                      uint64_t now_ns) {
  struct endpoint *endpoint = connection->endpoint;
  const struct receipts *receipts = &connection->receipts;
  packet->rank = endpoint->identity.rank;
  packet->port = route.local;
  packet->top = receipts->top;
  packet->run = least(receipts->top - receipts->run_start, UINT16_MAX);

  struct timed_packet *timed = &connection->timed;
  uint64_t delay_us = excess(now_ns, timed->arrival_ns) / NS_PER_US;
  packet->timed = timed->counter;
  packet->arrival_us = timed->arrival_ns / NS_PER_US;
  packet->delay_us = timed->known ? least(delay_us, PACKET_UNTIMED) : PACKET_UNTIMED;
  packet->congested = timed->congested;

  enum port_kind kind = route_port(connection, route)->kind;
  packet->grant = loan_offer(&connection->loans[kind], &endpoint->grants[kind], now_ns);
  for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
    struct inbox *inbox = &connection->inboxes[channel];
    inbox->advertised = inbox->released;
    packet->released[channel] = inbox->released;
  }
  if (packet->kind == PACKET_ACK || packet->kind == PACKET_REPLY ||
      receipts_run_suffices(receipts)) {
    connection->ack_due_ns = NEVER_NS;
    connection->ack_now = timed->congested = false;
  }
}

/* The only place where a counter is taken, so none is used twice. */
static bool seal(struct connection *connection, struct packet *packet, uint8_t *datagram,
                 const void *plain, size_t size) {
  uint64_t awaited = flights_counters_awaited(connection);
  uint64_t counter = connection->next_counter++;
  packet->counter = counter;
  packet->horizon = least((awaited + 63) / 64, UINT8_MAX);
  packet_encode(packet, datagram);
  return keyring_seal(&connection->sealing, counter, datagram, plain, size);
}

static void send_batch(struct connection *connection, struct route route, struct port_batch batch) {
  batch.address = &connection->card.ports[route.remote].address;
  batch.address_id = connection->peer * MAX_PORTS + route.remote;
  batch.lane = route.lane;
  struct port *port = route_port(connection, route);
  port->ops->send(port, &batch);
  connection->endpoint->packets_sent += batch.count;
  connection->endpoint->bytes_sent += (batch.count - 1) * batch.datagram_bytes + batch.last_bytes;
}

bool transmit_control(struct connection *connection, struct route route, struct packet *packet,
                      size_t probe_bytes, uint64_t now_ns) {
  uint8_t *body = connection->endpoint->scratch;
  size_t body_bytes;
  if (packet->kind == PACKET_PROBE) {
    body_bytes = probe_bytes - PACKET_OVERHEAD_BYTES;
    memset(body, 0, body_bytes);
  } else {
    body_bytes = receipts_write_bitmap(&connection->receipts, body);
  }
  size_t size = body_bytes + PACKET_OVERHEAD_BYTES;
  struct port *port = route_port(connection, route);
  struct port_room room;
  if (!port->ops->reserve(port, size, 1, &room)) return false;
  piggyback(connection, route, packet, now_ns);
  if (seal(connection, packet, room.bytes, body, body_bytes))
    send_batch(connection, route,
               (struct port_batch){.count = 1, .datagram_bytes = size, .last_bytes = size});
  return true;
}

/* A batch that cannot be sealed stays in flight unsent, and is found lost. */
static void launch(struct connection *connection, const struct flight *flight,
                   const struct port_room *room) {
  struct path *path = &connection->paths[flight->path];
  struct outbox *outbox = &connection->outboxes[flight->channel];
  struct weight weight =
      flight_weigh(flight, flight->outstanding, route_port(connection, path->route)->kind);
  connection->flights[connection->flight_count++] = *flight;
  outbox_on_sent(outbox, flight->piece);
  path_on_data_sent(path, weight.datagram_bytes, flight->sent_ns);
  path_allowance(connection, path)->in_flight += weight.credits;
  path_allowance(connection, path)->unasked += weight.credits;

  struct piece part = flight->piece;
  struct packet packet = {
      .kind = PACKET_DATA,
      .channel = flight->channel,
      .data = {.message = part.number, .message_bytes = outbox_message_bytes(outbox, part.number)}};
  piggyback(connection, path->route, &packet, flight->sent_ns);
  uint32_t end = part.span.offset + part.span.bytes;
  bool sealed = true;
  for (unsigned i = 0; i < flight->packets; i++, part.span.offset += flight->fragment_bytes) {
    part.span.bytes = least(flight->fragment_bytes, end - part.span.offset);
    packet.data.unit = part.span.offset / PACKET_UNIT_BYTES;
    packet.ack_now = i + 1 == flight->packets && admission_wants_ack(connection, flight);
    sealed &= seal(connection, &packet, room->bytes + i * room->stride, outbox_read(outbox, part),
                   part.span.bytes);
  }
  if (sealed)
    send_batch(connection, path->route,
               (struct port_batch){.count = flight->packets,
                                   .datagram_bytes = weight.largest_bytes,
                                   .last_bytes = part.span.bytes + PACKET_OVERHEAD_BYTES});
}

static enum transmit_result offer_to_path(struct connection *connection, unsigned index,
                                          enum link_channel channel, struct piece piece,
                                          uint64_t now_ns) {
  const struct path *path = &connection->paths[index];
  if (!path_carries_data(connection, path)) return TRANSMIT_IDLE;
  uint32_t fragment_bytes = packet_fragment_bytes(path->sizing.datagram_bytes);
  uint32_t datagram_bytes = least(fragment_bytes, piece.span.bytes) + PACKET_OVERHEAD_BYTES;
  uint32_t wanted = (piece.span.bytes + fragment_bytes - 1) / fragment_bytes;
  unsigned count = admission_count(connection, path, wanted, datagram_bytes, now_ns);
  if (!count) return TRANSMIT_IDLE;
  struct port *port = route_port(connection, path->route);
  struct port_room room;
  if (!port->ops->reserve(port, datagram_bytes, count, &room)) return TRANSMIT_PORT_BUSY;

  piece.span.bytes = least(piece.span.bytes, room.count * fragment_bytes);
  struct flight flight = {.first_counter = connection->next_counter,
                          .outstanding = low_bits(room.count),
                          .sent_ns = now_ns,
                          .piece = piece,
                          .fragment_bytes = fragment_bytes,
                          .packets = room.count,
                          .channel = channel,
                          .path = index};
  launch(connection, &flight, &room);
  connection->current_path = index;
  return piece.span.bytes > SMALL_BYTES ? TRANSMIT_SENT_BULK : TRANSMIT_SENT;
}

/* The path used last, unless another is much quicker. */
static unsigned path_for_small(const struct connection *connection) {
  unsigned best = connection->current_path;
  for (unsigned i = 0; i < connection->path_count; i++) {
    const struct path *path = &connection->paths[i];
    uint64_t round_trip_ns = path->congestion.least_round_trip_ns;
    if (path_carries_data(connection, path) && round_trip_ns &&
        2 * round_trip_ns + JITTER_NS < connection->paths[best].congestion.least_round_trip_ns)
      best = i;
  }
  return best;
}

/* Bulk data takes the paths in turn. Small messages keep to one, and so arrive in order. */
static enum transmit_result transmit_data(struct connection *connection, uint64_t now_ns) {
  if (!connection_has_backlog(connection) || connection->flight_count == MAX_FLIGHTS)
    return TRANSMIT_IDLE;
  enum link_channel channel = connection->turn;
  if (!connection->outboxes[channel].waiting_bytes) channel = (channel + 1) % CHANNEL_COUNT;
  struct piece piece = outbox_next_piece(&connection->outboxes[channel]);
  bool bulk = piece.span.bytes > PACKET_MAX_BYTES;
  connection->spraying |= bulk;

  unsigned first = bulk ? connection->current_path + 1 : path_for_small(connection);
  enum transmit_result result = TRANSMIT_IDLE;
  for (unsigned i = 0; i < connection->path_count && !has_sent(result); i++) {
    unsigned index = (first + i) % connection->path_count;
    enum transmit_result answer = offer_to_path(connection, index, channel, piece, now_ns);
    if (answer != TRANSMIT_IDLE) result = answer;
  }
  if (has_sent(result)) connection->turn = (channel + 1) % CHANNEL_COUNT;
  return result;
}

static bool transmit_ack(struct connection *connection, uint64_t now_ns) {
  struct packet ack = {.kind = PACKET_ACK};
  return transmit_control(connection, connection->way_back, &ack, 0, now_ns);
}

enum transmit_result connection_transmit(struct connection *connection, uint64_t now_ns) {
  bool pressing = connection_ack_is_pressing(connection);
  /* Data cannot carry a bitmap, so news of a gap goes ahead of it. */
  if (connection->ack_now && !receipts_run_suffices(&connection->receipts) &&
      transmit_ack(connection, now_ns))
    return TRANSMIT_SENT;
  enum transmit_result result = transmit_data(connection, now_ns);
  if (has_sent(result) || !pressing) return result;
  return transmit_ack(connection, now_ns) ? TRANSMIT_SENT : TRANSMIT_PORT_BUSY;
}
