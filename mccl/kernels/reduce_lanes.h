/* The arithmetic of each type and operator on one vector. Operators are numbered as in
 * reduce_path.h. */
#ifndef MCCL_KERNELS_REDUCE_LANES_H
#define MCCL_KERNELS_REDUCE_LANES_H

#include "mccl/kernels/reduce_path.h"
#include "mccl/kernels/small_floats.h"
#include "mccl/kernels/types.h"

SIMD_INLINE size_t input_bytes(mcclDataType_t type) { return type_bytes(type); }

SIMD_INLINE size_t accumulator_bytes(mcclDataType_t type) {
  return type_is_float(type) && type != mcclFloat64 ? sizeof(float) : type_bytes(type);
}

SIMD_INLINE size_t full_lanes(mcclDataType_t type) {
  return SIMD_BYTES >> __builtin_ctzll(accumulator_bytes(type));
}

SIMD_INLINE vec widen(mcclDataType_t type, vec v) {
  switch (type) {
  case mcclFloat16: return float16_widen(v);
  case mcclBfloat16: return bfloat16_widen(v);
  case mcclFloat8e4m3: return small_float_decode(FLOAT_E4M3, vec_from_u8(v));
  case mcclFloat8e5m2: return small_float_decode(FLOAT_E5M2, vec_from_u8(v));
  default: return v;
  }
}

SIMD_INLINE vec narrow(mcclDataType_t type, vec v) {
  switch (type) {
  case mcclFloat16: return float16_narrow(v);
  case mcclBfloat16: return bfloat16_narrow(v);
  case mcclFloat8e4m3: return vec_to_u8(small_float_encode(FLOAT_E4M3, v, FLOAT_E4M3.largest));
  case mcclFloat8e5m2: return vec_to_u8(small_float_encode(FLOAT_E5M2, v, FLOAT_E5M2.largest));
  default: return v;
  }
}

/* Replaces every NaN with one pattern, because which NaN an instruction yields depends on the
 * processor and on the compiler's operand order. */
SIMD_INLINE vec canonical_nan(mcclDataType_t type, vec v) {
  if (!type_is_float(type)) return v;
  vec same = v;
  if (type != mcclFloat64)
    return vec_select((vec)((vec_f32)v != (vec_f32)same), vec_splat(F32_NAN), v);
  return vec_select((vec)((vec_f64)v != (vec_f64)same), (vec)((vec_u64){0} + (0x7ff8ULL << 48)), v);
}

SIMD_INLINE vec divide(mcclDataType_t type, vec v, int ranks) {
  return type == mcclFloat64 ? (vec)((vec_f64)v / (double)ranks) : (vec)((vec_f32)v / (float)ranks);
}

/* `Lanes` is the type in which values are compared, and `Arithmetic` the one in which they are
 * added and multiplied, which is unsigned for integers so that they wrap. Where neither value is
 * less, min and max OR their bits. That keeps a NaN, and turns +0 and -0 into -0, which max then
 * corrects. */
#define RETURN_COMBINED(Lanes, Arithmetic)                                                         \
  switch (op) {                                                                                    \
  case mcclProd: return (vec)((Arithmetic)a * (Arithmetic)b);                                      \
  case mcclMin:                                                                                    \
    if (!type_is_float(type)) return vec_select((vec)((Lanes)a < (Lanes)b), a, b);                 \
    return (a & ~(vec)((Lanes)b < (Lanes)a)) | (b & ~(vec)((Lanes)a < (Lanes)b));                  \
  case mcclMax:                                                                                    \
    if (!type_is_float(type)) return vec_select((vec)((Lanes)a < (Lanes)b), b, a);                 \
    return ((a & ~(vec)((Lanes)a < (Lanes)b)) | (b & ~(vec)((Lanes)b < (Lanes)a))) ^               \
           ((a ^ b) & (vec)((Lanes)a == (Lanes)b));                                                \
  default: return (vec)((Arithmetic)a + (Arithmetic)b);                                            \
  }

SIMD_INLINE vec combine(mcclDataType_t type, int op, vec a, vec b) {
  if (op == REDUCE_AND) return a & b;
  if (op == REDUCE_OR) return a | b;
  if (op == REDUCE_XOR) return a ^ b;
  switch (type) {
  case mcclInt8: RETURN_COMBINED(vec_i8, vec_u8)
  case mcclUint8: RETURN_COMBINED(vec_u8, vec_u8)
  case mcclInt16: RETURN_COMBINED(vec_i16, vec_u16)
  case mcclInt32: RETURN_COMBINED(vec_i32, vec)
  case mcclUint32: RETURN_COMBINED(vec, vec)
  case mcclInt64: RETURN_COMBINED(vec_i64, vec_u64)
  case mcclUint64: RETURN_COMBINED(vec_u64, vec_u64)
  case mcclFloat64: RETURN_COMBINED(vec_f64, vec_f64)
  default: RETURN_COMBINED(vec_f32, vec_f32)
  }
}

#endif
