#include "transport/reliable/received_set.h"

#include "transport/reliable/bytes.h"

void receipts_init(struct receipts *receipts, uint64_t first_counter) {
  *receipts =
      (struct receipts){.top = first_counter, .run_start = first_counter, .floor = first_counter};
}

uint64_t receipts_expand(const struct receipts *receipts, uint32_t truncated) {
  return expand_below(most(receipts->top + INT32_MAX, UINT32_MAX), truncated, 32);
}

static uint64_t top_word(uint64_t top) { return excess(top, 1) / 64; }

static uint64_t lowest_word(const struct receipts *receipts) {
  return excess(top_word(receipts->top), RECEIPT_WORDS - 1);
}

static bool is_marked(const struct receipts *receipts, uint64_t counter) {
  return receipts->words[counter / 64 % RECEIPT_WORDS] >> counter % 64 & 1;
}

bool receipts_is_new(const struct receipts *receipts, uint64_t counter) {
  if (counter >= receipts->top) return true;
  return counter / 64 >= lowest_word(receipts) && !is_marked(receipts, counter);
}

static void advance(struct receipts *receipts, uint64_t counter) {
  uint64_t old_word = top_word(receipts->top);
  for (uint64_t i = least(counter / 64 - old_word, RECEIPT_WORDS); i > 0; i--)
    receipts->words[(old_word + i) % RECEIPT_WORDS] = 0;
  if (counter > receipts->top) receipts->run_start = counter;
  receipts->top = counter + 1;
}

void receipts_add(struct receipts *receipts, uint64_t counter, uint8_t horizon) {
  if (counter >= receipts->top) advance(receipts, counter);
  receipts->words[counter / 64 % RECEIPT_WORDS] |= UINT64_C(1) << counter % 64;
  receipts->floor = most(receipts->floor, excess(counter, 64 * (uint64_t)horizon));
  if (counter + 1 != receipts->run_start) return;
  uint64_t lowest = lowest_word(receipts) * 64;
  while (receipts->run_start > lowest && is_marked(receipts, receipts->run_start - 1))
    receipts->run_start--;
}

size_t receipts_write_bitmap(const struct receipts *receipts,
                             uint8_t bitmap[RECEIPT_BITMAP_BYTES]) {
  if (receipts_run_suffices(receipts)) return 0;
  uint64_t highest = top_word(receipts->top);
  size_t count = highest + 1 - most(lowest_word(receipts), receipts->floor / 64);
  for (size_t i = 0; i < count; i++)
    store_le(bitmap + 8 * i, receipts->words[(highest - i) % RECEIPT_WORDS], 8);
  return 8 * count;
}

static uint64_t report_word(const struct report *report, uint64_t word) {
  uint64_t index = top_word(report->top) - word;
  return index < report->words ? load_le(report->bitmap + 8 * index, 8) : 0;
}

uint64_t report_bits(const struct report *report, uint64_t first) {
  uint64_t bits = ~low_bits(excess(excess(report->top, report->run), first));
  if (report->words) {
    bits |= report_word(report, first / 64) >> first % 64;
    if (first % 64) bits |= report_word(report, first / 64 + 1) << (64 - first % 64);
  }
  return bits & low_bits(excess(report->top, first));
}
