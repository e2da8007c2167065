#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "mccl/base/text.h"

/* A euro sign, a control sequence introducer, an overlong slash, a surrogate and a cut character.
 */
#define AWKWARD "\"\\\n\xe2\x82\xac\xc2\x9b\xc0\xaf\xed\xa0\x80\xf0\x9f"

static void only_printable_utf8_reaches_a_terminal(void **state) {
  (void)state;
  char text[] = AWKWARD;
  assert_string_equal(text_make_printable(text), "\"\\?\xe2\x82\xac?????????");
}

static void any_bytes_make_a_json_string(void **state) {
  (void)state;
  char json[JSON_BYTES(sizeof AWKWARD)];
  assert_string_equal(text_quote_json(json, AWKWARD),
                      "\"\\\"\\\\\\u000a\xe2\x82\xac\\u009b"
                      "\\ufffd\\ufffd\\ufffd\\ufffd\\ufffd\\ufffd\\ufffd\"");
}

static void appended_text_is_cut_where_it_does_not_fit(void **state) {
  (void)state;
  char text[8] = "";
  TEXT_APPEND(text, "rank %d", 3);
  assert_string_equal(text, "rank 3");
  TEXT_APPEND(text, "%s", "456");
  TEXT_APPEND(text, "%s", "7");
  assert_string_equal(text, "rank 34");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_printable_utf8_reaches_a_terminal),
      cmocka_unit_test(appended_text_is_cut_where_it_does_not_fit),
      cmocka_unit_test(any_bytes_make_a_json_string),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
