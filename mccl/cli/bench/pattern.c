#include "mccl/cli/bench/pattern.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

/* Inputs repeat, so that large buffers are filled and checked at the speed of memory. The period is
 * prime, so that data which is off by a whole number of tiles, pages or blocks does not match. */
enum { PERIOD = 16381 };
enum { MAX_SCALE = 2, FLOAT32_FRACTION_BITS = 23, MAX_BLOCK_ELEMENTS = 32 };

int pattern_scale(int rank) { return 1 + rank % MAX_SCALE; }

static int weight(const struct pattern *pattern, int rank) {
  return pattern->reduction->scaled ? pattern_scale(rank) : 1;
}

/* SplitMix64's mixing function. */
static uint64_t random_bits(const struct pattern *pattern, int rank, size_t index) {
  uint64_t bits = (pattern->seed * (MCCL_MAX_RANKS + 1) + (uint64_t)(rank + 1)) * PERIOD + index;
  bits *= UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
  return bits ^ (bits >> 31);
}

/* ---- Integers: any bits, as the arithmetic wraps ---- */

static __int128 integer_input(const struct pattern *pattern, int rank, size_t index) {
  uint64_t bits = random_bits(pattern, rank, index);
  int spare_bits = 64 - pattern->type->bytes * CHAR_BIT;
  /* With independent inputs on many ranks, these operators would give all zeros or all ones. */
  uint64_t common = random_bits(pattern, ALL_RANKS, index);
  switch (pattern->reduction->id) {
  case mcclProd: bits |= UINT64_C(1) << spare_bits; break;
  case mcclBitAnd: bits |= common; break;
  case mcclBitOr: bits &= common; break;
  default: break;
  }
  if (pattern->type->is_signed) return (int64_t)bits >> spare_bits;
  return bits >> spare_bits;
}

static uint64_t integer_result(const struct pattern *pattern, size_t index) {
  __int128 result = integer_input(pattern, 0, index) * weight(pattern, 0);
  for (int rank = 1; rank < pattern->ranks; rank++) {
    __int128 value = integer_input(pattern, rank, index);
    switch (pattern->reduction->id) {
    case mcclProd: result = (int64_t)result * (__int128)(int64_t)value; break;
    case mcclMax: result = MAX(result, value); break;
    case mcclMin: result = MIN(result, value); break;
    case mcclBitAnd: result &= value; break;
    case mcclBitOr: result |= value; break;
    case mcclBitXor: result ^= value; break;
    default: result += value * weight(pattern, rank);
    }
  }
  return (uint64_t)(pattern->reduction->id == mcclAvg ? result / pattern->ranks : result);
}

/* ---- Floats: integer values, small enough to stay exact ---- */

static double float_input(const struct pattern *pattern, int rank, size_t index) {
  uint64_t bits = random_bits(pattern, rank, index);
  double sign = bits >> 63 ? -1 : 1;
  uint64_t limit = UINT64_C(2) << MIN(pattern->type->fraction_bits, FLOAT32_FRACTION_BITS);
  /* To keep results exact, only some ranks contribute large values. Which ranks do varies from
   * element to element. */
  uint64_t ranks = (uint64_t)pattern->ranks;
  uint64_t position = (random_bits(pattern, ALL_RANKS, index) % ranks + (uint64_t)rank) % ranks;

  switch (pattern->reduction->id) {
  case mcclMax:
  case mcclMin: return sign * (double)(1 + bits % limit);
  case mcclProd:
    return sign * (double)(position == 0 ? 1 + bits % limit : position < 3 ? 1 + bits % 2 : 1);
  default:
    if (pattern->reduction->scaled) limit /= MAX_SCALE;
    return position < limit ? sign * (double)(1 + bits % MAX(limit / ranks, 1)) : 0;
  }
}

static double float_result(const struct pattern *pattern, size_t index) {
  double result = float_input(pattern, 0, index) * weight(pattern, 0);
  for (int rank = 1; rank < pattern->ranks; rank++) {
    double value = float_input(pattern, rank, index);
    switch (pattern->reduction->id) {
    case mcclProd: result *= value; break;
    case mcclMax: result = fmax(result, value); break;
    case mcclMin: result = fmin(result, value); break;
    default: result += value * weight(pattern, rank);
    }
  }
  if (pattern->reduction->id != mcclAvg) return result;
  if (pattern->type->id == mcclFloat64) return result / pattern->ranks;
  return (float)result / (float)pattern->ranks;
}

/* ---- MX: eight significant bits, as bfloat16 has, over a few binades ---- */

static double wire_input(const struct pattern *pattern, int rank, size_t index) {
  uint64_t bits = random_bits(pattern, rank, index % PERIOD);
  return ((double)(bits % 511) - 255) / (double)(256U << (bits >> 62));
}

static size_t block_out_of_bounds(const struct pattern *pattern, struct pattern_slice block,
                                  const void *buffer, int bounds) {
  bool reduced = block.rank == ALL_RANKS;
  int last = reduced ? pattern->ranks - 1 : block.rank;
  double exact[MAX_BLOCK_ELEMENTS] = {0};
  double tolerance = 0;
  for (int rank = reduced ? 0 : block.rank; rank <= last; rank++) {
    double largest = 0;
    for (size_t i = 0; i < block.count; i++) {
      double value = wire_input(pattern, rank, block.first + i);
      exact[i] += value;
      largest = MAX(largest, fabs(value));
    }
    tolerance += bounds * pattern->wire->errorBound * largest;
  }

  int divisor = reduced && pattern->reduction->id == mcclAvg ? pattern->ranks : 1;
  size_t wrong = 0;
  for (size_t i = 0; i < block.count; i++) {
    double actual = element_decode(pattern->type, element_load(pattern->type, buffer, i));
    wrong += fabs(actual * divisor - exact[i]) > tolerance;
  }
  return wrong;
}

size_t pattern_count_out_of_bounds(const struct pattern *pattern, struct pattern_slice slice,
                                   const void *buffer, int bounds) {
  size_t step = MIN(pattern->wire->blockElements, MAX_BLOCK_ELEMENTS);
  size_t wrong = 0;
  for (size_t done = 0; done < slice.count; done += step) {
    struct pattern_slice block = {slice.rank, slice.first + done, MIN(step, slice.count - done)};
    const char *actual = (const char *)buffer + done * (size_t)pattern->type->bytes;
    wrong += block_out_of_bounds(pattern, block, actual, bounds);
  }
  return wrong;
}

/* ---- Buffers ---- */

static uint64_t element(const struct pattern *pattern, int rank, size_t index) {
  if (pattern->wire) return element_encode(pattern->type, wire_input(pattern, rank, index));
  if (!pattern->reduction) return random_bits(pattern, rank, index);
  if (!pattern->type->fraction_bits)
    return rank == ALL_RANKS ? integer_result(pattern, index)
                             : (uint64_t)integer_input(pattern, rank, index);
  return element_encode(pattern->type, rank == ALL_RANKS ? float_result(pattern, index)
                                                         : float_input(pattern, rank, index));
}

static void write_slice(const struct pattern *pattern, struct pattern_slice slice, uint64_t flip,
                        char *buffer) {
  size_t bytes = (size_t)pattern->type->bytes;
  for (size_t i = 0; i < MIN(slice.count, PERIOD); i++)
    element_store(pattern->type, buffer, i,
                  element(pattern, slice.rank, (slice.first + i) % PERIOD) ^ flip);
  for (size_t done = PERIOD; done < slice.count; done += PERIOD)
    memcpy(buffer + done * bytes, buffer, MIN(slice.count - done, PERIOD) * bytes);
}

void pattern_fill(const struct pattern *pattern, struct pattern_slice slice, void *buffer) {
  write_slice(pattern, slice, 0, buffer);
}

void pattern_poison(const struct pattern *pattern, struct pattern_slice slice, void *buffer) {
  if (pattern->wire)
    memset(buffer, UINT8_MAX, slice.count * (size_t)pattern->type->bytes); /* NaNs */
  else
    write_slice(pattern, slice, UINT64_MAX, buffer);
}

size_t pattern_count_wrong(const struct pattern *pattern, struct pattern_slice slice,
                           const void *buffer) {
  const struct element_type *type = pattern->type;
  uint64_t expected[PERIOD];
  pattern_fill(pattern, (struct pattern_slice){slice.rank, slice.first, MIN(slice.count, PERIOD)},
               expected);
  size_t wrong = 0;
  for (size_t done = 0; done < slice.count; done += PERIOD) {
    const char *actual = (const char *)buffer + done * (size_t)type->bytes;
    size_t count = MIN(slice.count - done, PERIOD);
    if (memcmp(actual, expected, count * (size_t)type->bytes) == 0) continue;
    for (size_t i = 0; i < count; i++)
      wrong += element_load(type, actual, i) != element_load(type, expected, i);
  }
  return wrong;
}
