#include "transport/reliable/message.h"

#include <stdlib.h>

#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

enum {
  CACHE_LINE_BYTES = 64,
  MIN_RING_SLOTS = 4,
  /* This covers the buffers that a fast local link keeps reusing. More are freed. */
  MOST_FREE_BYTES = 16 << 20,
};

_Static_assert(MESSAGE_LEAST_ROOM_BYTES << (MESSAGE_SIZE_CLASSES - 1) >= PACKET_MAX_MESSAGE_BYTES,
               "any message fits");

static size_t divide_up(size_t value, size_t step) { return (value + step - 1) / step; }
static size_t units_of(size_t bytes) { return divide_up(bytes, PACKET_UNIT_BYTES); }
static size_t mark_words(size_t bytes) { return divide_up(units_of(bytes), 64); }

static size_t whole_lines(size_t bytes) {
  return divide_up(bytes, CACHE_LINE_BYTES) * CACHE_LINE_BYTES;
}

static unsigned size_class_of(size_t payload_bytes) {
  if (payload_bytes <= MESSAGE_LEAST_ROOM_BYTES) return 0;
  return __builtin_clzll(MESSAGE_LEAST_ROOM_BYTES - 1) - __builtin_clzll(payload_bytes - 1);
}

struct message_buffer *message_pool_peek(struct message_pool *pool, size_t payload_bytes) {
  struct message_buffer empty = {.size_class = size_class_of(payload_bytes)};
  if (pool->free[empty.size_class]) return pool->free[empty.size_class];
  size_t header = sizeof(struct link_header), payload = message_room_bytes(&empty);
  size_t front = whole_lines(sizeof empty + 8 * mark_words(header + payload) + header);
  struct message_buffer *message = aligned_alloc(CACHE_LINE_BYTES, front + payload);
  if (!message) return NULL;
  *message = empty;
  message->bytes = (uint8_t *)message + front - header;
  pool->free_bytes += payload;
  return pool->free[empty.size_class] = message;
}

struct message_buffer *message_pool_take(struct message_pool *pool, size_t payload_bytes) {
  struct message_buffer *message = message_pool_peek(pool, payload_bytes);
  if (!message) return NULL;
  pool->free[message->size_class] = message->next_free;
  pool->free_bytes -= message_room_bytes(message);
  return message;
}

void message_pool_give(struct message_pool *pool, struct message_buffer *message) {
  if (pool->free_bytes >= MOST_FREE_BYTES && pool->free[message->size_class]) {
    free(message);
    return;
  }
  message->next_free = pool->free[message->size_class];
  pool->free[message->size_class] = message;
  pool->free_bytes += message_room_bytes(message);
}

void message_pool_clear(struct message_pool *pool) {
  for (unsigned i = 0; i < MESSAGE_SIZE_CLASSES; i++)
    while (pool->free[i]) free(message_pool_take(pool, message_room_bytes(pool->free[i])));
}

bool message_ring_fit(struct message_ring *ring, uint64_t first, uint64_t last) {
  if (last - first < ring->size) return true;
  struct message_ring larger = {.size = MIN_RING_SLOTS};
  while (larger.size <= last - first) larger.size *= 2;
  larger.slots = calloc(larger.size, sizeof(struct message_buffer *));
  if (!larger.slots) return false;
  for (uint64_t number = first; number < first + ring->size; number++)
    *message_ring_slot(&larger, number) = *message_ring_slot(ring, number);
  free(ring->slots);
  *ring = larger;
  return true;
}

void message_ring_clear(struct message_ring *ring) {
  free(ring->slots);
  *ring = (struct message_ring){0};
}

void message_reset(struct message_buffer *message, uint32_t size) {
  message->size = size;
  message->marked_bytes = 0;
  memset(message->marks, 0, 8 * mark_words(size));
}

static size_t first_word(struct byte_range span) { return span.offset / PACKET_UNIT_BYTES / 64; }
static size_t end_word(struct byte_range span) { return mark_words(span.offset + span.bytes); }

static uint64_t bits_in_word(struct byte_range span, size_t word) {
  return low_bits(units_of(span.offset + span.bytes) - 64 * word) &
         ~low_bits(saturating_sub(span.offset / PACKET_UNIT_BYTES, 64 * word));
}

uint32_t message_count_marked(const struct message_buffer *message, struct byte_range span) {
  uint32_t bytes = 0;
  for (size_t word = first_word(span); word < end_word(span); word++) {
    uint64_t marked = message->marks[word] & bits_in_word(span, word);
    if (marked) bytes += PACKET_UNIT_BYTES * __builtin_popcountll(marked);
  }
  /* The message's last unit may be short. */
  size_t end = span.offset + span.bytes, last = units_of(end) - 1;
  if (message->marks[last / 64] >> last % 64 & 1) bytes -= (last + 1) * PACKET_UNIT_BYTES - end;
  return bytes;
}

void message_mark(struct message_buffer *message, struct byte_range span) {
  message->marked_bytes += span.bytes - message_count_marked(message, span);
  for (size_t word = first_word(span); word < end_word(span); word++)
    message->marks[word] |= bits_in_word(span, word);
}

void message_unmark(struct message_buffer *message, struct byte_range span) {
  message->marked_bytes -= message_count_marked(message, span);
  for (size_t word = first_word(span); word < end_word(span); word++)
    message->marks[word] &= ~bits_in_word(span, word);
}

/* Returns the first unit at or after `from` whose mark equals `marked`, or else the unit count. */
static size_t find_unit(const struct message_buffer *message, size_t from, bool marked) {
  for (size_t word = from / 64; word < mark_words(message->size); word++) {
    uint64_t bits = marked ? message->marks[word] : ~message->marks[word];
    bits &= ~low_bits(saturating_sub(from, 64 * word));
    if (bits) return 64 * word + __builtin_ctzll(bits);
  }
  return units_of(message->size);
}

struct byte_range message_first_marked(const struct message_buffer *message) {
  if (message->marked_bytes == message->size) return (struct byte_range){0, message->size};
  size_t first = find_unit(message, 0, true);
  size_t end = min_u64(find_unit(message, first, false) * PACKET_UNIT_BYTES, message->size);
  return (struct byte_range){first * PACKET_UNIT_BYTES, end - first * PACKET_UNIT_BYTES};
}
