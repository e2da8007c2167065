/* Conversions between float32 and narrower floats, on vectors of bits. They need IEEE mode. */
#ifndef MCCL_KERNELS_SMALL_FLOATS_H
#define MCCL_KERNELS_SMALL_FLOATS_H

#include "mccl/kernels/simd.h"

enum {
  F32_FRACTION_BITS = 23,
  F32_IMPLICIT_BIT = 1 << F32_FRACTION_BITS, /* added to the bits, it doubles the value */
  F32_BIAS = 127,
  F32_MAGNITUDE = 0x7fffffff,
  F32_INFINITY = 0x7f800000, /* also the mask of the exponent */
  F32_NAN = 0x7fc00000,
};

/* A sign, an exponent and a fraction. The codes given here are those of magnitudes. */
struct small_float {
  int bits, fraction_bits, bias;
  uint32_t largest;  /* magnitudes above it are not finite */
  uint32_t infinity; /* 0 if there is none */
  uint32_t nan;      /* the one that is written; 0 if there is none */
};

#define FLOAT_E5M10 ((struct small_float){16, 10, 15, 0x7bff, 0x7c00, 0x7e00})
#define FLOAT_E4M3 ((struct small_float){8, 3, 7, 0x7e, 0, 0x7f})
#define FLOAT_E5M2 ((struct small_float){8, 2, 15, 0x7b, 0x7c, 0x7e})
#define FLOAT_E3M2 ((struct small_float){6, 2, 3, 0x1f, 0, 0})
#define FLOAT_E2M3 ((struct small_float){6, 3, 1, 0x1f, 0, 0})
#define FLOAT_E2M1 ((struct small_float){4, 1, 1, 0x7, 0, 0})

SIMD_INLINE uint32_t f32_power_of_two(int exponent) {
  return (uint32_t)(exponent + F32_BIAS) << F32_FRACTION_BITS;
}

SIMD_INLINE vec vec_above(vec v, uint32_t limit) {
  return (vec)((vec_i32)v > (vec_i32)vec_splat(limit));
}
SIMD_INLINE vec vec_equals(vec v, uint32_t value) { return (vec)(v == vec_splat(value)); }
SIMD_INLINE vec f32_magnitude(vec v) { return v & vec_splat(F32_MAGNITUDE); }

/* Rounds `value` to a whole number of steps. `anchor` is a float whose last bit is worth one
 * step. */
SIMD_INLINE vec count_steps(vec value, vec anchor) {
  return (vec)((vec_f32)value + (vec_f32)anchor) - anchor;
}

/* The code nearest to a finite float32 magnitude, as if the format had no largest one. */
SIMD_INLINE vec small_float_round(struct small_float format, vec magnitude) {
  uint32_t dropped = F32_FRACTION_BITS - format.fraction_bits;
  vec smallest_normal = vec_splat(f32_power_of_two(1 - format.bias));
  vec binade = vec_max(magnitude & vec_splat(F32_INFINITY), smallest_normal);
  vec steps = count_steps(magnitude, binade + vec_splat(dropped << F32_FRACTION_BITS));
  return steps + ((binade - smallest_normal) >> dropped);
}

/* The float32 value of a finite magnitude. */
SIMD_INLINE vec small_float_value(struct small_float format, vec magnitude) {
  vec normal = (magnitude << (F32_FRACTION_BITS - format.fraction_bits)) +
               vec_splat(f32_power_of_two(-format.bias));
  /* This formula is right for subnormals, and gives the smaller result only for them. */
  vec_f32 subnormal =
      (vec_f32)normal + (vec_f32)normal - (vec_f32)vec_splat(f32_power_of_two(1 - format.bias));
  return vec_min(normal, (vec)subnormal);
}

SIMD_INLINE vec small_float_decode(struct small_float format, vec code) {
  vec magnitude = code & vec_splat((1U << (format.bits - 1)) - 1);
  vec value = small_float_value(format, magnitude);
  if (format.nan)
    value |=
        vec_above(magnitude, format.largest) & vec_splat(format.infinity ? F32_INFINITY : F32_NAN);
  return value | ((code ^ magnitude) << (32 - format.bits));
}

/* Finite values that are too large become `overflow`. */
SIMD_INLINE vec small_float_encode(struct small_float format, vec value, uint32_t overflow) {
  vec magnitude = f32_magnitude(value);
  uint32_t limit =
      (overflow << (F32_FRACTION_BITS - format.fraction_bits)) + f32_power_of_two(-format.bias);
  vec code = small_float_round(format, vec_min(magnitude, vec_splat(limit)));
  if (format.infinity)
    code = vec_select(vec_equals(magnitude, F32_INFINITY), vec_splat(format.infinity), code);
  code = vec_select(vec_above(magnitude, F32_INFINITY), vec_splat(format.nan), code);
  return code | (value ^ magnitude) >> (32 - format.bits);
}

/* ---- From and to packed values ----
 *
 * A NaN that is to be narrowed must be quiet, with zeros in its low half. */

SIMD_INLINE vec bfloat16_widen(vec packed) {
#if SIMD_BYTES == 32
  /* One shuffle within each half, where widening and shifting would be three times the work. */
  vec places = (vec){0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000 + 0x01008080;
  return (vec)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(x86_low_128(packed)),
                                  (__m256i)places);
#else
  return vec_from_u16(packed) << 16;
#endif
}

SIMD_INLINE vec bfloat16_narrow(vec v) { return vec_to_u16((v + 0x7fff + ((v >> 16) & 1)) >> 16); }

SIMD_INLINE vec float16_widen(vec packed) {
#ifdef SIMD_X86
  return (vec)SIMD_X86(cvtph_ps)(x86_low_half(packed));
#elif defined(SIMD_NEON)
  return (vec)vcvt_f32_f16((float16x4_t)vget_low_u16((uint16x8_t)packed));
#else
  return small_float_decode(FLOAT_E5M10, vec_from_u16(packed));
#endif
}

SIMD_INLINE vec float16_narrow(vec v) {
#if SIMD_BYTES == 64
  return x86_from_half(_mm512_cvtps_ph((__m512)v, _MM_FROUND_TO_NEAREST_INT));
#elif SIMD_BYTES == 32
  return x86_from_half(_mm256_cvtps_ph((__m256)v, _MM_FROUND_TO_NEAREST_INT));
#elif defined(SIMD_NEON)
  return neon_from_half((uint16x4_t)vcvt_f16_f32((float32x4_t)v));
#else
  return vec_to_u16(small_float_encode(FLOAT_E5M10, v, FLOAT_E5M10.infinity));
#endif
}

#endif
