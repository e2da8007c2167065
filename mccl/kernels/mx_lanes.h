/* What the MX codecs do across lanes: find a block's largest value, and pack codes into bits. A
 * block is at most four vectors of 32 bytes, so wider ones are not used. */
#ifndef MCCL_KERNELS_MX_LANES_H
#define MCCL_KERNELS_MX_LANES_H

#include "mccl/kernels/simd.h"

enum { WORDS = SIMD_BYTES / 8 };

#if SIMD_BYTES == 32
SIMD_INLINE vec largest_of_pairs(vec a, vec b) {
  return vec_max((vec)_mm256_shuffle_ps((__m256)a, (__m256)b, 0x88),
                 (vec)_mm256_shuffle_ps((__m256)a, (__m256)b, 0xdd));
}

/* Lane i is the largest in v[i]. */
SIMD_INLINE vec largest_of_each(const vec *v) {
  vec low = largest_of_pairs(largest_of_pairs(v[0], v[1]), largest_of_pairs(v[2], v[3]));
  vec high = largest_of_pairs(largest_of_pairs(v[4], v[5]), largest_of_pairs(v[6], v[7]));
  return vec_max(__builtin_shufflevector(low, high, 0, 1, 2, 3, 12, 13, 14, 15),
                 __builtin_shufflevector(low, high, 4, 5, 6, 7, 8, 9, 10, 11));
}

/* Bit i says whether pair i is set in `mask`, a comparison on the result of largest_of_pairs. */
SIMD_INLINE uint32_t pair_bits(vec mask) {
  return (uint32_t)_mm256_movemask_ps((__m256)_mm256_permute4x64_epi64((__m256i)mask, 0xd8));
}

/* Undoes largest_of_pairs: both lanes of each pair in vector `half` get the pair's value. */
SIMD_INLINE vec spread_pairs(vec pairs, int half) {
  return half ? __builtin_shufflevector(pairs, pairs, 2, 2, 3, 3, 6, 6, 7, 7)
              : __builtin_shufflevector(pairs, pairs, 0, 0, 1, 1, 4, 4, 5, 5);
}

SIMD_INLINE vec_i8 saturate_bytes(const vec *v) {
  return (vec_i8)_mm256_packs_epi16(_mm256_packs_epi32((__m256i)v[0], (__m256i)v[1]),
                                    _mm256_packs_epi32((__m256i)v[2], (__m256i)v[3]));
}

/* A byte from each lane of four vectors: the code, at most `largest`, and `sign` if `signs` is
 * negative. */
SIMD_INLINE vec gather_bytes(const vec *codes, uint8_t largest, const vec *signs, uint8_t sign) {
  vec bytes = (vec)saturate_bytes(codes);
  if (largest < INT8_MAX)
    bytes = (vec)_mm256_min_epi8((__m256i)bytes, (__m256i)vec_splat(largest * 0x01010101U));
  if (sign) bytes |= (vec)(saturate_bytes(signs) < 0) & vec_splat(sign * 0x01010101U);
  return __builtin_shufflevector(bytes, bytes, 0, 4, 1, 5, 2, 6, 3, 7);
}

SIMD_INLINE vec pair_numbers_as_bits(void) { return (vec){1, 1, 2, 2, 4, 4, 8, 8}; }

/* Each lane takes the two bytes that hold its code, and shifts that down. */
SIMD_INLINE vec read_codes(const uint8_t *packed, int first, int bits) {
  vec position = (vec){0, 1, 2, 3, 4, 5, 6, 7} * (uint32_t)bits;
  vec word = (vec)((vec_u64){0} + word_load(packed + first / 8 * bits, 8));
  vec chosen = bits == 8 ? position / 8 + 0x80808000 : position / 8 * 0x101 + 0x80800100;
  vec codes = (vec)_mm256_shuffle_epi8((__m256i)word, (__m256i)chosen);
  return bits == 8 ? codes : (codes >> position % 8) & ((1U << bits) - 1);
}
#elif defined(SIMD_NEON)
SIMD_INLINE vec largest_of_pairs(vec a, vec b) {
  return (vec)vpmaxq_s32((int32x4_t)a, (int32x4_t)b);
}

SIMD_INLINE uint32_t pair_bits(vec mask) {
  return vaddvq_u32((uint32x4_t)(mask & (vec){1, 2, 4, 8}));
}

SIMD_INLINE vec spread_pairs(vec pairs, int half) {
  uint32x4_t v = (uint32x4_t)pairs;
  return (vec)(half ? vzip2q_u32(v, v) : vzip1q_u32(v, v));
}

SIMD_INLINE int8x16_t saturate_bytes(const vec *v) {
  int16x8_t low = vqmovn_high_s32(vqmovn_s32((int32x4_t)v[0]), (int32x4_t)v[1]);
  int16x8_t high = vqmovn_high_s32(vqmovn_s32((int32x4_t)v[2]), (int32x4_t)v[3]);
  return vqmovn_high_s16(vqmovn_s16(low), high);
}

SIMD_INLINE vec gather_bytes(const vec *codes, uint8_t largest, const vec *signs, uint8_t sign) {
  int8x16_t bytes = saturate_bytes(codes);
  if (largest < INT8_MAX) bytes = vminq_s8(bytes, vdupq_n_s8((int8_t)largest));
  return (vec)bytes | ((vec)vcltzq_s8(saturate_bytes(signs)) & sign * 0x01010101U);
}

SIMD_INLINE vec read_codes(const uint8_t *packed, int first, int bits) {
  if (bits == 8) {
    uint16x8_t eight = vmovl_u8(vld1_u8(packed + first / 8 * bits));
    return (vec)(first % 8 ? vmovl_high_u16(eight) : vmovl_u16(vget_low_u16(eight)));
  }
  uint32_t word = (uint32_t)(word_load(packed + first / 8 * bits, 8) >> (first % 8 * bits));
  return (vec_splat(word) >> (vec){0, 1, 2, 3} * (uint32_t)bits) & ((1U << bits) - 1);
}
#else
SIMD_INLINE vec largest_of_pairs(vec a, vec b) {
  return vec_max((vec){a[0], a[2], b[0], b[2]}, (vec){a[1], a[3], b[1], b[3]});
}

SIMD_INLINE uint32_t pair_bits(vec mask) {
  vec bits = mask & (vec){1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}

SIMD_INLINE vec spread_pairs(vec pairs, int half) {
  return half ? (vec){pairs[2], pairs[2], pairs[3], pairs[3]}
              : (vec){pairs[0], pairs[0], pairs[1], pairs[1]};
}

SIMD_INLINE vec gather_bytes(const vec *codes, uint8_t largest, const vec *signs, uint8_t sign) {
  vec bytes = {0};
  SIMD_UNROLL
  for (int i = 0; i < 4; i++)
    bytes[i] =
        vec_to_u8((vec_min(codes[i], vec_splat(largest)) & 0xff) | (signs[i] >> 31) * sign)[0];
  return bytes;
}

SIMD_INLINE vec read_codes(const uint8_t *packed, int first, int bits) {
  uint32_t word = (uint32_t)(word_load(packed + first / 8 * bits, 8) >> (first % 8 * bits));
  return (vec){word, word >> bits, word >> 2 * bits, word >> 3 * bits} & ((1U << bits) - 1);
}
#endif

#if SIMD_BYTES == 16
SIMD_INLINE vec largest_of_each(const vec *v) {
  return largest_of_pairs(largest_of_pairs(v[0], v[1]), largest_of_pairs(v[2], v[3]));
}

SIMD_INLINE vec pair_numbers_as_bits(void) { return (vec){1, 1, 2, 2}; }
#endif

/* Closes the gap between the two halves of each field of `width` bits, which hold `used` each. */
SIMD_INLINE vec_u64 close_gaps(vec_u64 words, int width, int used) {
  uint64_t each_field = width == 64 ? 1 : UINT64_MAX / ((1ULL << width) - 1);
  uint64_t low = ((1ULL << used) - 1) * each_field;
  return (words & low) | ((words & ~low) >> (width / 2 - used));
}

/* From a code in each byte, to eight codes in the first `bits` bytes of each word. */
SIMD_INLINE vec_u64 pack_codes(vec bytes, int bits) {
  if (bits == 8) return (vec_u64)bytes;
  return close_gaps(close_gaps(close_gaps((vec_u64)bytes, 16, bits), 32, 2 * bits), 64, 4 * bits);
}

#endif
