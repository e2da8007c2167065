/* The secret that two members of a job share, and a third does not. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "crypto/key_exchange.h"

static void only_the_two_sides_get_the_secret(void **state) {
  (void)state;
  struct public_key keys[3];
  struct key_pair *pairs[3];
  for (int i = 0; i < 3; i++) assert_non_null(pairs[i] = key_pair_new(&keys[i]));
  const struct secret salt = {{1}}, other_salt = {{2}};
  struct secret first, second;
  assert_true(key_pair_derive(pairs[0], &keys[1], &salt, &first));
  assert_true(key_pair_derive(pairs[1], &keys[0], &salt, &second));
  assert_memory_equal(&first, &second, sizeof first);
  assert_true(key_pair_derive(pairs[2], &keys[0], &salt, &second));
  assert_memory_not_equal(&first, &second, sizeof first);
  assert_true(key_pair_derive(pairs[1], &keys[0], &other_salt, &second));
  assert_memory_not_equal(&first, &second, sizeof first);
  for (int i = 0; i < 3; i++) key_pair_free(pairs[i]);
}

static void a_point_off_the_curve_is_refused(void **state) {
  (void)state;
  struct public_key key;
  struct key_pair *pair = key_pair_new(&key);
  struct secret shared;
  key.bytes[sizeof key.bytes - 1] ^= 1;
  assert_false(key_pair_derive(pair, &key, NULL, &shared));
  assert_false(key_pair_derive(pair, &(struct public_key){{0}}, NULL, &shared));
  key_pair_free(pair);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_the_two_sides_get_the_secret),
      cmocka_unit_test(a_point_off_the_curve_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
