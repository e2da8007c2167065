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
  PACKET_VERSION = 2,
  PACKET_HEADER_BYTES = 40,
  PACKET_OVERHEAD_BYTES = PACKET_HEADER_BYTES + AEAD_TAG_BYTES,
  /* This is a jumbo frame. Larger datagrams encrypt no faster, and crowd a small socket buffer. */
  PACKET_MAX_BYTES = 9216,
  /* Messages are fragmented at multiples of this, which also suits the cipher's vector loops. */
  PACKET_UNIT_BYTES = 64,
  PACKET_MAX_RANKS = 1 << 20,
  PACKET_MAX_MESSAGE_BYTES = UINT16_MAX * PACKET_UNIT_BYTES,
  /* A stream's window. It is far enough below 2^PACKET_LIMIT_BITS that limits and message numbers
   * can be expanded. */
  PACKET_MAX_MESSAGES = 8192,
  PACKET_LIMIT_BITS = 15,
  /* A header has this many low bits of its packet number and of `ack_end`, and a reply this many of
   * its probe's number. */
  PACKET_NUMBER_BITS = 32,
  PACKET_REPLY_NUMBER_BITS = 24,
  PACKET_MAX_FRAMES = 48, /* they and a whole bitmap fit in the smallest datagram */
  FRAME_BYTES = 8,
  PACKET_UNTIMED = UINT16_MAX,
};

enum packet_kind { PACKET_DATA, PACKET_ACK, PACKET_PROBE, PACKET_REPLY };

/* Packet and message numbers here hold only the low bits that are sent. */
struct packet {
  enum packet_kind kind;
  uint32_t rank;
  /* The sending port, as an index into the sender's network address. */
  uint8_t port;
  uint32_t packet_number;
  /* The sender needs no acknowledgement for packets below packet_number -
   * packet_floor_distance(ack_floor). */
  uint8_t ack_floor;

  /* The sender has received every packet number in [ack_end - ack_run, ack_end). */
  uint32_t ack_end;
  uint16_t ack_run;
  /* A delay sample for one received packet: its number, its arrival time on the receiver's clock,
   * how long ago that was, and whether ECN marked it. */
  uint16_t timed, arrival_us, delay_us;
  bool congested;
  /* Flow control: the receive buffer granted to the peer, and the limit of one of its streams. */
  uint16_t grant;
  bool has_credit;
  uint16_t credit_limit;
  uint32_t credit_stream;

  uint32_t stream; /* In a probe or a reply, it holds the flags below. */
  bool ack_now;    /* only in data */

  union {
    struct {
      uint16_t message, unit;
      uint32_t message_bytes; /* with the link's header */
    } data;
    struct {
      uint16_t frames;
    } ack;
    struct {
      uint16_t path, datagram_bytes;
      uint32_t packet_number;
    } probe; /* A probe sets only the path, and its reply sets all three fields. */
  };
};

/* These are on the wire. */
enum {
  PROBE_FROM_PORT = 1,  /* It left from the socket on which the sender's port receives. */
  PROBE_CHALLENGE = 2,  /* It tests an address. Its reply, the response, has this flag too. */
  PROBE_TRANSLATED = 4, /* A challenge went to another address than the receiver lists. */
};

/* These numbers are on the wire. A frame of any other type is ignored. */
enum frame_type {
  FRAME_CREDIT = 1, /* to the sender: its limit */
  FRAME_RECLAIM,    /* to the sender: a lower limit, which it must confirm */
  FRAME_STOP,       /* to the sender: the receiver has closed */
  FRAME_LIMIT,      /* to the receiver: the limit that the sender has */
  FRAME_RESET,      /* to the receiver: the sender has closed */
};

struct frame {
  uint16_t type;
  uint16_t limit; /* the low bits of the number of the first message that may not be sent */
  uint32_t stream;
};

void packet_encode(const struct packet *packet, uint8_t header[PACKET_HEADER_BYTES]);

/* Returns false if the datagram is not a packet of this version. It authenticates nothing. */
bool packet_decode(struct packet *packet, const uint8_t *datagram, size_t size);

void frame_encode(struct frame frame, uint8_t bytes[FRAME_BYTES]);
struct frame frame_decode(const uint8_t bytes[FRAME_BYTES]);

/* Returns the message number nearest to `near` that has the low bits of `limit`. */
uint64_t packet_expand_limit(uint64_t near, uint16_t limit);

/* Returns how many frames the body starts with. */
static inline unsigned packet_frame_count(const struct packet *packet) {
  return packet->kind == PACKET_ACK ? packet->ack.frames : 0;
}

/* Returns whether the rest of the body is a bitmap of the packets that have been received. */
static inline bool packet_has_bitmap(const struct packet *packet) {
  return packet->kind == PACKET_ACK || packet->kind == PACKET_REPLY;
}

static inline uint64_t packet_floor_distance(uint8_t ack_floor) {
  return ack_floor ? UINT64_C(32) << ack_floor : 0;
}

/* Returns the least `ack_floor` whose distance is at least this, or else the largest. */
static inline uint8_t packet_ack_floor(uint64_t distance) {
  if (distance <= 64) return distance > 0;
  unsigned ack_floor = 59 - __builtin_clzll(distance - 1);
  return ack_floor < 15 ? ack_floor : 15;
}

/* Returns how many bytes of a message fit in a datagram. */
static inline uint32_t packet_fragment_bytes(uint32_t datagram_bytes) {
  return (datagram_bytes - PACKET_OVERHEAD_BYTES) / PACKET_UNIT_BYTES * PACKET_UNIT_BYTES;
}

#endif
