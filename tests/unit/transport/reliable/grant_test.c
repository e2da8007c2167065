#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "transport/os/clock.h"
#include "transport/reliable/grant.h"

enum { CREDITS = 416, RANKS = 8, CHARGE = 4 };

static void a_new_sender_gets_its_share_as_the_first_drains(void **state) {
  (void)state;
  struct grant_pool pool;
  grant_pool_init(&pool, CREDITS, RANKS);
  assert_true(pool.spare + (RANKS - 1) * grant_baseline(CREDITS, RANKS) < CREDITS);
  struct credit_grant first = {0}, second = {0};
  for (uint32_t read = 0; read < pool.spare / 2; read += CHARGE)
    credit_grant_on_data(&first, &pool, CHARGE, true, 0);
  assert_int_equal(credit_grant_offer(&first, &pool, 0), pool.spare);

  credit_grant_on_data(&second, &pool, CHARGE, true, 0);
  assert_int_equal(credit_grant_offer(&first, &pool, 0), pool.spare / 2);
  for (uint32_t read = 0; read < pool.spare / 2; read += CHARGE) {
    assert_int_equal(credit_grant_offer(&second, &pool, 0), read);
    credit_grant_on_data(&first, &pool, CHARGE, false, 0);
    second.used += CHARGE;
  }
  assert_int_equal(credit_grant_offer(&second, &pool, 0), pool.spare / 2);
}

static void senders_of_a_few_packets_leave_credit_for_later_ones(void **state) {
  (void)state;
  struct grant_pool pool;
  grant_pool_init(&pool, 20 * CREDITS, 1024);
  struct credit_grant grants[16] = {{0}};
  for (size_t i = 0; i < sizeof grants / sizeof *grants; i++) {
    credit_grant_on_data(&grants[i], &pool, CHARGE, true, 0);
    assert_in_range(credit_grant_offer(&grants[i], &pool, 0), 16 * CHARGE, pool.spare / 16);
  }
}

static void a_grant_expires_at_the_sender_before_it_is_reassigned(void **state) {
  (void)state;
  struct grant_pool pool;
  grant_pool_init(&pool, CREDITS, RANKS);
  struct credit_grant grant = {0};
  credit_grant_on_data(&grant, &pool, CHARGE, true, 0);
  struct send_credit credit = {.baseline = 1};
  uint64_t end_ns = credit_grant_deadline(&grant);
  for (uint64_t now_ns = 0; now_ns < end_ns; now_ns += 100 * NS_PER_US) {
    credit.granted = credit_grant_offer(&grant, &pool, now_ns);
    credit.heard_ns = now_ns;
    assert_int_equal(send_credit_buffer(&credit, now_ns), 1 + credit.granted);
    assert_int_equal(send_credit_buffer(&credit, end_ns), 1);
  }
  credit_grant_on_deadline(&grant, &pool, end_ns);
  assert_int_equal(pool.reserved, 0);
  assert_int_equal(pool.active_senders, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_new_sender_gets_its_share_as_the_first_drains),
      cmocka_unit_test(senders_of_a_few_packets_leave_credit_for_later_ones),
      cmocka_unit_test(a_grant_expires_at_the_sender_before_it_is_reassigned),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
