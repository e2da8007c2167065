#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "mccl/base/error.h"
#include "mccl/base/settings.h"
#include "transport/os/clock.h"

static struct settings parsed(const char *variable) {
  struct settings settings;
  struct error_text reason;
  if (!settings_parse(&settings, (char *[]){(char *)variable, NULL}, &reason))
    fail_msg("%s was refused: %s", variable, reason.text);
  return settings;
}

static struct settings parsed_as(const char *name, const char *value) {
  char variable[128];
  snprintf(variable, sizeof variable, "%s=%s", name, value);
  return parsed(variable);
}

static void assert_refused(const char *variable, const char *advice) {
  struct settings settings;
  struct error_text reason;
  if (settings_parse(&settings, (char *[]){(char *)variable, NULL}, &reason))
    fail_msg("%s was accepted", variable);
  if (!strstr(reason.text, advice)) fail_msg("%s: no \"%s\" in: %s", variable, advice, reason.text);
}

static void unset_and_empty_variables_have_defaults(void **state) {
  (void)state;
  struct settings settings = parsed("MCCL_TIMEOUT= ");
  assert_int_equal(settings.timeout_ns, 600 * NS_PER_S);
  assert_int_equal(settings.transport, TRANSPORT_AUTO);
  assert_int_equal(settings.ib_gid_index, -1);
  assert_int_equal(settings.tile_bytes, 0);
  assert_int_equal(settings.ports.high, 0);
  assert_int_equal(settings.debug, LOG_LEVEL_NONE);
  assert_string_equal(settings.key_file, "");
}

static void case_blanks_and_units_are_forgiven(void **state) {
  (void)state;
  assert_int_equal(parsed("MCCL_TRANSPORT=UDP").transport, TRANSPORT_UDP);
  assert_int_equal(parsed("MCCL_TRANSPORT= udp\r\n").transport, TRANSPORT_UDP);
  assert_int_equal(parsed("MCCL_ALGO=Ring").algorithm, ALGORITHM_RING);
  assert_int_equal(parsed("MCCL_CIPHER=IPsec-MB").cipher, AEAD_IPSEC_MB);
  assert_int_equal(parsed("MCCL_DEBUG=TRACE").debug, LOG_LEVEL_INFO);
  assert_int_equal(parsed("MCCL_TILE_BYTES=64k").tile_bytes, 65536);
  assert_int_equal(parsed("MCCL_TILE_BYTES=0.25 MiB").tile_bytes, 262144);
  assert_int_equal(parsed("MCCL_TILE_BYTES=4352").tile_bytes, 4352);
  assert_int_equal(parsed("MCCL_TIMEOUT=2.5").timeout_ns, 2500 * NS_PER_MS);
  assert_int_equal(parsed("MCCL_TIMEOUT=2min").timeout_ns, 120 * NS_PER_S);
  assert_int_equal(parsed("MCCL_IB_GID_INDEX=3").ib_gid_index, 3);
  assert_int_equal(parsed("MCCL_PORT_RANGE=47000 - 47009").ports.low, 47000);
  assert_int_equal(parsed("MCCL_PORT_RANGE=1-65535").ports.high, 65535);
  assert_string_equal(parsed("MCCL_SOCKET_IFNAME==eth0, eth1").socket_ifname, "=eth0,eth1");
  assert_string_equal(parsed("MCCL_KEY_FILE= /My Keys/a=b ").key_file, "/My Keys/a=b");
}

static void values_may_be_typed_as_for_other_programs(void **state) {
  (void)state;
  const char *half_hours[] = {"00:30:00",  "0-0:30:00",  "30 minutes",       "1800sec",
                              "0.25h 15m", "\"1800\"\r", "\u201c1800\u201d", "\ufeff1800\u00a0"};
  for (size_t i = 0; i < sizeof half_hours / sizeof *half_hours; i++)
    assert_int_equal(parsed_as("MCCL_TIMEOUT", half_hours[i]).timeout_ns, 1800 * NS_PER_S);
  assert_int_equal(parsed("MCCL_TIMEOUT=2-01:00:09").timeout_ns, (49 * 3600 + 9) * NS_PER_S);
  assert_int_equal(parsed("MCCL_TIMEOUT=Inf").timeout_ns, NS_PER_S * NS_PER_S);
  const char *ranges[] = {"47000:47099", "47000..47099", "47000\t47099", "47000\u201347099"};
  for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++) {
    struct port_range ports = parsed_as("MCCL_PORT_RANGE", ranges[i]).ports;
    assert_true(ports.low == 47000 && ports.high == 47099);
  }
  assert_int_equal(parsed("MCCL_DEBUG=1").debug, LOG_LEVEL_INFO);
  assert_int_equal(parsed("MCCL_DEBUG=WARNING").debug, LOG_LEVEL_WARN);
  assert_int_equal(parsed("MCCL_ALGO=Tree").algorithm, ALGORITHM_AUTO);
  assert_int_equal(parsed("MCCL_IB_TC=0x6a").verbs.traffic_class, 106);
  assert_int_equal(parsed("MCCL_IB_SL=010").verbs.service_level, 10);
  assert_string_equal(parsed("MCCL_IB_HCA='^ a :1 b; c,'").ib_hca, "^a:1,b,c");
  setenv("HOME", "/home/me", 1);
  assert_string_equal(parsed("MCCL_KEY_FILE=~/key").key_file, "/home/me/key");
  assert_string_equal(parsed("MCCL_TRACE=${HOME}/t.json").trace, "/home/me/t.json");
}

static void a_value_with_two_readings_is_refused(void **state) {
  (void)state;
  assert_refused("MCCL_TIMEOUT=30:00", "00:30:00");
  assert_refused("MCCL_TIMEOUT=1h30", "30min");
  assert_refused("MCCL_TIMEOUT=1 800", "seconds");
  assert_refused("MCCL_PORT_RANGE=47000,47099", "LOW-HIGH");
}

static void the_copy_mode_has_two_names(void **state) {
  (void)state;
  assert_int_equal(parsed("MCCL_SHM_WAY=lend").copy_mode, COPY_ZERO);
  assert_int_equal(parsed("MCCL_SHM_COPY_MODE=zero_copy").copy_mode, COPY_ZERO);
  struct settings settings;
  char *both[] = {"MCCL_SHM_COPY_MODE=streaming", "MCCL_SHM_WAY=lend", NULL};
  assert_true(settings_parse(&settings, both, &(struct error_text){""}));
  assert_int_equal(settings.copy_mode, COPY_STREAMING);
}

static void a_pasted_key_is_refused_and_never_shown(void **state) {
  (void)state;
#define HALF_KEY "00112233445566778899aabbccddeeff"
  char *pasted[] = {"MCCL_KEY_FILE=" HALF_KEY HALF_KEY, "MCCL_KEY_FILE='0x" HALF_KEY "\n'",
                    "MCCL_KEY_FILE=/no/folder/" HALF_KEY HALF_KEY, ("MCCL_CIPHER=" HALF_KEY)};
  for (size_t i = 0; i < sizeof pasted / sizeof *pasted; i++) {
    struct settings settings;
    struct error_text reason;
    assert_false(settings_parse(&settings, (char *[]){pasted[i], NULL}, &reason));
    assert_null(strstr(reason.text, "0011"));
  }
  assert_refused(pasted[0], "looks like a key");
  assert_non_null(strstr(parsed("MCCL_KEY_FILE=/run/" HALF_KEY "/key").key_file, HALF_KEY));
}

static void append_line(const char *sentence, void *lines) {
  struct error_text so_far = *(struct error_text *)lines;
  error_text_set(lines, "%s%s\n", so_far.text, sentence);
}

static void assert_report(const char *first, const char *second, const char *expected) {
  char *environment[] = {(char *)first, (char *)second, NULL};
  struct settings settings;
  struct error_text lines = {""};
  assert_true(settings_parse(&settings, environment, &lines));
  settings_report_unused(&settings, environment, append_line, &lines);
  assert_string_equal(lines.text, expected);
}

static void variables_without_effect_are_named(void **state) {
  (void)state;
  assert_report("MCCL_P2P_LEVEL=secret", NULL,
                "MCCL_P2P_LEVEL has no effect: it is not a setting\n");
  assert_report("MCCL_TIMEOUT_MS=5", NULL,
                "MCCL_TIMEOUT_MS has no effect: it is not a setting; did you mean MCCL_TIMEOUT?\n");
  /* Release 0.1 ignored this one, so it must not fail. */
  assert_report(
      "MCCL_IB_DISABLED=1", NULL,
      "MCCL_IB_DISABLED has no effect: it is not a setting; did you mean MCCL_IB_DISABLE?\n");
  assert_report("MCCL_ALGO=NVLS", NULL,
                "MCCL_ALGO has no effect: MCCL has no such choice, and chooses by itself\n");
  assert_report("MCCL_DEBUG_FILE=log", NULL, "MCCL_DEBUG_FILE has no effect: MCCL_DEBUG is none\n");
  assert_report("MCCL_SHM_DISABLE=1", "MCCL_TRANSPORT=shm",
                "MCCL_SHM_DISABLE has no effect: MCCL_TRANSPORT forces that transport\n");
  assert_report("NCCL_DEBUG=INFO", NULL, "NCCL_DEBUG has no effect: MCCL reads MCCL_DEBUG\n");
  assert_report("NCCL_DEBUG=INFO", "MCCL_DEBUG=0", "");
  assert_report("MCCL_SHM_DISABLE=1", "MCCL_RUN_DIR=/x", "");
}

static void a_bad_value_gets_the_nearest_valid_form(void **state) {
  (void)state;
  assert_refused("MCCL_TRANSPORT=upd", "MCCL_TRANSPORT=\"upd\" is not valid: did you mean udp?");
  assert_refused("MCCL_ALGO=butterfly", "use one of auto, ring, mesh");
  assert_refused("MCCL_TILE_BYTES=1MiB", "the nearest is 262144");
  assert_refused("MCCL_TILE_BYTES=5000", "the nearest is 5120");
  assert_refused("MCCL_TILE_BYTES=-4k", "the nearest is 4096");
  assert_refused("MCCL_TILE_BYTES=64q", "from 4k to 256k");
  assert_refused("MCCL_PORT_RANGE=47009-47000", "47000-47009");
  assert_refused("MCCL_PORT_RANGE=47000", "LOW-HIGH");
  assert_refused("MCCL_PORT_RANGE=0-9", "LOW-HIGH");
  assert_refused("MCCL_PORT_RANGE=1-65536", "LOW-HIGH");
  assert_refused("MCCL_IB_GID_INDEX=99999999999999999999", "0 to 255");
  assert_refused("MCCL_IB_SL=16", "0 to 15");
  assert_refused("MCCL_TIMEOUT=0", "seconds");
  assert_refused("MCCL_TIMEOUT=nan", "seconds");
  assert_refused("MCCL_TIMEOUT=1e30", "seconds");
  assert_refused("MCCL_TIMEOUT=1,5", "seconds");
}

static void long_text_is_refused_and_never_cut(void **state) {
  (void)state;
  static char variable[2 * PATH_MAX];
  snprintf(variable, sizeof variable, "MCCL_HOSTID=%0*d", SETTING_TEXT_BYTES - 1, 0);
  assert_int_equal(strlen(parsed(variable).hostid), SETTING_TEXT_BYTES - 1);
  snprintf(variable, sizeof variable, "MCCL_HOSTID=%0*d", SETTING_TEXT_BYTES, 0);
  assert_refused(variable, "at most 255");
  snprintf(variable, sizeof variable, "MCCL_KEY_FILE=%0*d", PATH_MAX, 0);
  assert_refused(variable, "too long");
}

static void only_a_near_miss_of_a_name_is_an_error(void **state) {
  (void)state;
  assert_refused("MCCL_TIMOUT=5", "MCCL_TIMOUT is not a setting: did you mean MCCL_TIMEOUT?");
  assert_refused("MCCL_KEYFILE=x", "MCCL_KEY_FILE");
  assert_refused("MCCL_AGLO=ring", "MCCL_ALGO");
  assert_refused("MCCL_SOKET_IF_NAME=lo", "MCCL_SOCKET_IFNAME");
  assert_refused("mccl_transport=udp", "MCCL_TRANSPORT");
  const char *others[] = {"MCCL_HOME=/x", "MCCL_LOG=1", "MCCL_HOSTS=a",    "mccl_DIR=/x",
                          "MCCL_=1",      "MCCL_DEBUG", "NCCL_DEBUG=INFO", "MCCL_TEST_FILE=x"};
  for (size_t i = 0; i < sizeof others / sizeof *others; i++)
    assert_int_equal(parsed(others[i]).debug, LOG_LEVEL_NONE);
}

static void reading_takes_the_environment_and_raises_errors(void **state) {
  (void)state;
  struct settings settings;
  setenv("MCCL_ALGO", "mesh", 1);
  assert_int_equal(settings_read(&settings), mcclSuccess);
  assert_string_equal(settings_algorithm_name(settings.algorithm), "mesh");
  setenv("MCCL_ALGO", "\033[2J", 1);
  assert_int_equal(settings_read(&settings), mcclInvalidArgument);
  assert_non_null(strstr(error_message(), "MCCL_ALGO=\"?[2J\""));
  unsetenv("MCCL_ALGO");
}

static void the_manual_lists_every_setting_with_its_default(void **state) {
  (void)state;
  FILE *manual = fopen(MCCL_SOURCE_DIR "/docs/reference.md", "r");
  assert_non_null(manual);
  struct settings defaults = parsed("");
  size_t rows = 0;
  for (char line[1024]; fgets(line, sizeof line, manual);) {
    if (strncmp(line, "| `MCCL_", strlen("| `MCCL_")) != 0) continue;
    const char *name = settings_variable(rows);
    if (!name) fail_msg("the manual has a row too many: %s", line);
    char value[64];
    char start[128];
    settings_format(&defaults, rows++, value, sizeof value);
    if (*value)
      snprintf(start, sizeof start, "| `%s` | `%s` |", name, value);
    else
      snprintf(start, sizeof start, "| `%s` | |", name);
    if (strncmp(line, start, strlen(start)) != 0) fail_msg("expected %s, found %s", start, line);
  }
  fclose(manual);
  if (settings_variable(rows)) fail_msg("the manual lacks %s", settings_variable(rows));
}

static void the_log_level_applies_beside_a_bad_setting(void **state) {
  (void)state;
  setenv("MCCL_TIMEOUT", "soon", 1);
  setenv("MCCL_DEBUG", "info", 1);
  settings_apply_debug();
  assert_true(log_is_on(LOG_LEVEL_INFO));
  unsetenv("MCCL_DEBUG");
  settings_apply_debug();
  assert_false(log_is_on(LOG_LEVEL_WARN));
  unsetenv("MCCL_TIMEOUT");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(unset_and_empty_variables_have_defaults),
      cmocka_unit_test(case_blanks_and_units_are_forgiven),
      cmocka_unit_test(values_may_be_typed_as_for_other_programs),
      cmocka_unit_test(a_value_with_two_readings_is_refused),
      cmocka_unit_test(the_copy_mode_has_two_names),
      cmocka_unit_test(a_pasted_key_is_refused_and_never_shown),
      cmocka_unit_test(variables_without_effect_are_named),
      cmocka_unit_test(a_bad_value_gets_the_nearest_valid_form),
      cmocka_unit_test(long_text_is_refused_and_never_cut),
      cmocka_unit_test(only_a_near_miss_of_a_name_is_an_error),
      cmocka_unit_test(reading_takes_the_environment_and_raises_errors),
      cmocka_unit_test(the_log_level_applies_beside_a_bad_setting),
      cmocka_unit_test(the_manual_lists_every_setting_with_its_default),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
