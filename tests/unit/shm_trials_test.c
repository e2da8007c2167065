#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mccl/shm_trials.h"

static void *buffer;
static uint64_t virtual_ns;
static uint64_t read_virtual_clock(void) { return virtual_ns; }

/* Returns how many of the calls took `counted`. Each waits for a late peer, longest on the
 * quickest way, and every 13th is interrupted. */
static int run_calls(struct shm_trials *trials, size_t count, int calls, enum shm_way quickest,
                     enum shm_way counted) {
  struct call call = {.signature = {.collective = COLLECTIVE_ALL_REDUCE, .count = count},
                      .input.base = buffer,
                      .element_bytes = 4};
  int taken = 0;
  for (int i = 0; i < calls; i++) {
    enum shm_way way = shm_trials_begin(trials, &call, read_virtual_clock);
    virtual_ns += way == quickest ? 5000 : 1000;
    if (trials->timed) shm_trials_note(trials, false, virtual_ns);
    virtual_ns += (way == quickest ? 600 : 900) + (i % 13 == 0 ? 1000000 : 0);
    if (trials->timed) shm_trials_end(trials, virtual_ns);
    taken += way == counted;
  }
  return taken;
}

static void each_size_takes_the_fastest_way_and_follows_a_change(void **state) {
  (void)state;
  struct shm_trials trials;
  shm_trials_init(&trials, SHM_AUTO, false);
  assert_int_equal(run_calls(&trials, 1 << 14, 256, SHM_COPY, SHM_COPY), 252);
  assert_int_equal(run_calls(&trials, 1 << 19, 256, SHM_LEND, SHM_LEND), 250);
  assert_int_equal(run_calls(&trials, 1 << 14, 256, SHM_BYPASS, SHM_BYPASS), 250);
}

static void long_calls_try_the_other_ways_once(void **state) {
  (void)state;
  struct shm_trials trials;
  shm_trials_init(&trials, SHM_AUTO, false);
  assert_int_equal(run_calls(&trials, 1 << 22, 64, SHM_COPY, SHM_COPY), 62);
  assert_int_equal(run_calls(&trials, (size_t)1 << 40, 64, SHM_BYPASS, SHM_BYPASS), 61);
}

static void ranks_that_share_cores_copy_unless_told_otherwise(void **state) {
  (void)state;
  struct shm_trials trials;
  shm_trials_init(&trials, SHM_AUTO, true);
  assert_int_equal(run_calls(&trials, 1 << 19, 100, SHM_LEND, SHM_COPY), 100);
  shm_trials_init(&trials, SHM_LEND, true);
  assert_int_equal(run_calls(&trials, 1 << 19, 100, SHM_COPY, SHM_LEND), 100);
}

static void a_mapped_input_is_lent_unless_another_way_is_faster(void **state) {
  (void)state;
  struct shm_trials trials;
  assert_int_equal(mcclMemAlloc(&buffer, 1 << 21), mcclSuccess);
  shm_trials_init(&trials, SHM_AUTO, true);
  assert_int_equal(run_calls(&trials, 1 << 19, 100, SHM_BYPASS, SHM_LEND), 100);
  shm_trials_init(&trials, SHM_AUTO, false);
  assert_int_equal(run_calls(&trials, 1 << 19, 256, SHM_LEND_INPUT, SHM_LEND_INPUT), 250);
  assert_int_equal(mcclMemFree(buffer), mcclSuccess);
  buffer = NULL;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_size_takes_the_fastest_way_and_follows_a_change),
      cmocka_unit_test(a_mapped_input_is_lent_unless_another_way_is_faster),
      cmocka_unit_test(long_calls_try_the_other_ways_once),
      cmocka_unit_test(ranks_that_share_cores_copy_unless_told_otherwise)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
