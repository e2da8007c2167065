/* Encoding and decoding the packet header that docs/wire-format.md describes. Any thread may
 * call. */
#ifndef TRANSPORT_RELIABLE_PACKET_H
#define TRANSPORT_RELIABLE_PACKET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "crypto/aead.h"
#include "transport/link.h"

enum {
  PACKET_VERSION = 1,
  PACKET_HEADER_BYTES = 32,
  PACKET_OVERHEAD_BYTES = PACKET_HEADER_BYTES + AEAD_TAG_BYTES,
  /* This is a jumbo frame. Larger datagrams encrypt no faster, and crowd a small socket buffer. */
  PACKET_MAX_BYTES = 9216,
  /* Messages are fragmented at multiples of this, which also suits the cipher's vector loops. */
  PACKET_UNIT_BYTES = 64,
  PACKET_MAX_RANKS = 4096,
  PACKET_MAX_MESSAGE_BYTES = UINT16_MAX * PACKET_UNIT_BYTES,
  PACKET_MAX_MESSAGES = UINT8_MAX, /* of a link's capacity */
  PACKET_UNTIMED = UINT16_MAX,
};

enum packet_kind { PACKET_DATA, PACKET_ACK, PACKET_PROBE, PACKET_REPLY };

/* Packet and message numbers here hold only the low bits that are sent. */
struct packet {
  enum packet_kind kind;
  uint16_t rank;
  /* The sending port, as an index into the sender's network address. */
  uint8_t port;
  uint32_t packet_number;
  /* The sender needs no acknowledgement for packets below packet_number - 64 * ack_floor. */
  uint8_t ack_floor;

  /* The sender has received every packet number in [ack_end - ack_run, ack_end). */
  uint32_t ack_end;
  uint16_t ack_run;
  /* A delay sample for one received packet: its number, its arrival time on the receiver's clock,
   * how long ago that was, and whether ECN marked it. */
  uint16_t timed, arrival_us, delay_us;
  bool congested;
  /* Flow control: the receive buffer granted to the peer, and the messages released on each
   * link. */
  uint16_t grant;
  uint8_t released[CHANNEL_COUNT];

  /* Only data packets use these two. */
  enum link_channel channel;
  bool ack_now;

  union {
    struct {
      uint16_t message, unit;
      uint32_t message_bytes; /* with the link's header */
    } data;
    struct {
      uint16_t path, datagram_bytes;
      uint32_t packet_number;
    } probe; /* A probe sets only the path, and its reply sets all three fields. */
  };
};

void packet_encode(const struct packet *packet, uint8_t header[PACKET_HEADER_BYTES]);

/* Returns false if the datagram is not a packet of this version. It authenticates nothing. */
bool packet_decode(struct packet *packet, const uint8_t *datagram, size_t size);

/* Returns how many bytes of a message fit in a datagram. */
static inline uint32_t packet_fragment_bytes(uint32_t datagram_bytes) {
  return (datagram_bytes - PACKET_OVERHEAD_BYTES) / PACKET_UNIT_BYTES * PACKET_UNIT_BYTES;
}

#endif
