/* What the MX codecs do across lanes: find a block's largest value, and pack codes into bits. A
 * block is at most four vectors of 32 bytes, so wider ones are not used. */
#ifndef MCCL_KERNELS_MX_LANES_H
#define MCCL_KERNELS_MX_LANES_H

#include "mccl/kernels/simd.h"

enum { WORDS = SIMD_BYTES / 8 };

#if SIMD_BYTES == 32
SIMD_INLINE vec swap_neighbours(vec v) {
  return __builtin_shufflevector(v, v, 1, 0, 3, 2, 5, 4, 7, 6);
}

SIMD_INLINE vec spread_largest(vec v) {
  v = vec_max(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
  v = vec_max(v, __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5));
  return vec_max(v, swap_neighbours(v));
}

SIMD_INLINE uint32_t mask_bits(vec mask) { return (uint32_t)_mm256_movemask_ps((__m256)mask); }

/* One byte from each lane of four vectors. */
SIMD_INLINE vec gather_bytes(const vec *codes) {
  __m256i low = _mm256_packus_epi32((__m256i)codes[0], (__m256i)codes[1]);
  __m256i high = _mm256_packus_epi32((__m256i)codes[2], (__m256i)codes[3]);
  vec bytes = (vec)_mm256_packus_epi16(low, high);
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
#else
SIMD_INLINE vec swap_neighbours(vec v) { return (vec){v[1], v[0], v[3], v[2]}; }

SIMD_INLINE vec spread_largest(vec v) {
  v = vec_max(v, (vec){v[2], v[3], v[0], v[1]});
  return vec_max(v, swap_neighbours(v));
}

SIMD_INLINE uint32_t mask_bits(vec mask) {
  vec bits = mask & (vec){1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}

SIMD_INLINE vec gather_bytes(const vec *codes) {
  return (vec){vec_to_u8(codes[0])[0], vec_to_u8(codes[1])[0], vec_to_u8(codes[2])[0],
               vec_to_u8(codes[3])[0]};
}

SIMD_INLINE vec pair_numbers_as_bits(void) { return (vec){1, 1, 2, 2}; }

SIMD_INLINE vec read_codes(const uint8_t *packed, int first, int bits) {
  uint32_t word = (uint32_t)(word_load(packed + first / 8 * bits, 8) >> (first % 8 * bits));
  return (vec){word, word >> bits, word >> 2 * bits, word >> 3 * bits} & ((1U << bits) - 1);
}
#endif

/* Closes the gap between the two halves of each field of `width` bits, which hold `used` each. */
SIMD_INLINE vec_u64 close_gaps(vec_u64 words, int width, int used) {
  uint64_t each_field = width == 64 ? 1 : UINT64_MAX / ((1ULL << width) - 1);
  uint64_t low = ((1ULL << used) - 1) * each_field;
  return (words & low) | ((words & ~low) >> (width / 2 - used));
}

/* Packs the codes of four vectors: each word gets eight, in its first `bits` bytes. */
SIMD_INLINE vec_u64 pack_codes(const vec *codes, int bits) {
  vec_u64 words = (vec_u64)gather_bytes(codes);
  if (bits == 8) return words;
  return close_gaps(close_gaps(close_gaps(words, 16, bits), 32, 2 * bits), 64, 4 * bits);
}

/* Bits 0, 2, 4 and so on of a 16-bit number. */
SIMD_INLINE uint8_t even_bits(uint32_t bits) {
  bits &= 0x5555;
  bits = (bits | bits >> 1) & 0x3333;
  bits = (bits | bits >> 2) & 0x0f0f;
  return (uint8_t)(bits | bits >> 4);
}

#endif
