/* Defines the struct reduce_path named REDUCE_PATH, on vectors of SIMD_BYTES. There is no scalar
 * code: the ends of a buffer pass through the same arithmetic, in vectors that are partly empty. */
#ifndef MCCL_KERNELS_REDUCE_TEMPLATE_H
#define MCCL_KERNELS_REDUCE_TEMPLATE_H

#include "mccl/kernels/copy_template.h"
#include "mccl/kernels/reduce_lanes.h"

enum {
  BODY_VECTORS = 4,     /* reduced side by side, to hide latency and the loop over sources */
  PREFETCH_BYTES = 512, /* sources are often in another core's cache, a long way off */
};

/* What one pass reduces: `vectors` vectors, each of `lanes` elements, starting at element `at`. */
struct vector_group {
  size_t at, lanes;
  int vectors;
};

/* The most lanes, a power of two, that `count` elements fill. */
SIMD_INLINE size_t lanes_within(mcclDataType_t type, size_t count) {
  size_t most = (size_t)1 << (63 - __builtin_clzll(count));
  return most < full_lanes(type) ? most : full_lanes(type);
}

SIMD_INLINE void load_group(vec *values, const char *data, size_t element_bytes,
                            struct vector_group group) {
  size_t bytes = group.lanes * element_bytes;
  data += group.at * element_bytes;
  if (group.vectors > 1)
    for (size_t line = 0; line < group.vectors * bytes; line += CACHE_LINE_BYTES)
      prefetch(data, line + PREFETCH_BYTES);
  SIMD_UNROLL
  for (int i = 0; i < group.vectors; i++) values[i] = vec_load(data + i * bytes, bytes);
}

SIMD_INLINE void load_accumulator(mcclDataType_t type, vec *values, struct reduce_source source,
                                  struct vector_group group) {
  if (accumulator_bytes(type) != input_bytes(type) && source.is_accumulator) {
    load_group(values, source.data, accumulator_bytes(type), group);
    return;
  }
  load_group(values, source.data, input_bytes(type), group);
  SIMD_UNROLL
  for (int i = 0; i < group.vectors; i++) values[i] = widen(type, values[i]);
}

SIMD_INLINE void store_group(char *data, const vec *values, size_t element_bytes,
                             struct vector_group group, bool streaming) {
  size_t bytes = group.lanes * element_bytes;
  data += group.at * element_bytes;
  if (group.vectors > 1 && streaming) {
    SIMD_UNROLL
    for (int i = 0; i < group.vectors; i++) vec_stream(data + i * bytes, values[i], bytes);
  } else {
    SIMD_UNROLL
    for (int i = 0; i < group.vectors; i++) vec_store(data + i * bytes, values[i], bytes);
  }
}

SIMD_INLINE void reduce_group(mcclDataType_t type, int op, const struct reduce_job *job,
                              struct vector_group group) {
  vec totals[BODY_VECTORS], values[BODY_VECTORS];
  load_accumulator(type, totals, job->sources[0], group);
  for (int source = 1; source < job->source_count; source++) {
    load_accumulator(type, values, job->sources[source], group);
    SIMD_UNROLL
    for (int i = 0; i < group.vectors; i++) totals[i] = combine(type, op, totals[i], values[i]);
  }
  SIMD_UNROLL
  for (int i = 0; i < group.vectors; i++) {
    if (op == mcclAvg && !job->partial) totals[i] = divide(type, totals[i], job->ranks);
    totals[i] = canonical_nan(type, totals[i]);
  }
  if (accumulator_bytes(type) != input_bytes(type) && job->partial) {
    store_group(job->result, totals, accumulator_bytes(type), group, job->streaming);
    return;
  }
  SIMD_UNROLL
  for (int i = 0; i < group.vectors; i++) totals[i] = narrow(type, totals[i]);
  store_group(job->result, totals, input_bytes(type), group, job->streaming);
}

/* Reduces whole passes from element `at` on, and returns where it stopped. */
typedef size_t (*body_fn)(const struct reduce_job *job, size_t at, bool streaming);

SIMD_INLINE size_t reduce_body(mcclDataType_t type, int op, const struct reduce_job *shared,
                               size_t at, bool streaming) {
  struct reduce_job job = *shared; /* so that the compiler knows that no store changes it */
  job.streaming = streaming;
  for (size_t pass = BODY_VECTORS * full_lanes(type); job.count - at >= pass; at += pass)
    reduce_group(type, op, &job, (struct vector_group){at, full_lanes(type), BODY_VECTORS});
  return at;
}

SIMD_INLINE void reduce_end(mcclDataType_t type, int op, const struct reduce_job *job, size_t at,
                            size_t end) {
  while (at < end) {
    size_t lanes = lanes_within(type, end - at);
    reduce_group(type, op, job, (struct vector_group){at, lanes, 1});
    at += lanes;
  }
}

/* All kernels share this instance, which keeps them small and quick to compile. */
__attribute__((noinline)) static void
reduce_any_end(mcclDataType_t type, int op, const struct reduce_job *job, size_t at, size_t end) {
  reduce_end(type, op, job, at, end);
}

__attribute__((noinline)) static void reduce_any(mcclDataType_t type, int op,
                                                 const struct reduce_job *job, body_fn body) {
  uint64_t mode = cpu_enter_ieee_mode();
  /* Streaming starts at the result's first whole cache line. */
  size_t element_bytes = job->partial ? accumulator_bytes(type) : input_bytes(type);
  size_t gap = -(uintptr_t)job->result % CACHE_LINE_BYTES;
  bool streaming = job->streaming && gap % element_bytes == 0 && gap / element_bytes < job->count;
  size_t head = streaming ? gap / element_bytes : 0;
  if (head) reduce_any_end(type, op, job, 0, head);
  size_t tail = body(job, head, streaming);
  if (tail < job->count) reduce_any_end(type, op, job, tail, job->count);
  if (streaming) vec_fence();
  cpu_leave_ieee_mode(mode);
}

/* Small sums decide the latency of most programs, so only they get specialized code. */
SIMD_INLINE void reduce_sum(mcclDataType_t type, const struct reduce_job *job, body_fn body) {
  if (job->count >= BODY_VECTORS * full_lanes(type)) {
    reduce_any(type, mcclSum, job, body);
    return;
  }
  uint64_t mode = type_is_float(type) ? cpu_enter_ieee_mode() : CPU_IEEE_MODE;
  reduce_end(type, mcclSum, job, 0, job->count);
  cpu_leave_ieee_mode(mode);
}

SIMD_INLINE void scale_group(mcclDataType_t type, void *scaled, const void *from, vec factor,
                             struct vector_group group) {
  vec value;
  load_accumulator(type, &value, (struct reduce_source){from, false}, group);
  value = canonical_nan(type, combine(type, mcclProd, value, factor));
  store_group(scaled, &value, accumulator_bytes(type), group, false);
}

SIMD_INLINE void scale(mcclDataType_t type, void *scaled, const void *from, const void *scalar,
                       size_t count) {
  uint64_t mode = cpu_enter_ieee_mode();
  char repeated[SIMD_BYTES];
  for (size_t at = 0; at < SIMD_BYTES; at += input_bytes(type))
    memcpy(repeated + at, scalar, input_bytes(type));
  vec factor = widen(type, vec_load(repeated, SIMD_BYTES));
  size_t at = 0;
  for (; count - at >= full_lanes(type); at += full_lanes(type))
    scale_group(type, scaled, from, factor, (struct vector_group){at, full_lanes(type), 1});
  for (; at < count; at++) scale_group(type, scaled, from, factor, (struct vector_group){at, 1, 1});
  cpu_leave_ieee_mode(mode);
}

/* ---- The instances ---- */

#define DEFINE_BODY(name, type, op)                                                                \
  static size_t name##_body_##type(const struct reduce_job *job, size_t at, bool streaming) {      \
    return reduce_body(mccl##type, op, job, at, streaming);                                        \
  }
#define DEFINE_REDUCTION(name, type, op)                                                           \
  DEFINE_BODY(name, type, op)                                                                      \
  static void name##_##type(const struct reduce_job *job) {                                        \
    reduce_any(mccl##type, op, job, name##_body_##type);                                           \
  }
#define DEFINE_ORDER(type) DEFINE_REDUCTION(max, type, mcclMax) DEFINE_REDUCTION(min, type, mcclMin)
#define DEFINE_ARITHMETIC(type)                                                                    \
  DEFINE_ORDER(type)                                                                               \
  DEFINE_BODY(sum, type, mcclSum)                                                                  \
  static void sum_##type(const struct reduce_job *job) {                                           \
    reduce_sum(mccl##type, job, sum_body_##type);                                                  \
  }                                                                                                \
  DEFINE_REDUCTION(prod, type, mcclProd)                                                           \
  static void scale_##type(void *scaled, const void *from, const void *scalar, size_t count) {     \
    scale(mccl##type, scaled, from, scalar, count);                                                \
  }
#define DEFINE_FLOAT(type) DEFINE_ARITHMETIC(type) DEFINE_REDUCTION(avg, type, mcclAvg)
#define DEFINE_INTEGER(type)                                                                       \
  DEFINE_ARITHMETIC(type)                                                                          \
  DEFINE_REDUCTION(bit_and, type, REDUCE_AND)                                                      \
  DEFINE_REDUCTION(bit_or, type, REDUCE_OR)                                                        \
  DEFINE_REDUCTION(bit_xor, type, REDUCE_XOR)

DEFINE_INTEGER(Int8)
DEFINE_INTEGER(Int16)
DEFINE_INTEGER(Int32)
DEFINE_INTEGER(Int64)
DEFINE_ORDER(Uint8)
DEFINE_ORDER(Uint32)
DEFINE_ORDER(Uint64)
DEFINE_FLOAT(Float16)
DEFINE_FLOAT(Float32)
DEFINE_FLOAT(Float64)
DEFINE_FLOAT(Bfloat16)
DEFINE_FLOAT(Float8e4m3)
DEFINE_FLOAT(Float8e5m2)

/* An unsigned type shares the signed type's kernels, except for min, max and average. */
#define COMMON_KERNELS(type, like, bytes)                                                          \
  [mcclSum] = {sum_##like, bytes}, [mcclProd] = {prod_##like, bytes},                              \
  [mcclMax] = {max_##type, bytes}, [mcclMin] = {min_##type, bytes}
// clang-format off
#define FLOAT_ROW(type, bytes)                                                                     \
  {scale_##type, {COMMON_KERNELS(type, type, bytes), [mcclAvg] = {avg_##type, bytes}}}
#define INTEGER_ROW(type, like, average, bytes)                                                    \
  {scale_##like, {COMMON_KERNELS(type, like, bytes),                                               \
                  [mcclAvg] = {average, REDUCE_AVERAGE_BYTES(bytes)},                              \
                  [REDUCE_AND] = {bit_and_##like, bytes},                                          \
                  [REDUCE_OR] = {bit_or_##like, bytes},                                            \
                  [REDUCE_XOR] = {bit_xor_##like, bytes}}}
// clang-format on

const struct reduce_path REDUCE_PATH = {
    .types =
        {
            [mcclInt8] = INTEGER_ROW(Int8, Int8, reduce_average_int8, 1),
            [mcclUint8] = INTEGER_ROW(Uint8, Int8, reduce_average_uint8, 1),
            [REDUCE_INT16] = INTEGER_ROW(Int16, Int16, reduce_average_int16, 2),
            [mcclInt32] = INTEGER_ROW(Int32, Int32, reduce_average_int32, 4),
            [mcclUint32] = INTEGER_ROW(Uint32, Int32, reduce_average_uint32, 4),
            [mcclInt64] = INTEGER_ROW(Int64, Int64, reduce_average_int64, 8),
            [mcclUint64] = INTEGER_ROW(Uint64, Int64, reduce_average_uint64, 8),
            [mcclFloat16] = FLOAT_ROW(Float16, 4),
            [mcclFloat32] = FLOAT_ROW(Float32, 4),
            [mcclFloat64] = FLOAT_ROW(Float64, 8),
            [mcclBfloat16] = FLOAT_ROW(Bfloat16, 4),
            [mcclFloat8e4m3] = FLOAT_ROW(Float8e4m3, 4),
            [mcclFloat8e5m2] = FLOAT_ROW(Float8e5m2, 4),
        },
    .copy_streaming = copy_streaming,
    .copy_twice = copy_twice,
    .copy_rows = copy_rows,
    .stream_rows = stream_rows,
};

#endif
