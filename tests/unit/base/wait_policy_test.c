#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mccl/base/wait_policy.h"
#include "transport/os/clock.h"

#define NOW (1000 * NS_PER_S)
#define SLICE (3 * NS_PER_MS)

static enum wait_action after(const struct wait_policy *policy, uint64_t now_ns, uint64_t idle_ns) {
  return wait_policy_choose(policy,
                            (struct wait_observation){.now_ns = now_ns, .idle_ns = idle_ns});
}

static void on_a_free_core_it_spins_then_yields_then_sleeps(void **state) {
  (void)state;
  struct wait_policy policy = {0};
  assert_true(wait_policy_starts_spinning(&policy));
  assert_int_equal(after(&policy, NOW, 0), WAIT_SPIN);
  assert_int_equal(after(&policy, NOW, 100 * NS_PER_US), WAIT_YIELD);
  assert_int_equal(after(&policy, NOW, 10 * NS_PER_MS), WAIT_SLEEP);
}

static void it_does_not_spin_while_the_core_is_shared(void **state) {
  (void)state;
  struct wait_policy policy = {0};
  assert_int_equal(
      wait_policy_choose(&policy, (struct wait_observation){.now_ns = NOW, .peer_on_core = true}),
      WAIT_YIELD);
  wait_policy_note_yield(&policy, 10 * NS_PER_US);
  assert_false(wait_policy_starts_spinning(&policy));
  assert_int_equal(after(&policy, NOW, 0), WAIT_YIELD);
  wait_policy_note_yield(&policy, 300);
  assert_int_equal(after(&policy, NOW, 0), WAIT_YIELD); /* One quick yield may be chance. */
  for (int i = 0; i < 10; i++) wait_policy_note_yield(&policy, 300);
  assert_int_equal(after(&policy, NOW, 0), WAIT_SPIN);
}

static void a_background_thread_always_sleeps(void **state) {
  (void)state;
  struct wait_policy policy = {0};
  assert_int_equal(
      wait_policy_choose(&policy, (struct wait_observation){.now_ns = NOW, .background = true}),
      WAIT_SLEEP);
}

/* Returns the time that a thread loses in yields during `span_ns`, if each costs it a time slice.
 */
static uint64_t wait_beside_a_busy_process(struct wait_policy *policy, uint64_t span_ns) {
  uint64_t lost_ns = 0;
  for (uint64_t now_ns = NOW; now_ns < NOW + span_ns; now_ns += 100 * NS_PER_US) {
    if (after(policy, now_ns, 100 * NS_PER_US) != WAIT_YIELD) continue;
    now_ns += SLICE;
    lost_ns += SLICE;
    wait_policy_note_lost_time(policy, now_ns, SLICE);
  }
  return lost_ns;
}

static void beside_a_busy_process_it_hardly_ever_yields(void **state) {
  (void)state;
  struct wait_policy policy = {0};
  assert_in_range(wait_beside_a_busy_process(&policy, 10 * NS_PER_S), SLICE, 10 * NS_PER_S / 100);
}

static void it_notices_that_the_load_has_gone(void **state) {
  (void)state;
  struct wait_policy policy = {0};
  wait_beside_a_busy_process(&policy, 60 * NS_PER_S);
  assert_int_equal(after(&policy, NOW + 62 * NS_PER_S, 100 * NS_PER_US), WAIT_YIELD);
}

static void one_lost_time_slice_is_soon_forgotten(void **state) {
  (void)state;
  struct wait_policy policy = {0};
  wait_policy_note_lost_time(&policy, NOW, SLICE);
  assert_int_equal(after(&policy, NOW, 100 * NS_PER_US), WAIT_SLEEP);
  assert_int_equal(after(&policy, NOW + 20 * NS_PER_MS, 100 * NS_PER_US), WAIT_YIELD);
}

static void on_a_busy_core_it_spins_only_while_that_pays(void **state) {
  (void)state;
  struct wait_policy policy = {0};
  wait_policy_note_lost_time(&policy, NOW, SLICE);
  int spins = 0;
  for (int wait = 0; wait < 10000; wait++) {
    bool spun = after(&policy, NOW, 0) == WAIT_SPIN;
    wait_policy_note_end(&policy, spun, true);
    spins += spun;
  }
  assert_in_range(spins, 1, 10000 / 50);
  for (int wait = 0; wait < 100; wait++) wait_policy_note_end(&policy, true, false);
  assert_int_equal(after(&policy, NOW, 0), WAIT_SPIN);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(on_a_free_core_it_spins_then_yields_then_sleeps),
      cmocka_unit_test(it_does_not_spin_while_the_core_is_shared),
      cmocka_unit_test(a_background_thread_always_sleeps),
      cmocka_unit_test(beside_a_busy_process_it_hardly_ever_yields),
      cmocka_unit_test(it_notices_that_the_load_has_gone),
      cmocka_unit_test(one_lost_time_slice_is_soon_forgotten),
      cmocka_unit_test(on_a_busy_core_it_spins_only_while_that_pays),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
