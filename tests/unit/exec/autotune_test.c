#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mccl/exec/autotune.h"

static void *buffer;
static uint64_t virtual_ns;
static uint64_t read_virtual_clock(void) { return virtual_ns; }

/* Returns how many of the calls took `counted`. Each waits for a late peer, longest on the
 * quickest way, and every 13th is interrupted. */
static int run_calls(struct autotune *autotune, size_t count, int calls, enum copy_mode quickest,
                     enum copy_mode counted) {
  struct call call = {.signature = {.collective = COLLECTIVE_ALL_REDUCE, .count = count},
                      .input.base = buffer,
                      .element_bytes = 4};
  int taken = 0;
  for (int i = 0; i < calls; i++) {
    enum copy_mode mode = autotune_begin(autotune, &call, read_virtual_clock);
    virtual_ns += mode == quickest ? 5000 : 1000;
    if (autotune->timed) autotune_note(autotune, false, virtual_ns);
    virtual_ns += (mode == quickest ? 600 : 900) + (i % 13 == 0 ? 1000000 : 0);
    if (autotune->timed) autotune_end(autotune, virtual_ns);
    taken += mode == counted;
  }
  return taken;
}

static void each_size_takes_the_fastest_mode_and_follows_a_change(void **state) {
  (void)state;
  struct autotune autotune;
  autotune_init(&autotune, COPY_AUTO, false);
  assert_int_equal(run_calls(&autotune, 1 << 14, 256, COPY_CACHED, COPY_CACHED), 252);
  assert_int_equal(run_calls(&autotune, 1 << 19, 256, COPY_ZERO, COPY_ZERO), 250);
  assert_int_equal(run_calls(&autotune, 1 << 14, 256, COPY_STREAMING, COPY_STREAMING), 250);
  autotune_free(&autotune);
}

static void a_size_that_is_used_often_is_tried_less_often(void **state) {
  (void)state;
  struct autotune autotune;
  autotune_init(&autotune, COPY_AUTO, false);
  assert_int_equal(run_calls(&autotune, 1 << 16, 1024, COPY_CACHED, COPY_ZERO), 8);
  assert_int_equal(run_calls(&autotune, 1 << 16, 1024, COPY_CACHED, COPY_ZERO), 2);
  autotune_free(&autotune);
}

static void long_calls_try_the_other_modes_once(void **state) {
  (void)state;
  struct autotune autotune;
  autotune_init(&autotune, COPY_AUTO, false);
  assert_int_equal(run_calls(&autotune, 1 << 22, 64, COPY_CACHED, COPY_CACHED), 62);
  assert_int_equal(run_calls(&autotune, (size_t)1 << 40, 64, COPY_STREAMING, COPY_STREAMING), 61);
  autotune_free(&autotune);
}

static void ranks_that_share_cores_copy_unless_told_otherwise(void **state) {
  (void)state;
  struct autotune autotune;
  autotune_init(&autotune, COPY_AUTO, true);
  assert_int_equal(run_calls(&autotune, 1 << 19, 100, COPY_ZERO, COPY_CACHED), 100);
  autotune_free(&autotune);
  autotune_init(&autotune, COPY_ZERO, true);
  assert_int_equal(run_calls(&autotune, 1 << 19, 100, COPY_CACHED, COPY_ZERO), 100);
  autotune_free(&autotune);
}

static void a_mapped_input_is_read_in_place_unless_another_mode_is_faster(void **state) {
  (void)state;
  struct autotune autotune;
  assert_int_equal(mcclMemAlloc(&buffer, 1 << 21), mcclSuccess);
  autotune_init(&autotune, COPY_AUTO, true);
  assert_int_equal(run_calls(&autotune, 1 << 19, 100, COPY_STREAMING, COPY_ZERO), 100);
  autotune_free(&autotune);
  autotune_init(&autotune, COPY_AUTO, false);
  assert_int_equal(run_calls(&autotune, 1 << 19, 256, COPY_ZERO_INPUT, COPY_ZERO_INPUT), 250);
  autotune_free(&autotune);
  assert_int_equal(mcclMemFree(buffer), mcclSuccess);
  buffer = NULL;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_size_takes_the_fastest_mode_and_follows_a_change),
      cmocka_unit_test(a_mapped_input_is_read_in_place_unless_another_mode_is_faster),
      cmocka_unit_test(a_size_that_is_used_often_is_tried_less_often),
      cmocka_unit_test(long_calls_try_the_other_modes_once),
      cmocka_unit_test(ranks_that_share_cores_copy_unless_told_otherwise)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
