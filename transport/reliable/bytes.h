/* Little-endian integers at any alignment, and arithmetic helpers for the protocol. */
#ifndef TRANSPORT_RELIABLE_BYTES_H
#define TRANSPORT_RELIABLE_BYTES_H

#include <endian.h>
#include <stdint.h>
#include <string.h>

static inline void store_le(uint8_t *bytes, uint64_t value, size_t size) {
  value = htole64(value);
  memcpy(bytes, &value, size);
}

static inline uint64_t load_le(const uint8_t *bytes, size_t size) {
  uint64_t value = 0;
  memcpy(&value, bytes, size);
  return le64toh(value);
}

static inline uint64_t min_u64(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t max_u64(uint64_t a, uint64_t b) { return a > b ? a : b; }

/* Returns a - b, or 0 if that would be negative. */
static inline uint64_t saturating_sub(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

/* Returns a word whose lowest `count` bits are set. A count above 64 sets them all. */
static inline uint64_t low_bits(uint64_t count) {
  return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;
}

/* Returns the largest number, not above `ceiling`, whose lowest `bits` bits are `truncated`. */
static inline uint64_t expand_below(uint64_t ceiling, uint64_t truncated, unsigned bits) {
  return ceiling - ((ceiling - truncated) & low_bits(bits));
}

#endif
