#include "transport/reliable/packet.h"

#include "transport/reliable/bytes.h"

enum {
  FLAG_KIND = 0x03,
  FLAG_ACK_NOW = 0x04,
  FLAG_CONGESTED = 0x08,
  PORT_SHIFT = 4,
  RANK_BITS = 20,
  HAS_CREDIT = 1 << PACKET_LIMIT_BITS,
};

_Static_assert(PACKET_MAX_RANKS == 1 << RANK_BITS, "the header can name every rank");

void packet_encode(const struct packet *packet, uint8_t header[PACKET_HEADER_BYTES]) {
  header[0] = PACKET_VERSION;
  header[1] = packet->kind | (packet->ack_now ? FLAG_ACK_NOW : 0) |
              (packet->congested ? FLAG_CONGESTED : 0) | packet->port << PORT_SHIFT;
  store_le(header + 2, packet->rank | (uint32_t)packet->ack_floor << RANK_BITS, 3);
  /* The other kinds' fields share a union with those of data, so this encodes them too. */
  store_le(header + 5, packet->data.message_bytes, 3);
  store_le(header + 8, packet->data.message, 2);
  store_le(header + 10, packet->data.unit, 2);
  store_le(header + 12, packet->stream, 4);
  store_le(header + 16, packet->packet_number, 4);
  store_le(header + 20, packet->ack_end, 4);
  store_le(header + 24, packet->ack_run, 2);
  store_le(header + 26, packet->timed, 2);
  store_le(header + 28, packet->arrival_us, 2);
  store_le(header + 30, packet->delay_us, 2);
  store_le(header + 32, packet->grant, 2);
  store_le(header + 34, packet->has_credit ? HAS_CREDIT | packet->credit_limit : 0, 2);
  store_le(header + 36, packet->credit_stream, 4);
}

bool packet_decode(struct packet *packet, const uint8_t *datagram, size_t size) {
  if (size < PACKET_OVERHEAD_BYTES || size > PACKET_MAX_BYTES || datagram[0] != PACKET_VERSION)
    return false;
  uint8_t flags = datagram[1];
  /* A load of three bytes would go through the stack, and stall there. */
  uint64_t origin = load_le(datagram + 1, 4) >> 8, credit = load_le(datagram + 34, 2);
  *packet = (struct packet){
      .kind = flags & FLAG_KIND,
      .ack_now = flags & FLAG_ACK_NOW,
      .congested = flags & FLAG_CONGESTED,
      .port = flags >> PORT_SHIFT,
      .rank = origin & low_bits(RANK_BITS),
      .ack_floor = origin >> RANK_BITS,
      .data = {.message_bytes = load_le(datagram + 4, 4) >> 8,
               .message = load_le(datagram + 8, 2),
               .unit = load_le(datagram + 10, 2)},
      .stream = load_le(datagram + 12, 4),
      .packet_number = load_le(datagram + 16, 4),
      .ack_end = load_le(datagram + 20, 4),
      .ack_run = load_le(datagram + 24, 2),
      .timed = load_le(datagram + 26, 2),
      .arrival_us = load_le(datagram + 28, 2),
      .delay_us = load_le(datagram + 30, 2),
      .grant = load_le(datagram + 32, 2),
      .has_credit = credit & HAS_CREDIT,
      .credit_limit = credit & low_bits(PACKET_LIMIT_BITS),
      .credit_stream = load_le(datagram + 36, 4),
  };
  return true;
}

void frame_encode(struct frame frame, uint8_t bytes[FRAME_BYTES]) {
  store_le(bytes, frame.type, 2);
  store_le(bytes + 2, frame.limit & low_bits(PACKET_LIMIT_BITS), 2);
  store_le(bytes + 4, frame.stream, 4);
}

struct frame frame_decode(const uint8_t bytes[FRAME_BYTES]) {
  return (struct frame){
      .type = load_le(bytes, 2), .limit = load_le(bytes + 2, 2), .stream = load_le(bytes + 4, 4)};
}

uint64_t packet_expand_limit(uint64_t near, uint16_t limit) {
  uint64_t half = UINT64_C(1) << (PACKET_LIMIT_BITS - 1);
  return expand_below(max_u64(near + half, 2 * half - 1), limit, PACKET_LIMIT_BITS);
}
