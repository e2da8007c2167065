/* One vector type, and the few operations on it that C's operators lack. The including file sets
 * SIMD_BYTES. Each operation has a plain definition, which the intrinsics only speed up. */
#ifndef MCCL_KERNELS_SIMD_H
#define MCCL_KERNELS_SIMD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "MCCL needs a little-endian processor"
#endif

#ifndef SIMD_BYTES
#define SIMD_BYTES 16
#endif

#if SIMD_BYTES == 64
#include <immintrin.h>
#define SIMD_X86(name) _mm512_##name
typedef __m512i x86_whole;
typedef __m256i x86_half;
#elif SIMD_BYTES == 32
#include <immintrin.h>
#define SIMD_X86(name) _mm256_##name
typedef __m256i x86_whole;
typedef __m128i x86_half;
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__) && defined(__ARM_NEON)
#include <arm_neon.h>
#define SIMD_NEON
#endif

/* Templates are functions with constant arguments, which inlining turns into straight code. */
#define SIMD_INLINE static inline __attribute__((always_inline))
#define SIMD_UNROLL _Pragma("GCC unroll 8")

enum { SIMD_LANES = SIMD_BYTES / 4 };

typedef uint32_t vec __attribute__((vector_size(SIMD_BYTES)));
typedef uint8_t vec_u8 __attribute__((vector_size(SIMD_BYTES)));
typedef uint16_t vec_u16 __attribute__((vector_size(SIMD_BYTES)));
typedef uint64_t vec_u64 __attribute__((vector_size(SIMD_BYTES)));
typedef int8_t vec_i8 __attribute__((vector_size(SIMD_BYTES)));
typedef int16_t vec_i16 __attribute__((vector_size(SIMD_BYTES)));
typedef int32_t vec_i32 __attribute__((vector_size(SIMD_BYTES)));
typedef int64_t vec_i64 __attribute__((vector_size(SIMD_BYTES)));
typedef float vec_f32 __attribute__((vector_size(SIMD_BYTES)));
typedef double vec_f64 __attribute__((vector_size(SIMD_BYTES)));
/* As many lanes as `vec`, but narrower. */
typedef uint16_t lanes_u16 __attribute__((vector_size(SIMD_BYTES / 2)));
typedef uint8_t lanes_u8 __attribute__((vector_size(SIMD_BYTES / 4)));

SIMD_INLINE vec vec_splat(uint32_t value) {
  vec v = (vec){0} + value;
#if SIMD_BYTES == 32 && !defined(__clang__)
  /* Short of registers, GCC would build a constant anew at each use, rather than load it. */
  __asm__("" : "+x"(v));
#endif
  return v;
}

SIMD_INLINE vec vec_select(vec mask, vec yes, vec no) { return (yes & mask) | (no & ~mask); }

#if SIMD_BYTES == 64
SIMD_INLINE x86_half x86_low_half(vec v) { return _mm512_castsi512_si256((x86_whole)v); }
SIMD_INLINE __m128i x86_low_128(vec v) { return _mm512_castsi512_si128((x86_whole)v); }
SIMD_INLINE vec x86_from_half(x86_half v) { return (vec)_mm512_zextsi256_si512(v); }
SIMD_INLINE vec x86_from_128(__m128i v) { return (vec)_mm512_zextsi128_si512(v); }
#elif SIMD_BYTES == 32
SIMD_INLINE x86_half x86_low_half(vec v) { return _mm256_castsi256_si128((x86_whole)v); }
SIMD_INLINE __m128i x86_low_128(vec v) { return x86_low_half(v); }
SIMD_INLINE vec x86_from_half(x86_half v) { return (vec)_mm256_zextsi128_si256(v); }
SIMD_INLINE vec x86_from_128(__m128i v) { return x86_from_half(v); }
#elif defined(SIMD_NEON)
SIMD_INLINE vec neon_from_half(uint16x4_t v) { return (vec)vcombine_u16(v, vdup_n_u16(0)); }
#endif

/* ---- Memory. `bytes` is a power of two, and concerns the low end of the vector. ---- */

SIMD_INLINE uint64_t word_load(const void *from, size_t bytes) {
  uint64_t word = 0;
  memcpy(&word, from, bytes);
  return word;
}

/* The rest of the vector is zero. */
SIMD_INLINE vec vec_load(const void *from, size_t bytes) {
#ifdef SIMD_NEON
  if (bytes == 8) return neon_from_half((uint16x4_t)vld1_u8(from));
#endif
  if (bytes == 8) return (vec)(vec_u64){word_load(from, 8)};
  if (bytes == 4) return (vec){(uint32_t)word_load(from, 4)};
  if (bytes == 2) return (vec){(uint32_t)word_load(from, 2)};
  if (bytes == 1) return (vec){(uint32_t)word_load(from, 1)};
#ifdef SIMD_X86
  if (bytes == 16) return x86_from_128(_mm_loadu_si128(from));
#endif
#if SIMD_BYTES == 64
  if (bytes == 32) return x86_from_half(_mm256_loadu_si256(from));
#endif
  vec whole;
  memcpy(&whole, from, SIMD_BYTES);
  return whole;
}

SIMD_INLINE void vec_store(void *to, vec v, size_t bytes) {
  uint64_t word = ((vec_u64)v)[0];
  if (bytes == 8)
    memcpy(to, &word, 8);
  else if (bytes == 4)
    memcpy(to, &word, 4);
  else if (bytes == 2)
    memcpy(to, &word, 2);
  else if (bytes == 1)
    memcpy(to, &word, 1);
#ifdef SIMD_X86
  else if (bytes == 16)
    _mm_storeu_si128(to, x86_low_128(v));
#endif
#if SIMD_BYTES == 64
  else if (bytes == 32)
    _mm256_storeu_si256(to, x86_low_half(v));
#endif
  else
    memcpy(to, &v, SIMD_BYTES);
}

/* A store that bypasses the cache if it can. `to` is aligned to `bytes`, and vec_fence follows. */
SIMD_INLINE void vec_stream(void *to, vec v, size_t bytes) {
#if SIMD_BYTES == 64
  if (bytes == 64)
    _mm512_stream_si512(to, (x86_whole)v);
  else if (bytes == 32)
    _mm256_stream_si256(to, x86_low_half(v));
  else if (bytes == 16)
    _mm_stream_si128(to, x86_low_128(v));
  else
#elif SIMD_BYTES == 32
  if (bytes == 32)
    _mm256_stream_si256(to, (x86_whole)v);
  else if (bytes == 16)
    _mm_stream_si128(to, x86_low_128(v));
  else
#elif defined(__SSE2__)
  if (bytes == 16)
    _mm_stream_si128(to, (__m128i)v);
  else
#endif
    vec_store(to, v, bytes);
}

SIMD_INLINE void vec_fence(void) {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

/* May look past the end of a buffer, hence the arithmetic on integers. */
SIMD_INLINE void prefetch(const void *base, size_t offset) {
  __builtin_prefetch((const void *)((uintptr_t)base + offset)); // NOLINT(performance-no-int-to-ptr)
}

/* ---- Lanes. Narrow values lie at the low end of a vector, and lanes to be narrowed fit. ---- */

#ifdef SIMD_X86
SIMD_INLINE vec vec_min(vec a, vec b) {
  return (vec)SIMD_X86(min_epi32)((x86_whole)a, (x86_whole)b);
}
SIMD_INLINE vec vec_max(vec a, vec b) {
  return (vec)SIMD_X86(max_epi32)((x86_whole)a, (x86_whole)b);
}
SIMD_INLINE vec vec_from_u8(vec v) { return (vec)SIMD_X86(cvtepu8_epi32)(x86_low_128(v)); }
SIMD_INLINE vec vec_from_u16(vec v) { return (vec)SIMD_X86(cvtepu16_epi32)(x86_low_half(v)); }
#elif defined(SIMD_NEON)
SIMD_INLINE vec vec_min(vec a, vec b) { return (vec)vminq_s32((int32x4_t)a, (int32x4_t)b); }
SIMD_INLINE vec vec_max(vec a, vec b) { return (vec)vmaxq_s32((int32x4_t)a, (int32x4_t)b); }
SIMD_INLINE vec vec_from_u16(vec v) { return (vec)vmovl_u16(vget_low_u16((uint16x8_t)v)); }
SIMD_INLINE vec vec_from_u8(vec v) {
  return vec_from_u16((vec)vmovl_u8(vget_low_u8((uint8x16_t)v)));
}
#else
/* Of signed integers. */
SIMD_INLINE vec vec_min(vec a, vec b) { return vec_select((vec)((vec_i32)a < (vec_i32)b), a, b); }
SIMD_INLINE vec vec_max(vec a, vec b) { return vec_select((vec)((vec_i32)a > (vec_i32)b), a, b); }
SIMD_INLINE vec vec_from_u8(vec v) { return __builtin_convertvector((lanes_u8)v[0], vec); }
SIMD_INLINE vec vec_from_u16(vec v) {
  return __builtin_convertvector((lanes_u16)((vec_u64)v)[0], vec);
}
#endif

#if SIMD_BYTES == 64
SIMD_INLINE vec vec_to_u16(vec v) { return x86_from_half(_mm512_cvtepi32_epi16((x86_whole)v)); }
SIMD_INLINE vec vec_to_u8(vec v) { return x86_from_128(_mm512_cvtepi32_epi8((x86_whole)v)); }
#elif SIMD_BYTES == 32
SIMD_INLINE vec vec_to_u16(vec v) {
  return x86_from_half(_mm_packus_epi32(x86_low_128(v), _mm256_extracti128_si256((x86_whole)v, 1)));
}
SIMD_INLINE vec vec_to_u8(vec v) {
  __m128i halves = x86_low_128(vec_to_u16(v));
  return x86_from_128(_mm_packus_epi16(halves, halves));
}
#elif defined(SIMD_NEON)
SIMD_INLINE vec vec_to_u16(vec v) { return neon_from_half(vmovn_u32((uint32x4_t)v)); }
SIMD_INLINE vec vec_to_u8(vec v) {
  return neon_from_half((uint16x4_t)vmovn_u16((uint16x8_t)vec_to_u16(v)));
}
#else
SIMD_INLINE vec vec_to_u16(vec v) {
  return (vec)(vec_u64){(uint64_t) __builtin_convertvector(v, lanes_u16)};
}
SIMD_INLINE vec vec_to_u8(vec v) { return (vec){(uint32_t) __builtin_convertvector(v, lanes_u8)}; }
#endif

#endif
