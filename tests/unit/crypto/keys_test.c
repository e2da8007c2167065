#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "crypto/keys.h"
#include "tests/unit/hex.h"

static void check_rfc_5869(const char *salt_hex, const char *info_hex, const char *secret_hex,
                           const char *output_hex) {
  struct bytes material = from_hex("0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b0b");
  struct bytes info = from_hex(info_hex), output = from_hex(output_hex);
  struct bytes short_salt = from_hex(salt_hex), expected = from_hex(secret_hex);
  struct secret salt, secret;
  memcpy(salt.bytes, short_salt.data, SECRET_BYTES); /* HMAC pads its key with zeros anyway */
  assert_true(keys_extract(&secret, short_salt.size ? &salt : NULL, material.data, material.size));
  assert_memory_equal(secret.bytes, expected.data, SECRET_BYTES);

  uint8_t out[sizeof output.data];
  assert_true(keys_expand_info(out, output.size, &secret, info.data, info.size));
  assert_memory_equal(out, output.data, output.size);
}

static void matches_rfc_5869_case_1(void **state) {
  (void)state;
  check_rfc_5869(
      "000102030405060708090a0b0c", "f0f1f2f3f4f5f6f7f8f9",
      "077709362c2e32df0ddc3f0dc47bba6390b6c73bb50f9c3122ec844ad7c2b3e5",
      "3cb25f25faacd57a90434f64d0362f2a2d2d0a90cf1a5a4c5db02d56ecc4c5bf34007208d5b887185865");
}

static void matches_rfc_5869_case_3_without_salt_or_info(void **state) {
  (void)state;
  check_rfc_5869(
      "", "", "19ef24a32c717b167f33a91d6f648bdf96596776afdb6377ac434c1c293ccb04",
      "8da4e775a563c18f715f802a063c5a31b8a11f5c5ee1879ec3454e5f3c738d2d9d201395faa4b61a96c8");
}

static void a_zero_separates_the_label_from_the_context(void **state) {
  (void)state;
  struct secret secret = {{1}}, labelled, whole, shifted;
  assert_true(keys_expand(&labelled, SECRET_BYTES, &secret, "ab", "c", 1));
  assert_true(keys_expand_info(&whole, SECRET_BYTES, &secret, "ab\0c", 4));
  assert_true(keys_expand(&shifted, SECRET_BYTES, &secret, "abc", NULL, 0));
  assert_true(keys_equal(&labelled, &whole, SECRET_BYTES));
  assert_false(keys_equal(&labelled, &shifted, SECRET_BYTES));
}

static void a_secret_may_be_mixed_in_place(void **state) {
  (void)state;
  struct secret secret = {{1}}, apart;
  assert_true(keys_extract(&apart, &secret, "more", 4));
  assert_true(keys_extract(&secret, &secret, "more", 4));
  assert_memory_equal(&secret, &apart, SECRET_BYTES);
}

static void random_secrets_differ_until_wiped(void **state) {
  (void)state;
  struct secret a, b;
  assert_true(keys_random(&a, sizeof a) && keys_random(&b, sizeof b));
  assert_false(keys_equal(&a, &b, sizeof a));
  keys_wipe(&a, sizeof a);
  keys_wipe(&b, sizeof b);
  assert_true(keys_equal(&a, &b, sizeof a));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(matches_rfc_5869_case_1),
      cmocka_unit_test(matches_rfc_5869_case_3_without_salt_or_info),
      cmocka_unit_test(a_zero_separates_the_label_from_the_context),
      cmocka_unit_test(a_secret_may_be_mixed_in_place),
      cmocka_unit_test(random_secrets_differ_until_wiped),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
