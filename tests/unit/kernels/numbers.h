/* Seeded random numbers, and binary floats of any width by their textbook definition. */
#ifndef TESTS_UNIT_KERNELS_NUMBERS_H
#define TESTS_UNIT_KERNELS_NUMBERS_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static inline uint64_t random_bits(void) {
  static unsigned short state[3] = {1, 2, 3};
  uint64_t high = (uint32_t)jrand48(state);
  return high << 32 | (uint32_t)jrand48(state);
}

static inline size_t random_below(size_t limit) { return (random_bits() >> 16) % limit; }

static inline double random_normal(void) {
  double radius = sqrt(-2 * log(ldexp((double)((random_bits() >> 11) + 1), -53)));
  return radius * cos(2 * M_PI * ldexp((double)random_bits(), -64));
}

struct float_layout {
  int bits, fraction_bits, bias;
  uint32_t largest, infinity, nan; /* codes; 0 where there is none */
  bool saturates;
};

#define LAYOUT_FLOAT32                                                                             \
  ((struct float_layout){32, 23, 127, 0x7f7fffff, 0x7f800000, 0x7fc00000, false})
#define LAYOUT_BFLOAT16 ((struct float_layout){16, 7, 127, 0x7f7f, 0x7f80, 0x7fc0, false})
#define LAYOUT_E4M3 ((struct float_layout){8, 3, 7, 0x7e, 0, 0x7f, true})
#define LAYOUT_E5M2 ((struct float_layout){8, 2, 15, 0x7b, 0x7c, 0x7e, true})

static inline double layout_decode(struct float_layout layout, uint32_t code) {
  uint32_t magnitude = code & ((1U << (layout.bits - 1)) - 1);
  int exponent = (int)(magnitude >> layout.fraction_bits);
  double fraction = ldexp(magnitude & ((1U << layout.fraction_bits) - 1), -layout.fraction_bits);
  double value =
      exponent ? ldexp(1 + fraction, exponent - layout.bias) : ldexp(fraction, 1 - layout.bias);
  if (magnitude > layout.largest) value = magnitude == layout.infinity ? INFINITY : NAN;
  return code == magnitude ? value : -value;
}

static inline uint32_t layout_encode(struct float_layout layout, double value) {
  if (isnan(value)) return layout.nan;
  uint32_t sign = signbit(value) ? 1U << (layout.bits - 1) : 0;
  if (isinf(value)) return sign | (layout.infinity ? layout.infinity : layout.largest);
  int exponent = value == 0 || ilogb(value) < 1 - layout.bias ? 1 - layout.bias : ilogb(value);
  double code = nearbyint(ldexp(fabs(value), layout.fraction_bits - exponent)) +
                ldexp(exponent + layout.bias - 1, layout.fraction_bits);
  if (code > layout.largest) code = layout.saturates ? layout.largest : layout.infinity;
  return sign | (uint32_t)code;
}

#endif
