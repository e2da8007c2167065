/* The MX codecs on every path that this CPU can run, against the formats' definitions. */
#include "mccl/base/error.h"
#include "mccl/kernels/mx.h"
#include "mccl/kernels/types.h"
#include "tests/unit/kernels/numbers.h"

#include <fenv.h>
#include <float.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { MOST = 1200 };

static const struct definition {
  struct float_layout element;
  int top_exponent;
} definitions[MX_FORMAT_END] = {
    [mcclMx9] = {{.bits = 8}, 0},
    [mcclMx6] = {{.bits = 5}, 0},
    [mcclMx4] = {{.bits = 3}, 0},
    [mcclMxFp8e4m3] = {{8, 3, 7, 0x7e, 0, 0x7f, true}, 8},
    [mcclMxFp8e5m2] = {{8, 2, 15, 0x7b, 0x7c, 0x7e, true}, 15},
    [mcclMxFp6e3m2] = {{6, 2, 3, 0x1f, 0, 0, true}, 4},
    [mcclMxFp6e2m3] = {{6, 3, 1, 0x1f, 0, 0, true}, 2},
    [mcclMxFp4] = {{4, 1, 1, 0x7, 0, 0, true}, 2},
    [mcclMxInt8] = {{.bits = 8}, 0},
};

/* ---- The reference, in doubles, where every step is exact ---- */

static double largest_magnitude(const double *values, size_t count) {
  double largest = 0;
  for (size_t i = 0; i < count; i++)
    largest = fmax(largest, isnan(values[i]) ? INFINITY : fabs(values[i]));
  return largest;
}

/* Returns the code of `*value`, which is in units of the scale, and replaces it by what that means.
 */
static uint32_t reference_element(mcclMxFormat_t format, bool fine, double *value) {
  struct float_layout element = definitions[format].element;
  if (format == mcclMxInt8) {
    int steps = (int)fmin(nearbyint(*value * 64), 127);
    *value = steps / 64.0;
    return (uint8_t)steps;
  }
  if (format > mcclMx4) {
    uint32_t code = layout_encode(element, *value);
    *value = layout_decode(element, code);
    return code;
  }
  int m = element.bits - 1;
  double step = ldexp(1, -(int)fine - m + 1);
  double steps = fmin(nearbyint(fabs(*value) / step), (1 << m) - 1);
  *value = copysign(steps * step, *value);
  return (uint32_t)steps | (signbit(*value) ? 1U << m : 0);
}

/* `block` starts as zeros. */
static void reference_block(mcclMxFormat_t format, const double *values, uint8_t *block,
                            double *decoded) {
  size_t count = mx_format_find(format)->block_elements;
  size_t bits = definitions[format].element.bits;
  bool paired = format <= mcclMx4;
  double largest = largest_magnitude(values, count);
  if (isinf(largest)) {
    block[0] = 0xff;
    for (size_t i = 0; i < count; i++) decoded[i] = NAN;
    return;
  }
  int exponent = (int)fmax(logb(largest) - definitions[format].top_exponent, -127);
  block[0] = (uint8_t)(exponent + 127);
  for (size_t i = 0; i < count; i++) {
    bool fine = paired && logb(values[i]) < exponent && logb(values[i ^ 1]) < exponent;
    if (fine) block[1] |= 1U << (i / 2);
    double value = ldexp(values[i], -exponent);
    uint32_t code = reference_element(format, fine, &value);
    decoded[i] = ldexp(value, exponent);
    for (size_t bit = 0, at = (paired ? 16 : 8) + i * bits; bit < bits; bit++, at++)
      block[at / 8] |= (code >> bit & 1) << (at % 8);
  }
}

/* ---- Random vectors ---- */

static struct float_layout layout_of(mcclDataType_t type) {
  return type == mcclFloat32 ? LAYOUT_FLOAT32 : LAYOUT_BFLOAT16;
}

/* Few significant bits make ties, and all ones make saturation. */
static double draw(int exponent) {
  double sign = random_below(2) ? 1 : -1;
  switch (random_below(6)) {
  case 0: return sign * ldexp((double)random_below(512), exponent - 8);
  case 1: return sign * ldexp((double)random_below(32), exponent - 4 - (int)random_below(34));
  case 2:
    return sign * ldexp(2 - ldexp(1, -(int)random_below(24)), exponent - (int)random_below(3));
  case 3: return random_below(400) ? sign * 0 : random_below(2) ? NAN : sign * INFINITY;
  default: return ldexp(random_normal(), exponent - 2);
  }
}

static void draw_vector(mcclDataType_t type, size_t count, double *exact, char *values) {
  static const int extremes[] = {-200, -149, -135, -128, -127, -126, -120, -112, 126, 127};
  int exponent = 0;
  for (size_t i = 0; i < count; i++) {
    if (i % 32 == 0)
      exponent = random_below(3) ? (int)random_below(250) - 125 : extremes[random_below(10)];
    uint32_t code = layout_encode(layout_of(type), draw(exponent));
    exact[i] = layout_decode(layout_of(type), code);
    memcpy(values + i * type_bytes(type), &code, type_bytes(type));
  }
}

static void check_bound(const struct mx_format *format, const double *exact,
                        const double *decoded) {
  double largest = fmax(largest_magnitude(exact, format->block_elements), 0x1p-112);
  for (size_t i = 0; i < format->block_elements && isfinite(largest); i++)
    assert_true(fabs(decoded[i] - exact[i]) <= format->error_bound * largest);
}

/* Buffers end with their data, so that a sanitizer sees any access beyond. */
static void check_vector(mcclMxFormat_t format, mcclDataType_t type, size_t count) {
  const struct mx_format *facts = mx_format_find(format);
  size_t bytes = count * type_bytes(type), encoded_bytes = mx_encoded_bytes(format, count);
  double exact[MOST + 32] = {0}, decoded[MOST + 32] = {0};
  uint8_t want_encoded[2 * MOST] = {0}, want_values[4 * MOST];
  char *values = malloc(bytes + 1), *encoded = malloc(encoded_bytes + 1), *back = malloc(bytes + 1);
  draw_vector(type, count, exact, values + 1);
  for (size_t at = 0; at < count; at += facts->block_elements) {
    reference_block(format, exact + at, want_encoded + mx_encoded_bytes(format, at), decoded + at);
    check_bound(facts, exact + at, decoded + at);
  }
  for (size_t i = 0; i < count; i++) {
    uint32_t code = layout_encode(layout_of(type), decoded[i]);
    memcpy(want_values + i * type_bytes(type), &code, type_bytes(type));
  }
  for (enum cpu_level level = 0; level <= cpu_level(); level++) {
    memset(encoded, 0x5a, encoded_bytes + 1);
    memset(back, 0x5a, bytes + 1);
    fesetround(count % 2 ? FE_DOWNWARD : FE_TONEAREST);
    mx_encode_at(level, format, type, encoded + 1, values + 1, count);
    mx_decode_at(level, format, type, back + 1, encoded + 1, count);
    fesetround(FE_TONEAREST);
    if (memcmp(encoded + 1, want_encoded, encoded_bytes) != 0 ||
        memcmp(back + 1, want_values, bytes) != 0)
      fail_msg("%s: %zu %s in %s", cpu_level_name(level), count, type_name(type), facts->name);
  }
  free(values);
  free(encoded);
  free(back);
}

static void every_format_matches_its_definition_and_keeps_its_bound(void **state) {
  (void)state;
  for (mcclMxFormat_t format = mcclMx9; mx_format_find(format); format++) {
    for (size_t round = 0; round < 200; round++) {
      size_t count = round <= 100 ? round : random_below(MOST);
      check_vector(format, mcclFloat32, count);
      check_vector(format, mcclBfloat16, count);
    }
  }
}

/* ---- The public functions ---- */

static void the_layout_of_mx6_is_fixed(void **state) {
  (void)state;
  const float values[] = {3, -1, 0.25F, 1.875F, 0.3F};
  const uint8_t want[12] = {128, 0xfe, 0x8c, 0x8a, 0x27};
  uint8_t encoded[12];
  float back[5];
  assert_int_equal(mcclMxQuantize(values, encoded, 5, mcclFloat32, mcclMx6), mcclSuccess);
  assert_memory_equal(encoded, want, sizeof want);
  assert_int_equal(mcclMxDequantize(encoded, back, 5, mcclFloat32, mcclMx6), mcclSuccess);
  assert_memory_equal(back, ((float[]){3, -1, 0.25F, 1.875F, 0.25F}), sizeof back);
}

static void names_and_sizes_describe_each_format(void **state) {
  (void)state;
  for (mcclMxFormat_t format = mcclMx9; format <= mcclMxInt8; format++) {
    mcclMxInfo_t info = MCCL_MX_INFO_INITIALIZER;
    mcclMxFormat_t named = 0;
    size_t bytes = 0;
    assert_int_equal(mcclMxGetInfo(format, &info), mcclSuccess);
    assert_int_equal(mcclMxFormatFromName(info.name, &named), mcclSuccess);
    assert_int_equal(named, format);
    assert_int_equal(mcclMxEncodedBytes(info.blockElements + 1, format, &bytes), mcclSuccess);
    assert_int_equal(bytes, 2 * info.blockBytes);
  }
}

static void assert_refused(mcclResult_t result, const char *words) {
  assert_int_equal(result, mcclInvalidArgument);
  if (!strstr(error_message(), words)) fail_msg("no \"%s\" in: %s", words, error_message());
}

static void bad_arguments_are_refused(void **state) {
  (void)state;
  float values[64] = {0};
  char encoded[128];
  mcclMxFormat_t format = 0;
  size_t bytes = 0;
  assert_refused(mcclMxQuantize(values, encoded, 64, mcclInt32, mcclMx9), "float32 or bfloat16");
  assert_refused(mcclMxQuantize(values, encoded, 64, mcclFloat32, 0), "not an MX format");
  assert_refused(mcclMxQuantize(values, values + 63, 64, mcclFloat32, mcclMx9), "overlap");
  assert_refused(mcclMxDequantize(NULL, values, 1, mcclFloat32, mcclMx9), "encoded is NULL");
  assert_refused(mcclMxEncodedBytes(SIZE_MAX, mcclMx9, &bytes), "overflows");
  assert_refused(mcclMxFormatFromName("mx8", &format), "mx9, mx6");
  assert_refused(mcclMxGetInfo(mcclMx9, &(mcclMxInfo_t){0}), "MCCL_MX_INFO_INITIALIZER");
  assert_int_equal(mcclMxQuantize(NULL, NULL, 0, mcclFloat32, mcclMx9), mcclSuccess);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_format_matches_its_definition_and_keeps_its_bound),
      cmocka_unit_test(the_layout_of_mx6_is_fixed),
      cmocka_unit_test(names_and_sizes_describe_each_format),
      cmocka_unit_test(bad_arguments_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
