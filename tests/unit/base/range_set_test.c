#include "mccl/base/range_set.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static void it_agrees_with_an_array_and_merges_what_touches(void **state) {
  (void)state;
  enum { NUMBERS = 200 };
  for (unsigned round = 0; round < 50; round++) {
    unsigned seed = round;
    uint32_t base = round % 2 ? UINT32_MAX - (NUMBERS - 1) : 0;
    struct range_set set = {0};
    bool expected[NUMBERS] = {false};
    for (int step = 0; step < 100; step++) {
      uint32_t first = (uint32_t)rand_r(&seed) % NUMBERS;
      uint32_t last = first + (uint32_t)rand_r(&seed) % 8;
      if (last >= NUMBERS) last = NUMBERS - 1;
      struct number_range range = {base + first, base + last};
      bool covered = true;
      for (uint32_t i = first; i <= last; i++) covered &= expected[i];
      assert_int_equal(range_set_covers(&set, range), covered);
      assert_true(range_set_add(&set, range));
      for (uint32_t i = first; i <= last; i++) expected[i] = true;
      size_t runs = 0;
      for (uint32_t i = 0; i < NUMBERS; i++) {
        assert_int_equal(range_set_has(&set, base + i), expected[i]);
        runs += expected[i] && (i == 0 || !expected[i - 1]);
      }
      assert_int_equal(set.count, runs);
    }
    range_set_free(&set);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(it_agrees_with_an_array_and_merges_what_touches)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
