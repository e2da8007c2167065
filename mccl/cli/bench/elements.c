#include "mccl/cli/bench/elements.h"

#include <math.h>

const struct element_type element_types[] = {
    {"int8", "char", mcclInt8, 1, true, 0},
    {"uint8", NULL, mcclUint8, 1, false, 0},
    {"int16", NULL, mcclInt16, 2, true, 0},
    {"int32", "int", mcclInt32, 4, true, 0},
    {"uint32", NULL, mcclUint32, 4, false, 0},
    {"int64", NULL, mcclInt64, 8, true, 0},
    {"uint64", NULL, mcclUint64, 8, false, 0},
    {"half", "float16", mcclFloat16, 2, true, 10},
    {"float", "float32", mcclFloat32, 4, true, 23},
    {"double", "float64", mcclFloat64, 8, true, 52},
    {"bfloat16", "bf16", mcclBfloat16, 2, true, 7},
    {"f8e4m3", "float8e4m3", mcclFloat8e4m3, 1, true, 3},
    {"f8e5m2", "float8e5m2", mcclFloat8e5m2, 1, true, 2},
    {0},
};

const struct reduction reductions[] = {
    {"sum", mcclSum, false, false},   {"prod", mcclProd, false, false},
    {"max", mcclMax, false, false},   {"min", mcclMin, false, false},
    {"avg", mcclAvg, false, false},   {"mulsum", mcclSum, false, true},
    {"and", mcclBitAnd, true, false}, {"or", mcclBitOr, true, false},
    {"xor", mcclBitXor, true, false}, {0},
};

static uint64_t sign_bit(const struct element_type *type) {
  return UINT64_C(1) << (type->bytes * CHAR_BIT - 1);
}

/* The exponent of the smallest normal number, which subnormal numbers share. */
static int min_exponent(const struct element_type *type) {
  int exponent_bits = type->bytes * CHAR_BIT - 1 - type->fraction_bits;
  return 2 - (1 << (exponent_bits - 1));
}

uint64_t element_encode(const struct element_type *type, double value) {
  if (!type->fraction_bits) return (uint64_t)(int64_t)value;
  int min = min_exponent(type);
  int exponent = value == 0 || ilogb(value) < min ? min : ilogb(value);
  /* The significand's leading 1, or a carry from rounding it, adds to the exponent field. */
  uint64_t significand = (uint64_t)rint(ldexp(fabs(value), type->fraction_bits - exponent));
  uint64_t magnitude = ((uint64_t)(exponent - min) << type->fraction_bits) + significand;
  return signbit(value) ? magnitude | sign_bit(type) : magnitude;
}

double element_decode(const struct element_type *type, uint64_t bits) {
  uint64_t magnitude = bits & (sign_bit(type) - 1);
  uint64_t field = magnitude >> type->fraction_bits;
  uint64_t above_min = field ? field - 1 : 0;
  double value = ldexp((double)(magnitude - (above_min << type->fraction_bits)),
                       min_exponent(type) + (int)above_min - type->fraction_bits);
  return bits & sign_bit(type) ? -value : value;
}

void element_store(const struct element_type *type, void *buffer, size_t index, uint64_t bits) {
  switch (type->bytes) {
  case 1: ((uint8_t *)buffer)[index] = (uint8_t)bits; break;
  case 2: ((uint16_t *)buffer)[index] = (uint16_t)bits; break;
  case 4: ((uint32_t *)buffer)[index] = (uint32_t)bits; break;
  default: ((uint64_t *)buffer)[index] = bits;
  }
}

uint64_t element_load(const struct element_type *type, const void *buffer, size_t index) {
  switch (type->bytes) {
  case 1: return ((const uint8_t *)buffer)[index];
  case 2: return ((const uint16_t *)buffer)[index];
  case 4: return ((const uint32_t *)buffer)[index];
  default: return ((const uint64_t *)buffer)[index];
  }
}
