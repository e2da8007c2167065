/* Which counters have arrived. One record both refuses replays and feeds acknowledgements. */
#ifndef TRANSPORT_RELIABLE_RECEIVED_SET_H
#define TRANSPORT_RELIABLE_RECEIVED_SET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  RECEIVED_SET_WORDS = 64,
  /* Counters this close to the newest are always remembered; older ones may be refused. */
  RECEIVED_SET_WINDOW = (RECEIVED_SET_WORDS - 1) * 64,
  RECEIVED_SET_BITMAP_BYTES = RECEIVED_SET_WORDS * 8,
};

struct received_set {
  uint64_t ack_end;   /* one past the highest counter received */
  uint64_t run_start; /* all from here to the top have been received */
  uint64_t floor;     /* the sender wants no news of counters below this */
  uint64_t words[RECEIVED_SET_WORDS];
};

/* What an acknowledgement says, as its reader sees it. */
struct ack_ranges {
  uint64_t ack_end, ack_run;
  const uint8_t *bitmap; /* words of 64 counters, from the one that holds top - 1 downwards */
  size_t words;
};

void received_set_init(struct received_set *received, uint64_t first_packet_number);

/* The counter with these low bits that lies nearest the top. */
uint64_t received_set_expand(const struct received_set *received, uint32_t truncated);

bool received_set_is_new(const struct received_set *received, uint64_t packet_number);
/* Records a new counter, and the horizon that its packet carried. */
void received_set_add(struct received_set *received, uint64_t packet_number, uint8_t ack_floor);

/* Whether the run alone tells the sender all that it wants to know. */
static inline bool received_set_run_suffices(const struct received_set *received) {
  return received->run_start <= received->floor;
}

/* Returns the bytes written. */
size_t received_set_write_bitmap(const struct received_set *received,
                                 uint8_t bitmap[RECEIVED_SET_BITMAP_BYTES]);

/* Bit i is set if the report says that counter `first + i` has arrived. */
uint64_t ack_ranges_bits(const struct ack_ranges *ranges, uint64_t first);

#endif
