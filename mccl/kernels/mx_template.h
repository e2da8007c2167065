/* Defines the table of loops named MX_PATH, on vectors of SIMD_BYTES. */
#ifndef MCCL_KERNELS_MX_TEMPLATE_H
#define MCCL_KERNELS_MX_TEMPLATE_H

#include "mccl/kernels/mx.h"
#include "mccl/kernels/mx_lanes.h"
#include "mccl/kernels/small_floats.h"

enum {
  GROUP_VECTORS = MX_GROUP_ELEMENTS / SIMD_LANES,
  BATCH_BLOCKS = 32,
  PREFETCH_BYTES = 2048,
  SCALE_NAN = 0xff,
  F32_TWO_TO_MINUS_127 = 0x00400000, /* the one scale that is subnormal */
  INT8_FRACTION_BITS = 6,
};

enum family {
  PAIRED,  /* MX9, MX6, MX4: a sign and a magnitude, and a finer step for pairs that are small */
  FLOATS,  /* OCP's MXFP formats */
  INTEGERS /* OCP's MXINT8 */
};

struct mx_encoding {
  enum family family;
  struct small_float element; /* only `bits` and `largest`, unless the family is FLOATS */
  uint32_t top_exponent;      /* of an element */
};

SIMD_INLINE int block_vectors(struct mx_encoding encoding) {
  return (encoding.family == PAIRED ? 16 : 32) / SIMD_LANES;
}
SIMD_INLINE int header_bytes(struct mx_encoding encoding) {
  return encoding.family == PAIRED ? 2 : 1;
}
SIMD_INLINE int block_bytes(struct mx_encoding encoding) {
  return header_bytes(encoding) + block_vectors(encoding) * SIMD_LANES * encoding.element.bits / 8;
}
SIMD_INLINE int group_blocks(struct mx_encoding encoding) {
  return GROUP_VECTORS / block_vectors(encoding);
}

SIMD_INLINE vec times(vec a, vec b) { return (vec)((vec_f32)a * (vec_f32)b); }

/* The float32 for a scale byte that has been shifted into the exponent's place. */
SIMD_INLINE vec scale_value(vec exponent) {
  return vec_max(exponent, vec_splat(F32_TWO_TO_MINUS_127));
}

/* ---- Encoding ----
 *
 * The scales of a batch are found first, with a block in each lane, which hides their latency. */

struct scales {
  uint32_t bytes[BATCH_BLOCKS];
  uint32_t inverses[BATCH_BLOCKS];
};

SIMD_INLINE vec load_values(const char *from, size_t vector, bool bfloat16) {
  if (bfloat16) return bfloat16_widen(vec_load(from + vector * SIMD_BYTES / 2, SIMD_BYTES / 2));
  return vec_load(from + vector * SIMD_BYTES, SIMD_BYTES);
}

SIMD_INLINE void find_scales(struct mx_encoding encoding, struct scales *scales, const char *from,
                             size_t blocks, bool bfloat16) {
  vec largest[BATCH_BLOCKS];
  SIMD_UNROLL
  for (size_t block = 0; block < blocks; block++) {
    size_t first = block * block_vectors(encoding);
    vec most = f32_magnitude(load_values(from, first, bfloat16));
    SIMD_UNROLL
    for (int i = 1; i < block_vectors(encoding); i++)
      most = vec_max(most, f32_magnitude(load_values(from, first + i, bfloat16)));
    largest[block] = most;
  }
  for (size_t block = blocks; block % SIMD_LANES; block++) largest[block] = vec_splat(0);
  for (size_t block = 0; block < blocks; block += SIMD_LANES) {
    vec exponent = largest_of_each(largest + block) & F32_INFINITY;
    vec not_finite = vec_equals(exponent, F32_INFINITY);
    exponent = vec_max(exponent - (encoding.top_exponent << F32_FRACTION_BITS), vec_splat(0));
    vec_store(scales->bytes + block, (exponent >> F32_FRACTION_BITS | not_finite) & SCALE_NAN,
              SIMD_BYTES);
    vec_store(scales->inverses + block, scale_value(f32_power_of_two(F32_BIAS) - exponent),
              SIMD_BYTES);
  }
}

/* Rounds two vectors that have been divided by their scale, without saturating. Returns a bit for
 * each pair that has the finer step. */
SIMD_INLINE uint32_t round_elements(struct mx_encoding encoding, vec *codes, const vec *scaled) {
  if (encoding.family == INTEGERS) {
    /* The anchor is in the middle of its binade, so adding either sign keeps its step. */
    vec anchor =
        vec_splat(f32_power_of_two(F32_FRACTION_BITS - INT8_FRACTION_BITS) | F32_IMPLICIT_BIT / 2);
    SIMD_UNROLL
    for (int i = 0; i < 2; i++) codes[i] = count_steps(scaled[i], anchor);
    return 0;
  }
  vec magnitudes[] = {f32_magnitude(scaled[0]), f32_magnitude(scaled[1])};
  if (encoding.family == FLOATS) {
    SIMD_UNROLL
    for (int i = 0; i < 2; i++) codes[i] = small_float_round(encoding.element, magnitudes[i]);
    return 0;
  }
  vec fine = (vec)((vec_i32)largest_of_pairs(magnitudes[0], magnitudes[1]) <
                   (vec_i32)vec_splat(f32_power_of_two(0)));
  vec anchors = vec_splat(f32_power_of_two(F32_FRACTION_BITS + 2 - encoding.element.bits)) -
                (fine & vec_splat(F32_IMPLICIT_BIT));
  SIMD_UNROLL
  for (int i = 0; i < 2; i++) codes[i] = count_steps(magnitudes[i], spread_pairs(anchors, i));
  return pair_bits(fine);
}

/* Encodes vectors `first` to `first + 3` of a batch. Whole words are written in ascending order, so
 * each overwrites the unused bytes of the one before. */
SIMD_INLINE void encode_quad(struct mx_encoding encoding, uint8_t *to, const char *from, int first,
                             const struct scales *scales, size_t first_block, bool bfloat16) {
  int bits = encoding.element.bits, vectors = block_vectors(encoding);
  vec scaled[4], codes[4];
  SIMD_UNROLL
  for (int i = 0; i < 4; i++)
    scaled[i] = times(load_values(from, first + i, bfloat16),
                      vec_splat(scales->inverses[first_block + (first + i) / vectors]));
  uint32_t fine = round_elements(encoding, codes, scaled);
  fine |= round_elements(encoding, codes + 2, scaled + 2) << SIMD_LANES;
  uint8_t sign = encoding.family == INTEGERS ? 0 : 1U << (bits - 1);
  vec_u64 words = pack_codes(gather_bytes(codes, encoding.element.largest, scaled, sign), bits);
  int block_words = vectors * SIMD_LANES / 8;
  SIMD_UNROLL
  for (int i = 0; i < WORDS; i++) {
    int number = first * SIMD_LANES / 8 + i;
    uint8_t *block = to + number / block_words * block_bytes(encoding);
    if (number % block_words == 0) {
      block[0] = (uint8_t)scales->bytes[first_block + number / block_words];
      if (encoding.family == PAIRED) block[1] = (uint8_t)(fine >> (4 * i));
    }
    uint64_t word = words[i];
    memcpy(block + header_bytes(encoding) + number % block_words * bits, &word, sizeof word);
  }
}

SIMD_INLINE void encode_as(struct mx_encoding encoding, uint8_t *to, const char *from,
                           size_t groups, bool bfloat16) {
  size_t plain_bytes = MX_GROUP_ELEMENTS * (bfloat16 ? 2 : 4);
  for (size_t left = groups * group_blocks(encoding); left > 0;) {
    size_t blocks = left < BATCH_BLOCKS ? left : BATCH_BLOCKS;
    struct scales scales;
    find_scales(encoding, &scales, from, blocks, bfloat16);
    for (size_t block = 0; block < blocks; block += group_blocks(encoding)) {
      for (size_t line = 0; line < plain_bytes; line += CACHE_LINE_BYTES)
        prefetch(from, PREFETCH_BYTES + line);
      SIMD_UNROLL
      for (int first = 0; first < GROUP_VECTORS; first += 4)
        encode_quad(encoding, to, from, first, &scales, block, bfloat16);
      SIMD_UNROLL
      for (int i = 0; i < group_blocks(encoding); i++, to += block_bytes(encoding))
        if (__builtin_expect(scales.bytes[block + i] == SCALE_NAN, 0))
          memset(to + 1, 0, block_bytes(encoding) - 1);
      from += plain_bytes;
    }
    left -= blocks;
  }
}

SIMD_INLINE void encode(struct mx_encoding encoding, uint8_t *to, const char *from, size_t groups,
                        bool bfloat16) {
  if (bfloat16)
    encode_as(encoding, to, from, groups, true);
  else
    encode_as(encoding, to, from, groups, false);
}

/* ---- Decoding ---- */

SIMD_INLINE vec to_float(vec integers) {
  return (vec) __builtin_convertvector((vec_i32)integers, vec_f32);
}

/* Returns the values before the block's scale is applied. `pairs` has the bits of this vector's
 * pairs at its low end. */
SIMD_INLINE vec decode_elements(struct mx_encoding encoding, vec codes, vec pairs) {
  int bits = encoding.element.bits;
  if (encoding.family == FLOATS) return small_float_decode(encoding.element, codes);
  if (encoding.family == INTEGERS)
    return times(to_float((codes ^ 0x80) - 0x80), vec_splat(f32_power_of_two(-INT8_FRACTION_BITS)));
  vec magnitude = codes & vec_splat((1U << (bits - 1)) - 1);
  vec coarse = (vec)((pairs & pair_numbers_as_bits()) == 0);
  vec step = vec_splat(f32_power_of_two(1 - bits)) + (coarse & vec_splat(F32_IMPLICIT_BIT));
  return times(to_float(magnitude), step) | (codes ^ magnitude) << (32 - bits);
}

SIMD_INLINE void decode_block(struct mx_encoding encoding, char *to, const uint8_t *from,
                              bool bfloat16) {
  vec values[GROUP_VECTORS];
  vec scale = scale_value(vec_splat((uint32_t)from[0] << F32_FRACTION_BITS));
  if (__builtin_expect(from[0] == SCALE_NAN, 0)) scale = vec_splat(F32_NAN);
  SIMD_UNROLL
  for (int i = 0; i < block_vectors(encoding); i++) {
    vec codes = read_codes(from + header_bytes(encoding), i * SIMD_LANES, encoding.element.bits);
    values[i] =
        times(decode_elements(encoding, codes, vec_splat(from[1]) >> (i * SIMD_LANES / 2)), scale);
  }
  if (bfloat16) {
    SIMD_UNROLL
    for (int i = 0; i < block_vectors(encoding); i++)
      vec_store(to + i * SIMD_BYTES / 2, bfloat16_narrow(values[i]), SIMD_BYTES / 2);
  } else {
    SIMD_UNROLL
    for (int i = 0; i < block_vectors(encoding); i++)
      vec_store(to + i * SIMD_BYTES, values[i], SIMD_BYTES);
  }
}

SIMD_INLINE void decode(struct mx_encoding encoding, char *to, const uint8_t *from, size_t groups,
                        bool bfloat16) {
  for (size_t block = 0; block < groups * group_blocks(encoding); block++) {
    decode_block(encoding, to, from, bfloat16);
    from += block_bytes(encoding);
    to += block_vectors(encoding) * (bfloat16 ? SIMD_BYTES / 2 : SIMD_BYTES);
  }
}

/* ---- The instances ---- */

#define FOR_EACH_FORMAT(X)                                                                         \
  X(Mx9, PAIRED, {.bits = 8, .largest = 127}, 0)                                                   \
  X(Mx6, PAIRED, {.bits = 5, .largest = 15}, 0)                                                    \
  X(Mx4, PAIRED, {.bits = 3, .largest = 3}, 0)                                                     \
  X(MxFp8e4m3, FLOATS, FLOAT_E4M3, 8)                                                              \
  X(MxFp8e5m2, FLOATS, FLOAT_E5M2, 15)                                                             \
  X(MxFp6e3m2, FLOATS, FLOAT_E3M2, 4)                                                              \
  X(MxFp6e2m3, FLOATS, FLOAT_E2M3, 2)                                                              \
  X(MxFp4, FLOATS, FLOAT_E2M1, 2)                                                                  \
  X(MxInt8, INTEGERS, {.bits = 8, .largest = 127}, 0)

#define DEFINE_LOOPS(name, ...)                                                                    \
  static void encode_##name(void *to, const void *from, size_t groups, bool bfloat16) {            \
    encode((struct mx_encoding){__VA_ARGS__}, to, from, groups, bfloat16);                         \
  }                                                                                                \
  static void decode_##name(void *to, const void *from, size_t groups, bool bfloat16) {            \
    decode((struct mx_encoding){__VA_ARGS__}, to, from, groups, bfloat16);                         \
  }
FOR_EACH_FORMAT(DEFINE_LOOPS)

#define TABLE_ROW(name, ...) [mccl##name] = {encode_##name, decode_##name},
const struct mx_loops MX_PATH[MX_FORMAT_END] = {FOR_EACH_FORMAT(TABLE_ROW)};

#endif
