#include "transport/reliable/received_set.h"

#include "transport/reliable/bytes.h"

void received_set_init(struct received_set *received, uint64_t first_packet_number) {
  *received = (struct received_set){.ack_end = first_packet_number,
                                    .run_start = first_packet_number,
                                    .floor = first_packet_number};
}

uint64_t received_set_expand(const struct received_set *received, uint32_t truncated) {
  return expand_below(max_u64(received->ack_end + INT32_MAX, UINT32_MAX), truncated, 32);
}

static uint64_t last_word(uint64_t ack_end) { return saturating_sub(ack_end, 1) / 64; }

static uint64_t lowest_word(const struct received_set *received) {
  return saturating_sub(last_word(received->ack_end), RECEIVED_SET_WORDS - 1);
}

static bool is_marked(const struct received_set *received, uint64_t packet_number) {
  return received->words[packet_number / 64 % RECEIVED_SET_WORDS] >> packet_number % 64 & 1;
}

bool received_set_is_new(const struct received_set *received, uint64_t packet_number) {
  if (packet_number >= received->ack_end) return true;
  return packet_number / 64 >= lowest_word(received) && !is_marked(received, packet_number);
}

static void advance(struct received_set *received, uint64_t packet_number) {
  uint64_t old_word = last_word(received->ack_end);
  for (uint64_t i = min_u64(packet_number / 64 - old_word, RECEIVED_SET_WORDS); i > 0; i--)
    received->words[(old_word + i) % RECEIVED_SET_WORDS] = 0;
  if (packet_number > received->ack_end) received->run_start = packet_number;
  received->ack_end = packet_number + 1;
}

void received_set_add(struct received_set *received, uint64_t packet_number, uint64_t distance) {
  if (packet_number >= received->ack_end) advance(received, packet_number);
  received->words[packet_number / 64 % RECEIVED_SET_WORDS] |= UINT64_C(1) << packet_number % 64;
  received->floor = max_u64(received->floor, saturating_sub(packet_number, distance));
  if (packet_number + 1 != received->run_start) return;
  uint64_t lowest = lowest_word(received) * 64;
  while (received->run_start > lowest && is_marked(received, received->run_start - 1))
    received->run_start--;
}

size_t received_set_write_bitmap(const struct received_set *received,
                                 uint8_t bitmap[RECEIVED_SET_BITMAP_BYTES]) {
  if (received_set_run_suffices(received)) return 0;
  uint64_t highest = last_word(received->ack_end);
  size_t count = highest + 1 - max_u64(lowest_word(received), received->floor / 64);
  for (size_t i = 0; i < count; i++)
    store_le(bitmap + 8 * i, received->words[(highest - i) % RECEIVED_SET_WORDS], 8);
  return 8 * count;
}

static uint64_t ack_ranges_word(const struct ack_ranges *ranges, uint64_t word) {
  uint64_t index = last_word(ranges->ack_end) - word;
  return index < ranges->words ? load_le(ranges->bitmap + 8 * index, 8) : 0;
}

uint64_t ack_ranges_bits(const struct ack_ranges *ranges, uint64_t first) {
  uint64_t bits =
      ~low_bits(saturating_sub(saturating_sub(ranges->ack_end, ranges->ack_run), first));
  if (ranges->words) {
    bits |= ack_ranges_word(ranges, first / 64) >> first % 64;
    if (first % 64) bits |= ack_ranges_word(ranges, first / 64 + 1) << (64 - first % 64);
  }
  return bits & low_bits(saturating_sub(ranges->ack_end, first));
}
