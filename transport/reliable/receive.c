/* Processing a received packet. Until its tag has been verified, only unused memory is written: the
 * scratch buffer, or a part of a message that has not arrived yet. */
#include "transport/reliable/receive.h"

#include "transport/reliable/connection_parts.h"
#include "transport/reliable/validation.h"

/* An acknowledgement waits this long for a data packet that can carry it. */
#define ACK_DELAY_NS (250 * NS_PER_US)

static bool is_plausible(const struct connection *connection, const struct packet *packet,
                         const struct received_datagram *datagram) {
  size_t body_bytes = datagram->size - PACKET_OVERHEAD_BYTES;
  size_t frame_bytes = FRAME_BYTES * packet_frame_count(packet);
  if (packet_has_bitmap(packet) &&
      (body_bytes % 8 || packet_frame_count(packet) > PACKET_MAX_FRAMES ||
       body_bytes < frame_bytes || body_bytes > frame_bytes + RECEIVED_SET_BITMAP_BYTES))
    return false;
  return packet->port < connection->peer_address.port_count &&
         connection->peer_address.ports[packet->port].kind ==
             connection->endpoint->ports[datagram->port]->kind;
}

static void take_grant(struct connection *connection, const struct packet *packet,
                       const struct received_datagram *datagram) {
  struct send_credit *credit =
      &connection->send_credits[connection->endpoint->ports[datagram->port]->kind];
  credit->granted = packet->grant;
  credit->heard_ns = datagram->arrival_ns;
}

/* A reordered packet's bitmap is still right about what has arrived, but it may be out of date
 * about what is missing, so only the newest packet can show a loss. */
static void take_ack_ranges(struct connection *connection, const struct packet *packet,
                            const struct received_datagram *datagram, bool newest,
                            uint64_t now_ns) {
  struct ack_ranges ranges = {
      .ack_end = expand_below(connection->next_packet_number, packet->ack_end, PACKET_NUMBER_BITS),
      .ack_run = packet->ack_run};
  if (ranges.ack_end > connection->next_packet_number) return;
  bool has_bitmap = packet_has_bitmap(packet);
  if (has_bitmap) {
    ranges.bitmap = connection->endpoint->scratch + FRAME_BYTES * packet_frame_count(packet);
    ranges.words = (datagram->size - PACKET_OVERHEAD_BYTES) / 8 - packet_frame_count(packet);
  } else if (ranges.ack_end == connection->last_ack_end &&
             ranges.ack_run == connection->last_ack_run) {
    return;
  }
  connection->last_ack_end = ranges.ack_end;
  connection->last_ack_run = ranges.ack_run;
  sent_batches_on_ack(connection, packet, &ranges, has_bitmap && newest, datagram->arrival_ns,
                      now_ns);
}

static void take_return_route(struct connection *connection, const struct packet *packet,
                              const struct received_datagram *datagram) {
  connection->return_route = (struct route){.local = datagram->port, .remote = packet->port};
}

/* Records the route and timing of a data packet or probe, for the packet that will answer it. */
static void record_for_ack(struct connection *connection, const struct packet *packet,
                           const struct received_datagram *datagram, uint64_t packet_number) {
  take_return_route(connection, packet, datagram);
  /* An ECN mark must reach the sender, so later packets do not overwrite it. */
  if (connection->timed.congested) return;
  connection->timed = (struct timed_packet){.packet_number = packet_number,
                                            .arrival_ns = datagram->arrival_ns,
                                            .known = true,
                                            .congested = datagram->congested};
}

static void schedule_ack(struct connection *connection, const struct packet *packet,
                         const struct received_datagram *datagram, bool after_gap,
                         uint64_t now_ns) {
  connection->ack_due_ns = min_u64(connection->ack_due_ns, now_ns + ACK_DELAY_NS);
  connection->ack_now |= packet->ack_now || after_gap || datagram->congested;
  struct local_endpoint *endpoint = connection->endpoint;
  enum port_kind kind = endpoint->ports[datagram->port]->kind;
  credit_grant_on_data(&connection->grants[kind], &endpoint->grant_pools[kind],
                       port_credit_cost(kind, datagram->size), packet->ack_now, now_ns);
}

static void reply(struct connection *connection, const struct packet *probe, size_t size,
                  uint64_t now_ns) {
  struct packet packet = {.kind = PACKET_REPLY,
                          .probe = {.path = probe->probe.path,
                                    .datagram_bytes = size,
                                    .packet_number = probe->packet_number}};
  transmit_control(connection, connection->return_route, &packet, 0, now_ns);
}

enum receive_result connection_receive(struct connection *connection, const struct packet *packet,
                                       const struct received_datagram *datagram, uint64_t now_ns) {
  struct received_set *received = &connection->received;
  uint64_t packet_number = received_set_expand(received, packet->packet_number);
  if (!is_plausible(connection, packet, datagram) || !received_set_is_new(received, packet_number))
    return RECEIVE_REJECTED;
  struct fragment fragment = {0};
  if (packet->kind == PACKET_DATA &&
      !receive_stream_place(connection, packet, datagram->size - PACKET_OVERHEAD_BYTES, &fragment))
    return RECEIVE_REJECTED;
  uint8_t *plain =
      fragment.placement.target ? fragment.placement.target : connection->endpoint->scratch;
  if (!keyring_open(&connection->opening, packet_number, datagram->bytes, datagram->size, plain) ||
      !receive_stream_allocate(connection, &fragment))
    return RECEIVE_REJECTED;

  bool newest = packet_number >= received->ack_end;
  bool after_gap = packet_number > received->ack_end;
  bool completed = false;
  received_set_add(received, packet_number, packet_floor_distance(packet->ack_floor));
  bool is_probing = packet->kind == PACKET_PROBE || packet->kind == PACKET_REPLY;
  if (is_probing && validation_on_packet(connection, packet, datagram, now_ns))
    return RECEIVE_TAKEN;
  if (packet->kind == PACKET_DATA) {
    completed = receive_stream_accept(connection, &fragment, plain, now_ns);
    record_for_ack(connection, packet, datagram, packet_number);
    schedule_ack(connection, packet, datagram, after_gap, now_ns);
  }
  if (newest) take_grant(connection, packet, datagram);
  if (packet_frame_count(packet)) take_return_route(connection, packet, datagram);
  frames_take(connection, packet, packet_number, plain);
  if (packet->kind == PACKET_REPLY)
    probing_on_reply(connection, packet, datagram->arrival_ns, now_ns);
  take_ack_ranges(connection, packet, datagram, newest, now_ns);
  if (packet->kind == PACKET_PROBE) {
    record_for_ack(connection, packet, datagram, packet_number);
    reply(connection, packet, datagram->size, now_ns);
  }
  return completed ? RECEIVE_COMPLETED_MESSAGE : RECEIVE_TAKEN;
}
