#include "tests/support/reference.h"

#include <math.h>
#include <string.h>

#include "tests/support/check.h"

const struct element_type element_types[ELEMENT_TYPES] = {
    {"int8", mcclInt8, 1, 0, true},
    {"uint8", mcclUint8, 1, 0, false},
    {"int16", mcclInt16, 2, 0, true},
    {"int32", mcclInt32, 4, 0, true},
    {"uint32", mcclUint32, 4, 0, false},
    {"int64", mcclInt64, 8, 0, true},
    {"uint64", mcclUint64, 8, 0, false},
    {"float8e4m3", mcclFloat8e4m3, 1, 4, true},
    {"float8e5m2", mcclFloat8e5m2, 1, 5, true},
    {"float16", mcclFloat16, 2, 5, true},
    {"bfloat16", mcclBfloat16, 2, 8, true},
    {"float32", mcclFloat32, 4, 8, true},
    {"float64", mcclFloat64, 8, 11, true},
};

const mcclRedOp_t operators[OPERATORS] = {mcclSum, mcclProd,   mcclMax,   mcclMin,
                                          mcclAvg, mcclBitAnd, mcclBitOr, mcclBitXor};

const struct element_type *element_type_of(mcclDataType_t id) {
  for (int i = 0; i < ELEMENT_TYPES; i++)
    if (element_types[i].id == id) return &element_types[i];
  FAIL("no type %d", id);
}

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element's low bytes come first");

uint64_t element_load(const struct element_type *type, const void *array, size_t index) {
  uint64_t element = 0;
  memcpy(&element, (const char *)array + index * (size_t)type->bytes, (size_t)type->bytes);
  return element;
}

void element_store(const struct element_type *type, void *array, size_t index, uint64_t element) {
  memcpy((char *)array + index * (size_t)type->bytes, &element, (size_t)type->bytes);
}

/* ---- Formats ---- */

static uint64_t sign_bit(const struct element_type *type) {
  return UINT64_C(1) << (8 * type->bytes - 1);
}

static int fraction_bits(const struct element_type *type) {
  return 8 * type->bytes - 1 - type->exponent_bits;
}

static int least_exponent(const struct element_type *type) {
  return 2 - (1 << (type->exponent_bits - 1));
}

/* The magnitude after the largest finite one: infinity, or in E4M3, which has none, NaN. */
static uint64_t past_largest(const struct element_type *type) {
  if (type->id == mcclFloat8e4m3) return sign_bit(type) - 1;
  return sign_bit(type) - (UINT64_C(1) << fraction_bits(type));
}

static double float_value(const struct element_type *type, uint64_t element) {
  uint64_t magnitude = element & (sign_bit(type) - 1);
  double sign = element & sign_bit(type) ? -1 : 1;
  if (magnitude == past_largest(type) && type->id != mcclFloat8e4m3) return sign * INFINITY;
  if (magnitude >= past_largest(type)) return NAN;
  uint64_t binade = magnitude >> fraction_bits(type);
  if (binade) binade--; /* subnormals have the spacing of the first normal binade */
  uint64_t steps = magnitude - (binade << fraction_bits(type));
  return sign * ldexp((double)steps, (int)binade + least_exponent(type) - fraction_bits(type));
}

static uint64_t float_from(const struct element_type *type, double value) {
  if (isnan(value)) return sign_bit(type) - 1;
  uint64_t magnitude = past_largest(type);
  if (isfinite(value)) {
    int exponent = ilogb(value) < least_exponent(type) ? least_exponent(type) : ilogb(value);
    uint64_t steps = (uint64_t)rint(ldexp(fabs(value), fraction_bits(type) - exponent));
    magnitude = ((uint64_t)(exponent - least_exponent(type)) << fraction_bits(type)) + steps;
  }
  if (magnitude >= past_largest(type)) magnitude = past_largest(type) - (type->bytes == 1);
  return magnitude | (signbit(value) ? sign_bit(type) : 0);
}

static __int128 integer_value(const struct element_type *type, uint64_t element) {
  bool negative = type->is_signed && (element & sign_bit(type));
  return negative ? element - 2 * (__int128)sign_bit(type) : element;
}

static uint64_t integer_from(const struct element_type *type, __int128 value) {
  return (uint64_t)value & (2 * sign_bit(type) - 1);
}

uint64_t element_from(const struct element_type *type, double value) {
  return type->exponent_bits ? float_from(type, value) : integer_from(type, (__int128)value);
}

double element_value(const struct element_type *type, uint64_t element) {
  return type->exponent_bits ? float_value(type, element) : (double)integer_value(type, element);
}

bool elements_match(const struct element_type *type, uint64_t a, uint64_t b) {
  return a == b || (isnan(element_value(type, a)) && isnan(element_value(type, b)));
}

/* ---- Folding ---- */

static __int128 combine_integers(mcclRedOp_t op, __int128 a, __int128 b) {
  switch (op) {
  case mcclProd: return (uint64_t)a * (uint64_t)b; // NOLINT(bugprone-misplaced-widening-cast)
  case mcclMax: return a > b ? a : b;
  case mcclMin: return a < b ? a : b;
  case mcclBitAnd: return a & b;
  case mcclBitOr: return a | b;
  case mcclBitXor: return a ^ b;
  default: return a + b;
  }
}

static uint64_t reduce_integers(const struct reduction *reduction, const uint64_t *elements) {
  __int128 total = 0;
  for (int rank = 0; rank < reduction->ranks; rank++) {
    __int128 value = integer_value(reduction->type, elements[rank]);
    if (reduction->scalars) value = combine_integers(mcclProd, value, reduction->scalars[rank]);
    total = rank ? combine_integers(reduction->op, total, value) : value;
  }
  if (reduction->op == mcclAvg) total /= reduction->ranks;
  return integer_from(reduction->type, total);
}

/* A double has over twice a float's precision, so one operation in double, rounded to float, is
 * that operation in float. */
static double to_accumulator(const struct reduction *reduction, double value) {
  return reduction->type->id == mcclFloat64 ? value : (float)value;
}

static double combine_floats(const struct reduction *reduction, double a, double b) {
  if (isnan(a) || isnan(b)) return NAN;
  switch (reduction->op) {
  case mcclProd: return to_accumulator(reduction, a * b);
  case mcclMax: return a > b ? a : b;
  case mcclMin: return a < b ? a : b;
  default: return to_accumulator(reduction, a + b);
  }
}

static bool share_host(const struct reduction *reduction, int a, int b) {
  return !reduction->hosts || reduction->hosts[a] == reduction->hosts[b];
}

static bool is_first_of_host(const struct reduction *reduction, int rank) {
  for (int lower = 0; lower < rank; lower++)
    if (share_host(reduction, lower, rank)) return false;
  return true;
}

static double reduce_host(const struct reduction *reduction, const uint64_t *elements, int first) {
  double total = 0;
  for (int rank = first; rank < reduction->ranks; rank++) {
    if (!share_host(reduction, first, rank)) continue;
    double value = float_value(reduction->type, elements[rank]);
    if (reduction->scalars) value *= float_value(reduction->type, reduction->scalars[rank]);
    value = to_accumulator(reduction, value);
    total = rank == first ? value : combine_floats(reduction, total, value);
  }
  return total;
}

uint64_t reference_reduce(const struct reduction *reduction, const uint64_t *elements) {
  if (!reduction->type->exponent_bits) return reduce_integers(reduction, elements);
  double total = reduce_host(reduction, elements, 0);
  for (int rank = 1; rank < reduction->ranks; rank++)
    if (is_first_of_host(reduction, rank))
      total = combine_floats(reduction, total, reduce_host(reduction, elements, rank));
  if (reduction->op == mcclAvg) total = to_accumulator(reduction, total / reduction->ranks);
  return float_from(reduction->type, total);
}
