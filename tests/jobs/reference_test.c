/* The reference that the other tests trust, against values known from the formats' standards. */
#include <float.h>
#include <math.h>

#include "tests/support/draw.h"
#include "tests/support/job.h"
#include "tests/support/reference.h"

static void floats_have_their_published_encodings(void **state) {
  (void)state;
  static const struct {
    mcclDataType_t type;
    double value;
    uint64_t bits;
  } known[] = {
      {mcclFloat16, 1, 0x3c00},         {mcclFloat16, -65504, 0xfbff},
      {mcclFloat16, 0x1p-24, 0x0001},   {mcclFloat16, INFINITY, 0x7c00},
      {mcclBfloat16, 264, 0x4384},      {mcclFloat8e4m3, 448, 0x7e},
      {mcclFloat8e4m3, 0x1p-9, 0x01},   {mcclFloat8e5m2, 57344, 0x7b},
      {mcclFloat8e5m2, -0x1p-16, 0x81}, {mcclFloat64, DBL_MAX, 0x7fefffffffffffff},
  };
  for (size_t i = 0; i < LENGTH(known); i++) {
    const struct element_type *type = element_type_of(known[i].type);
    CHECK_EQUAL(element_from(type, known[i].value), known[i].bits);
    CHECK(element_value(type, known[i].bits) == known[i].value);
  }
}

static void rounding_to_float32_agrees_with_the_processor(void **state) {
  (void)state;
  const struct element_type *type = element_type_of(mcclFloat32);
  uint64_t seed = 1;
  for (int i = 0; i < 100000; i++) {
    double value = ldexp(draw_below(&seed, 1 << 26), draw_below(&seed, 300) - 180);
    float rounded = (float)value;
    CHECK_EQUAL(element_from(type, value), element_load(type, &rounded, 0));
    CHECK(element_value(type, element_from(type, value)) == rounded);
  }
}

static double reduce(mcclDataType_t id, mcclRedOp_t op, const int *hosts, const double values[4]) {
  struct reduction reduction = {.type = element_type_of(id), .op = op, .ranks = 4, .hosts = hosts};
  uint64_t elements[4];
  for (int rank = 0; rank < 4; rank++) elements[rank] = element_from(reduction.type, values[rank]);
  return element_value(reduction.type, reference_reduce(&reduction, elements));
}

static void hosts_decide_the_order_of_a_sum(void **state) {
  (void)state;
  const double values[] = {0x1p24, 1, 1, 1};
  CHECK(reduce(mcclFloat32, mcclSum, NULL, values) == 0x1p24);
  CHECK(reduce(mcclFloat32, mcclSum, (int[]){0, 0, 1, 1}, values) == 0x1p24 + 2);
  CHECK(reduce(mcclFloat32, mcclSum, (int[]){0, 1, 1, 1}, values) == 0x1p24 + 4);
}

static void integers_wrap_except_in_an_average(void **state) {
  (void)state;
  const double values[] = {-128, -128, -128, -127};
  CHECK(reduce(mcclInt8, mcclSum, NULL, values) == 1);
  CHECK(reduce(mcclInt8, mcclAvg, NULL, values) == -127);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(floats_have_their_published_encodings),
      cmocka_unit_test(rounding_to_float32_agrees_with_the_processor),
      cmocka_unit_test(hosts_decide_the_order_of_a_sum),
      cmocka_unit_test(integers_wrap_except_in_an_average),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
