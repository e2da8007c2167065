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
  assert_int_equal(run_calls(&trials, 1 << 20, 256, 900, 600), 256);
  assert_int_equal(run_calls(&trials, 1 << 14, 256, 900, 1800), 252);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_size_takes_the_faster_way_and_follows_a_change)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
