/* An environment, whose variables are separated by zero bytes. It is refused with an error,
 * or else the values as `mccl info` shows them mean the same again. The input is a key file too. */
#include <string.h>

#include "mccl/base/error.h"
#include "mccl/base/settings.h"
#include "mccl/bootstrap/key_file.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_VARIABLES = 64, VARIABLE_BYTES = PATH_MAX + 64 };

static void show(const struct settings *settings, size_t index, char variable[VARIABLE_BYTES]) {
  int used = snprintf(variable, VARIABLE_BYTES, "%s=", settings_variable(index));
  settings_format(settings, index, variable + used, VARIABLE_BYTES - used);
}

static void check_shown_values(const struct settings *settings) {
  static char shown[MOST_VARIABLES][VARIABLE_BYTES], shown_again[VARIABLE_BYTES];
  char *environment[MOST_VARIABLES + 1] = {NULL};
  for (size_t i = 0; settings_variable(i); i++) show(settings, i, environment[i] = shown[i]);
  struct settings again;
  struct error_text reason;
  HOLDS(settings_parse(&again, environment, &reason));
  for (size_t i = 0; settings_variable(i); i++) {
    show(&again, i, shown_again);
    HOLDS(strcmp(shown[i], shown_again) == 0);
  }
}

static void check_environment(char *const *environment) {
  struct settings settings;
  struct error_text reason = {""};
  if (!settings_parse(&settings, environment, &reason)) {
    HOLDS(reason.text[0]);
    return;
  }
  HOLDS(settings.timeout_ns > 0 && settings.ports.low <= settings.ports.high);
  interfaces_filter_takes(settings.socket_ifname, "eth0");
  interfaces_filter_takes(settings.ib_hca, "mlx5_0");
  check_shown_values(&settings);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
  char *environment[MOST_VARIABLES + 1] = {NULL};
  for (size_t count = 0, done = 0; done < size && count < MOST_VARIABLES; count++) {
    environment[count] = strndup((const char *)input + done, size - done);
    HOLDS(environment[count]);
    done += strlen(environment[count]) + 1;
  }
  check_environment(environment);
  for (char **variable = environment; *variable; variable++) free(*variable);

  struct secret key;
  HOLDS(key_file_parse(&key, input, size, "job.key") == mcclSuccess ||
        strstr(error_message(), "job.key"));
  return 0;
}

void fuzz_make_seeds(void) {
  static const char *const values[] = {"auto", " UDP",   "ring",        "1.5",        "90s",
                                       "64k",  "1 MiB ", "47000-47009", "^=lo,eth0:1"};
  for (size_t i = 0; settings_variable(i); i++) {
    for (size_t v = 0; v < sizeof values / sizeof *values; v++) {
      char variable[VARIABLE_BYTES];
      fuzz_save_seed(variable, sprintf(variable, "%s=%s", settings_variable(i), values[v]));
    }
  }
  static const char key[] = "\xef\xbb\xbf"
                            "000102030405060708090a0b0c0d0e0f101112131415161718191A1B1C1D1E1F\r\n";
  fuzz_save_seed(key, strlen(key));
}
