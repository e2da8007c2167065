/* The packet numbers that a connection has received. This one set both rejects replays and supplies
 * the acknowledgements. The connection owns it. */
#ifndef TRANSPORT_RELIABLE_RECEIVED_SET_H
#define TRANSPORT_RELIABLE_RECEIVED_SET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  RECEIVED_SET_WORDS = 64,
  /* Packet numbers this close to the newest are always remembered. Older ones may be rejected. */
  RECEIVED_SET_WINDOW = (RECEIVED_SET_WORDS - 1) * 64,
  RECEIVED_SET_BITMAP_BYTES = RECEIVED_SET_WORDS * 8,
};

struct received_set {
  uint64_t ack_end;   /* one past the highest packet number received */
  uint64_t run_start; /* all from here up to `ack_end` have been received */
  uint64_t floor;     /* the sender needs no acknowledgement below this */
  uint64_t words[RECEIVED_SET_WORDS];
};

/* The contents of an acknowledgement, decoded by the rank that sent the data. */
struct ack_ranges {
  uint64_t ack_end, ack_run;
  /* Each word covers 64 packet numbers, starting with the word of ack_end - 1 and going down. */
  const uint8_t *bitmap;
  size_t words;
};

void received_set_init(struct received_set *received, uint64_t first_packet_number);

/* Returns the packet number nearest to `ack_end` that has these low bits. */
uint64_t received_set_expand(const struct received_set *received, uint32_t truncated);

bool received_set_is_new(const struct received_set *received, uint64_t packet_number);
/* Records a new packet number, and how far below it the sender needs acknowledgements. */
void received_set_add(struct received_set *received, uint64_t packet_number, uint64_t distance);

/* Returns whether the latest unbroken run covers all that the sender needs acknowledged, so that no
 * bitmap is needed. */
static inline bool received_set_run_suffices(const struct received_set *received) {
  return received->run_start <= received->floor;
}

/* Returns the bytes written. */
size_t received_set_write_bitmap(const struct received_set *received,
                                 uint8_t bitmap[RECEIVED_SET_BITMAP_BYTES]);

/* Bit i of the result is set if packet number `first + i` is acknowledged. */
uint64_t ack_ranges_bits(const struct ack_ranges *ranges, uint64_t first);

#endif
