#include "transport/reliable/packet.h"

#include "transport/reliable/bytes.h"

enum {
  FLAG_KIND = 0x03,
  FLAG_POINT_TO_POINT = 0x04,
  FLAG_ACK_NOW = 0x08,
  FLAG_CONGESTED = 0x10,
  FLAGS_RESERVED = 0xe0,
  RANK_BITS = 12,
};

_Static_assert(CHANNEL_COUNT == 2, "the header has one bit for the channel");

void packet_encode(const struct packet *packet, uint8_t header[PACKET_HEADER_BYTES]) {
  header[0] = PACKET_VERSION;
  header[1] = packet->kind | (packet->channel ? FLAG_POINT_TO_POINT : 0) |
              (packet->ack_now ? FLAG_ACK_NOW : 0) | (packet->congested ? FLAG_CONGESTED : 0);
  store_le(header + 2, packet->rank | (unsigned)packet->port << RANK_BITS, 2);
  store_le(header + 4, packet->packet_number, 4);
  store_le(header + 8, packet->ack_end, 4);
  store_le(header + 12, packet->ack_run, 2);
  store_le(header + 14, packet->timed, 2);
  store_le(header + 16, packet->arrival_us, 2);
  store_le(header + 18, packet->delay_us, 2);
  store_le(header + 20, packet->grant, 2);
  header[22] = packet->released[CHANNEL_COLLECTIVE];
  header[23] = packet->released[CHANNEL_POINT_TO_POINT];
  /* A probe's fields share a union with these three, so this encodes them too. */
  store_le(header + 24, packet->data.message, 2);
  store_le(header + 26, packet->data.unit, 2);
  store_le(header + 28, packet->data.message_bytes, 3);
  header[31] = packet->ack_floor;
}

bool packet_decode(struct packet *packet, const uint8_t *datagram, size_t size) {
  if (size < PACKET_OVERHEAD_BYTES || size > PACKET_MAX_BYTES) return false;
  uint8_t flags = datagram[1];
  if (datagram[0] != PACKET_VERSION || (flags & FLAGS_RESERVED)) return false;
  uint64_t origin = load_le(datagram + 2, 2);
  *packet = (struct packet){
      .kind = flags & FLAG_KIND,
      .channel = flags & FLAG_POINT_TO_POINT ? CHANNEL_POINT_TO_POINT : CHANNEL_COLLECTIVE,
      .ack_now = flags & FLAG_ACK_NOW,
      .congested = flags & FLAG_CONGESTED,
      .rank = origin & low_bits(RANK_BITS),
      .port = origin >> RANK_BITS,
      .packet_number = load_le(datagram + 4, 4),
      .ack_end = load_le(datagram + 8, 4),
      .ack_run = load_le(datagram + 12, 2),
      .timed = load_le(datagram + 14, 2),
      .arrival_us = load_le(datagram + 16, 2),
      .delay_us = load_le(datagram + 18, 2),
      .grant = load_le(datagram + 20, 2),
      .released = {datagram[22], datagram[23]},
      .data = {.message = load_le(datagram + 24, 2),
               .unit = load_le(datagram + 26, 2),
               .message_bytes = load_le(datagram + 28, 3)},
      .ack_floor = datagram[31],
  };
  return true;
}
