#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mccl/loan_trials.h"

static uint64_t virtual_ns;
static uint64_t read_virtual_clock(void) { return virtual_ns; }

/* Returns how many of the calls lent. Every fifth meets a late peer. */
static int run_calls(struct loan_trials *trials, size_t count, int calls, uint64_t lending_ns,
                     uint64_t copying_ns) {
  struct call call = {.signature = {.collective = COLLECTIVE_ALL_REDUCE, .count = count},
                      .element_bytes = 4};
  int lent = 0;
  for (int i = 0; i < calls; i++) {
    bool lends = loan_trials_begin(trials, &call, read_virtual_clock);
    virtual_ns += (lends ? lending_ns : copying_ns) + (i % 5 == 0 ? 1000000 : 0);
    if (trials->timed) loan_trials_end(trials, virtual_ns);
    lent += lends;
  }
  return lent;
}

static void each_size_takes_the_faster_way_and_follows_a_change(void **state) {
  (void)state;
  static struct loan_trials trials;
  assert_int_equal(run_calls(&trials, 1 << 14, 256, 900, 600), 4);
  assert_int_equal(run_calls(&trials, 1 << 19, 256, 600, 900), 252);
  assert_int_equal(run_calls(&trials, 1 << 14, 256, 900, 1800), 252);
}

static void long_calls_lend_only_for_a_clear_gain(void **state) {
  (void)state;
  static struct loan_trials trials;
  assert_int_equal(run_calls(&trials, 1 << 22, 64, 900, 600), 1);
  assert_int_equal(run_calls(&trials, 1 << 22, 64, 870, 900), 1);
  assert_int_equal(run_calls(&trials, (size_t)1 << 40, 64, 600, 900), 61);
}

static void ranks_that_share_cores_copy_unless_told_otherwise(void **state) {
  (void)state;
  static struct loan_trials trials;
  loan_trials_init(&trials, SINGLE_COPY_AUTO, true);
  assert_int_equal(run_calls(&trials, 1 << 19, 256, 600, 900), 0);
  loan_trials_init(&trials, SINGLE_COPY_ON, true);
  assert_int_equal(run_calls(&trials, 1 << 19, 256, 900, 600), 256);
  loan_trials_init(&trials, SINGLE_COPY_OFF, false);
  assert_int_equal(run_calls(&trials, 1 << 19, 256, 600, 900), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_size_takes_the_faster_way_and_follows_a_change),
      cmocka_unit_test(long_calls_lend_only_for_a_clear_gain),
      cmocka_unit_test(ranks_that_share_cores_copy_unless_told_otherwise)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
