/* How long the watchdog holds back its questions to a rank that keeps it waiting. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mccl/comm/watchdog.h"
#include "transport/os/clock.h"

static uint64_t delay_ms(int ranks, int timeout_s, int host_timeout_s) {
  struct health health = {.timeout_ns = timeout_s * NS_PER_S,
                          .host_timeout_ns = host_timeout_s * NS_PER_S};
  return watchdog_question_delay_ns(ranks, &health) / NS_PER_MS;
}

static void a_job_of_up_to_128_ranks_asks_at_once(void **state) {
  (void)state;
  assert_int_equal(delay_ms(2, 600, 0), 0);
  assert_int_equal(delay_ms(128, 600, 0), 0);
}

static void a_larger_job_waits_longer_up_to_a_limit(void **state) {
  (void)state;
  assert_int_equal(delay_ms(129, 600, 0), 1000);
  assert_int_equal(delay_ms(512, 600, 0), 4000);
  assert_int_equal(delay_ms(1024, 600, 0), 8000);
  assert_int_equal(delay_ms(MCCL_MAX_RANKS, 600, 0), 8000);
}

static void a_question_comes_within_a_quarter_of_the_shorter_timeout(void **state) {
  (void)state;
  assert_int_equal(delay_ms(1024, 4, 0), 1000);
  assert_int_equal(delay_ms(1024, 4, 600), 1000);
  assert_int_equal(delay_ms(1024, 600, 2), 500);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_job_of_up_to_128_ranks_asks_at_once),
      cmocka_unit_test(a_larger_job_waits_longer_up_to_a_limit),
      cmocka_unit_test(a_question_comes_within_a_quarter_of_the_shorter_timeout),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
