#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "transport/os/clock.h"
#include "transport/reliable/grant.h"

enum { CREDITS = 416, RANKS = 8, CHARGE = 4 };

static void a_newcomer_gets_its_share_as_the_first_borrower_drains(void **state) {
  (void)state;
  struct grant_pool pool;
  grant_pool_init(&pool, CREDITS, RANKS);
  assert_true(pool.spare + (RANKS - 1) * grant_baseline(CREDITS, RANKS) < CREDITS);
  struct loan first = {0}, second = {0};
  loan_on_data(&first, &pool, CHARGE, true, 0);
  assert_int_equal(loan_offer(&first, &pool, 0), pool.spare);

  loan_on_data(&second, &pool, CHARGE, true, 0);
  assert_int_equal(loan_offer(&first, &pool, 0), pool.spare / 2);
  for (uint32_t read = 0; read < pool.spare / 2; read += CHARGE) {
    assert_int_equal(loan_offer(&second, &pool, 0), read);
    loan_on_data(&first, &pool, CHARGE, false, 0);
  }
  assert_int_equal(loan_offer(&second, &pool, 0), pool.spare / 2);
}

static void a_loan_lapses_at_the_sender_before_it_is_lent_again(void **state) {
  (void)state;
  struct grant_pool pool;
  grant_pool_init(&pool, CREDITS, RANKS);
  struct loan loan = {0};
  loan_on_data(&loan, &pool, CHARGE, true, 0);
  struct allowance allowance = {.baseline = 1};
  uint64_t end_ns = loan_deadline(&loan);
  for (uint64_t now_ns = 0; now_ns < end_ns; now_ns += 100 * NS_PER_US) {
    allowance.loan = loan_offer(&loan, &pool, now_ns);
    allowance.heard_ns = now_ns;
    assert_int_equal(allowance_limit(&allowance, now_ns), 1 + allowance.loan);
    assert_int_equal(allowance_limit(&allowance, end_ns), 1);
  }
  loan_on_deadline(&loan, &pool, end_ns);
  assert_int_equal(pool.lent, 0);
  assert_int_equal(pool.borrowers, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_newcomer_gets_its_share_as_the_first_borrower_drains),
      cmocka_unit_test(a_loan_lapses_at_the_sender_before_it_is_lent_again),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
