/* Defines the table of loops named MX_PATH, on vectors of SIMD_BYTES. */
#ifndef MCCL_KERNELS_MX_TEMPLATE_H
#define MCCL_KERNELS_MX_TEMPLATE_H

#include "mccl/kernels/mx.h"
#include "mccl/kernels/mx_lanes.h"
#include "mccl/kernels/small_floats.h"

enum {
  GROUP_VECTORS = MX_GROUP_ELEMENTS / SIMD_LANES,
  PREFETCH_BYTES = 1024,
  SCALE_NAN = 0xff,
  F32_TWO_TO_MINUS_127 = 0x00400000, /* the one scale that is subnormal */
  INT8_FRACTION_BITS = 6,
};

enum family {
  PAIRED,  /* MX9, MX6, MX4: a sign and a magnitude, and a finer step for pairs that are small */
  FLOATS,  /* OCP's MXFP formats */
  INTEGERS /* OCP's MXINT8 */
};

struct layout {
  enum family family;
  struct small_float element; /* only `bits`, unless the family is FLOATS */
  uint32_t top_exponent;      /* of an element */
};

SIMD_INLINE int block_vectors(struct layout layout) {
  return (layout.family == PAIRED ? 16 : 32) / SIMD_LANES;
}
SIMD_INLINE int header_bytes(struct layout layout) { return layout.family == PAIRED ? 2 : 1; }
SIMD_INLINE int block_bytes(struct layout layout) {
  return header_bytes(layout) + block_vectors(layout) * SIMD_LANES * layout.element.bits / 8;
}
SIMD_INLINE int group_blocks(struct layout layout) { return GROUP_VECTORS / block_vectors(layout); }

SIMD_INLINE vec times(vec a, vec b) { return (vec)((vec_f32)a * (vec_f32)b); }

/* The float32 for a scale byte that has been shifted into the exponent's place. */
SIMD_INLINE vec scale_value(vec exponent) {
  return vec_max(exponent, vec_splat(F32_TWO_TO_MINUS_127));
}

/* ---- Encoding. Magnitudes have been divided by the block's scale. ---- */

SIMD_INLINE vec encode_paired(int bits, vec magnitude, vec fine) {
  vec anchor =
      f32_power_of_two(F32_FRACTION_BITS - (bits - 2)) - (fine & (1U << F32_FRACTION_BITS));
  return vec_min(count_steps(magnitude, anchor), vec_splat((1U << (bits - 1)) - 1));
}

SIMD_INLINE vec encode_integer(vec value) {
  /* In the middle of its binade, the anchor counts both ways. */
  uint32_t anchor =
      f32_power_of_two(F32_FRACTION_BITS - INT8_FRACTION_BITS) | 1U << (F32_FRACTION_BITS - 1);
  return vec_min(count_steps(value, vec_splat(anchor)), vec_splat(INT8_MAX)) & 0xff;
}

/* Returns the header: the scale byte, and above it a bit for each pair that has the finer step. */
SIMD_INLINE uint32_t encode_block(struct layout layout, vec *codes, const vec *values) {
  vec largest = values[0] & F32_MAGNITUDE;
  SIMD_UNROLL for (int i = 1; i < block_vectors(layout); i++) largest =
      vec_max(largest, values[i] & F32_MAGNITUDE);
  vec exponent = spread_largest(largest) & F32_INFINITY;
  if (__builtin_expect(exponent[0] == F32_INFINITY, 0)) {
    SIMD_UNROLL for (int i = 0; i < block_vectors(layout); i++) codes[i] = vec_splat(0);
    return SCALE_NAN;
  }
  if (layout.top_exponent)
    exponent = vec_max(exponent - (layout.top_exponent << F32_FRACTION_BITS), vec_splat(0));
  vec inverse = scale_value(f32_power_of_two(F32_BIAS) - exponent);
  uint32_t fine_lanes = 0;
  SIMD_UNROLL for (int i = 0; i < block_vectors(layout); i++) {
    vec magnitude = times(values[i] & F32_MAGNITUDE, inverse);
    vec sign = small_float_sign(layout.element, values[i]);
    if (layout.family == PAIRED) {
      vec fine = (vec)((vec_i32)vec_max(magnitude, swap_neighbours(magnitude)) <
                       (int32_t)f32_power_of_two(0));
      fine_lanes |= mask_bits(fine) << (i * SIMD_LANES);
      codes[i] = sign | encode_paired(layout.element.bits, magnitude, fine);
    } else if (layout.family == FLOATS) {
      codes[i] = sign | small_float_round(layout.element, magnitude, layout.element.largest);
    } else {
      codes[i] = encode_integer(times(values[i], inverse));
    }
  }
  return exponent[0] >> F32_FRACTION_BITS | (uint32_t)even_bits(fine_lanes) << 8;
}

/* Writes whole words in ascending order, so that each covers the excess of the one before. */
SIMD_INLINE void write_group(struct layout layout, uint8_t *to, const uint32_t *headers,
                             const vec *codes) {
  int block_words = block_vectors(layout) * SIMD_LANES / 8;
  SIMD_UNROLL for (int quad = 0; quad < GROUP_VECTORS / 4; quad++) {
    vec_u64 words = pack_codes(codes + 4 * quad, layout.element.bits);
    SIMD_UNROLL for (int i = 0; i < WORDS; i++) {
      int number = quad * WORDS + i;
      if (number % block_words == 0) {
        memcpy(to, &headers[number / block_words], header_bytes(layout));
        to += header_bytes(layout);
      }
      uint64_t word = words[i];
      memcpy(to, &word, sizeof word);
      to += layout.element.bits;
    }
  }
}

SIMD_INLINE void encode(struct layout layout, uint8_t *to, const char *from, size_t groups,
                        bool bfloat16) {
  for (size_t group = 0; group < groups; group++) {
    vec values[GROUP_VECTORS], codes[GROUP_VECTORS];
    uint32_t headers[2];
    prefetch(from, PREFETCH_BYTES);
    prefetch(from, PREFETCH_BYTES + CACHE_LINE_BYTES);
    if (bfloat16) {
      SIMD_UNROLL for (int i = 0; i < GROUP_VECTORS; i++, from += SIMD_BYTES / 2) values[i] =
          bfloat16_widen(vec_load(from, SIMD_BYTES / 2));
    } else {
      SIMD_UNROLL for (int i = 0; i < GROUP_VECTORS; i++, from += SIMD_BYTES) values[i] =
          vec_load(from, SIMD_BYTES);
    }
    SIMD_UNROLL for (int block = 0; block < group_blocks(layout); block++) {
      int first = block * block_vectors(layout);
      headers[block] = encode_block(layout, codes + first, values + first);
    }
    write_group(layout, to, headers, codes);
    to += group_blocks(layout) * block_bytes(layout);
  }
}

/* ---- Decoding ---- */

SIMD_INLINE vec to_float(vec integers) {
  return (vec) __builtin_convertvector((vec_i32)integers, vec_f32);
}

/* Before the block's scale. `pairs` has the bits of this vector's pairs at its low end. */
SIMD_INLINE vec decode_elements(struct layout layout, vec codes, vec pairs) {
  int bits = layout.element.bits;
  if (layout.family == FLOATS) return small_float_decode(layout.element, codes);
  if (layout.family == INTEGERS)
    return times(to_float((codes ^ 0x80) - 0x80), vec_splat(f32_power_of_two(-INT8_FRACTION_BITS)));
  vec magnitude = codes & ((1U << (bits - 1)) - 1);
  vec coarse = (vec)((pairs & pair_numbers_as_bits()) == 0);
  vec step = f32_power_of_two(1 - bits) + (coarse & (1U << F32_FRACTION_BITS));
  return times(to_float(magnitude), step) | (codes ^ magnitude) << (32 - bits);
}

SIMD_INLINE void decode_block(struct layout layout, char *to, const uint8_t *from, bool bfloat16) {
  vec values[GROUP_VECTORS];
  vec scale = scale_value(vec_splat((uint32_t)from[0] << F32_FRACTION_BITS));
  if (__builtin_expect(from[0] == SCALE_NAN, 0)) scale = vec_splat(F32_NAN);
  SIMD_UNROLL for (int i = 0; i < block_vectors(layout); i++) {
    vec codes = read_codes(from + header_bytes(layout), i * SIMD_LANES, layout.element.bits);
    values[i] =
        times(decode_elements(layout, codes, vec_splat(from[1]) >> (i * SIMD_LANES / 2)), scale);
  }
  if (bfloat16) {
    SIMD_UNROLL for (int i = 0; i < block_vectors(layout); i++)
        vec_store(to + i * SIMD_BYTES / 2, bfloat16_narrow(values[i]), SIMD_BYTES / 2);
  } else {
    SIMD_UNROLL for (int i = 0; i < block_vectors(layout); i++)
        vec_store(to + i * SIMD_BYTES, values[i], SIMD_BYTES);
  }
}

SIMD_INLINE void decode(struct layout layout, char *to, const uint8_t *from, size_t groups,
                        bool bfloat16) {
  for (size_t block = 0; block < groups * group_blocks(layout); block++) {
    decode_block(layout, to, from, bfloat16);
    from += block_bytes(layout);
    to += block_vectors(layout) * (bfloat16 ? SIMD_BYTES / 2 : SIMD_BYTES);
  }
}

/* ---- The instances ---- */

#define FOR_EACH_FORMAT(X)                                                                         \
  X(Mx9, PAIRED, {.bits = 8}, 0)                                                                   \
  X(Mx6, PAIRED, {.bits = 5}, 0)                                                                   \
  X(Mx4, PAIRED, {.bits = 3}, 0)                                                                   \
  X(MxFp8e4m3, FLOATS, FLOAT_E4M3, 8)                                                              \
  X(MxFp8e5m2, FLOATS, FLOAT_E5M2, 15)                                                             \
  X(MxFp6e3m2, FLOATS, FLOAT_E3M2, 4)                                                              \
  X(MxFp6e2m3, FLOATS, FLOAT_E2M3, 2)                                                              \
  X(MxFp4, FLOATS, FLOAT_E2M1, 2)                                                                  \
  X(MxInt8, INTEGERS, {.bits = 8}, 0)

#define DEFINE_LOOPS(name, ...)                                                                    \
  static void encode_##name(void *to, const void *from, size_t groups, bool bfloat16) {            \
    encode((struct layout){__VA_ARGS__}, to, from, groups, bfloat16);                              \
  }                                                                                                \
  static void decode_##name(void *to, const void *from, size_t groups, bool bfloat16) {            \
    decode((struct layout){__VA_ARGS__}, to, from, groups, bfloat16);                              \
  }
FOR_EACH_FORMAT(DEFINE_LOOPS)

#define TABLE_ROW(name, ...) [mccl##name] = {encode_##name, decode_##name},
const struct mx_loops MX_PATH[MX_FORMAT_END] = {FOR_EACH_FORMAT(TABLE_ROW)};

#endif
