/* Which counters have arrived. One record both refuses replays and feeds acknowledgements. */
#ifndef TRANSPORT_RELIABLE_RECEIVED_SET_H
#define TRANSPORT_RELIABLE_RECEIVED_SET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  RECEIPT_WORDS = 64,
  /* Counters this close to the newest are always remembered; older ones may be refused. */
  RECEIPT_WINDOW = (RECEIPT_WORDS - 1) * 64,
  RECEIPT_BITMAP_BYTES = RECEIPT_WORDS * 8,
};

struct receipts {
  uint64_t top;       /* one past the highest counter received */
  uint64_t run_start; /* all from here to the top have been received */
  uint64_t floor;     /* the sender wants no news of counters below this */
  uint64_t words[RECEIPT_WORDS];
};

/* What an acknowledgement says, as its reader sees it. */
struct report {
  uint64_t top, run;
  const uint8_t *bitmap; /* words of 64 counters, from the one that holds top - 1 downwards */
  size_t words;
};

void receipts_init(struct receipts *receipts, uint64_t first_counter);

/* The counter with these low bits that lies nearest the top. */
uint64_t receipts_expand(const struct receipts *receipts, uint32_t truncated);

bool receipts_is_new(const struct receipts *receipts, uint64_t counter);
/* Records a new counter, and the horizon that its packet carried. */
void receipts_add(struct receipts *receipts, uint64_t counter, uint8_t horizon);

/* Whether the run alone tells the sender all that it wants to know. */
static inline bool receipts_run_suffices(const struct receipts *receipts) {
  return receipts->run_start <= receipts->floor;
}

/* Returns the bytes written. */
size_t receipts_write_bitmap(const struct receipts *receipts, uint8_t bitmap[RECEIPT_BITMAP_BYTES]);

/* Bit i is set if the report says that counter `first + i` has arrived. */
uint64_t report_bits(const struct report *report, uint64_t first);

#endif
