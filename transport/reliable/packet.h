/* The packet's header, as docs/wire-format.md describes it. */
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
  /* A jumbo frame. Larger datagrams seal no faster, and crowd a small socket buffer. */
  PACKET_MAX_BYTES = 9216,
  /* Messages are cut at multiples of this, which also suits the cipher's wide loops. */
  PACKET_UNIT_BYTES = 64,
  PACKET_MAX_RANKS = 4096,
  PACKET_MAX_MESSAGE_BYTES = UINT16_MAX * PACKET_UNIT_BYTES,
  PACKET_MAX_MESSAGES = UINT8_MAX, /* of a link's capacity */
  PACKET_UNTIMED = UINT16_MAX,
};

enum packet_kind { PACKET_DATA, PACKET_ACK, PACKET_PROBE, PACKET_REPLY };

/* Counters and message numbers hold only the low bits that travel. */
struct packet {
  enum packet_kind kind;
  uint16_t rank;
  uint8_t port; /* the index, in the sender's card, of the port that it left by */
  uint32_t packet_number;
  uint8_t ack_floor; /* the sender awaits no news of counters below counter - 64 * horizon */

  /* What the sender has received: every counter in [top - run, top). */
  uint32_t ack_end;
  uint16_t ack_run;
  /* One packet that it has received: when, on its clock, how long ago, and whether ECN marked it.
   */
  uint16_t timed, arrival_us, delay_us;
  bool congested;
  /* Its two credits. */
  uint16_t grant;
  uint8_t released[CHANNEL_COUNT];

  /* Data only. */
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
    } probe; /* a probe names its path; its reply has all three */
  };
};

void packet_encode(const struct packet *packet, uint8_t header[PACKET_HEADER_BYTES]);

/* False if the datagram cannot be a packet of this version. Nothing is authenticated yet. */
bool packet_decode(struct packet *packet, const uint8_t *datagram, size_t size);

/* How much of a message fits in a datagram. */
static inline uint32_t packet_fragment_bytes(uint32_t datagram_bytes) {
  return (datagram_bytes - PACKET_OVERHEAD_BYTES) / PACKET_UNIT_BYTES * PACKET_UNIT_BYTES;
}

#endif
