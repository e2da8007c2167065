#include "tests/support/check.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "transport/os/clock.h"

static bool detached;
static char context[TEXT_BYTES];

double seconds_now(void) { return (double)clock_now_ns() / NS_PER_S; }

void sleep_seconds(double seconds) {
  struct timespec end = clock_timespec(clock_now_ns() + (uint64_t)(seconds * NS_PER_S));
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) continue;
}

void *allocate(size_t count, size_t element_bytes) {
  void *memory = calloc(count ? count : 1, element_bytes);
  CHECK(memory);
  return memory;
}

void write_file(const char *path, const char *contents, unsigned mode) {
  FILE *file = fopen(path, "we");
  CHECK(file);
  CHECK(fputs(contents, file) >= 0 && fclose(file) == 0 && chmod(path, mode) == 0);
}

long number_in(const char *variable, long otherwise) {
  const char *text = getenv(variable);
  return text ? strtol(text, NULL, 10) : otherwise;
}

bool check_is_verbose(void) { return getenv("JOB_VERBOSE") != NULL; }

void check_detach(void) { detached = true; }

void check_context(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(context, sizeof context, format, arguments);
  va_end(arguments);
}

const char *check_format(char buffer[TEXT_BYTES], const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(buffer, TEXT_BYTES, format, arguments);
  va_end(arguments);
  CHECK(length < TEXT_BYTES);
  return buffer;
}

void check_fail(const char *file, int line, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fprintf(stderr, "%s:%d: ", file, line);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fprintf(stderr, "%s%s\n", context[0] ? "\n  in: " : "", context);
  if (!detached) _fail(file, line);
  _exit(EXIT_FAILURE);
}

void check_equal(const char *file, int line, const char *what, long long actual,
                 long long expected) {
  if (actual != expected) check_fail(file, line, "%s is %lld, not %lld", what, actual, expected);
}

void check_below(const char *file, int line, const char *what, double actual, double limit) {
  if (check_is_verbose()) fprintf(stderr, "%s is %g, of at most %g\n", what, actual, limit);
  if (!(actual < limit)) check_fail(file, line, "%s is %g, not below %g", what, actual, limit);
}

static bool holds_any(const char *text, const char *alternatives) {
  for (const char *phrase = alternatives; *phrase; phrase += *phrase == '|') {
    size_t length = strcspn(phrase, "|");
    if (memmem(text, strlen(text), phrase, length)) return true;
    phrase += length;
  }
  return false;
}

void check_phrases(const char *file, int line, const char *text, const char *const *phrases) {
  for (; *phrases; phrases++)
    if (!holds_any(text, *phrases)) check_fail(file, line, "no \"%s\" in: %s", *phrases, text);
}
