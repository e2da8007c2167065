#include "mccl/cli/command.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <uv.h>

#include "mccl/base/text.h"

static const char *name_in_use;

void command_set_name(const char *name) { name_in_use = name; }

const char *command_name(void) { return name_in_use; }

bool command_error(const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  text_make_printable(text);
  if (name_in_use)
    fprintf(stderr, "mccl %s: %s\n", name_in_use, text);
  else
    fprintf(stderr, "mccl: %s\n", text);
  return false;
}

int command_next_option(int argc, char **argv, const struct option *options, bool anywhere) {
  char letters[128] = "+:";
  size_t used = 2;
  for (const struct option *option = options; option->name && used + 3 < sizeof letters; option++) {
    if (option->val > CHAR_MAX) continue;
    letters[used++] = (char)option->val;
    if (option->has_arg == required_argument) letters[used++] = ':';
  }

  int found = getopt_long(argc, argv, anywhere ? letters + 1 : letters, options, NULL);
  if (found == ':')
    command_error("%s needs a value", argv[optind - 1]);
  else if (found != '?')
    return found;
  else if (optopt > 0 && optopt <= CHAR_MAX)
    command_error("unknown option -%c; see mccl %s --help", optopt, name_in_use);
  else
    command_error("unknown option %s; see mccl %s --help", argv[optind - 1], name_in_use);
  return '?';
}

bool command_read_number(const char *flag, const char *text, int min, int max, int *number) {
  char *end = NULL;
  long value = strtol(text, &end, 10);
  if (end == text || *end || value < min || value > max)
    return command_error("%s takes a whole number from %d to %d, not \"%s\"", flag, min, max, text);
  *number = (int)value;
  return true;
}

bool command_read_size(const char *flag, const char *text, size_t *bytes) {
  static const char prefixes[] = "kmgt";
  static const double limit = 0x1p50; /* more than any memory, and far from overflow */
  char *unit = NULL;
  double value = strtod(text, &unit);
  bool is_number = unit != text;
  const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
  if (prefix) {
    value = ldexp(value, 10 * (int)(prefix - prefixes + 1));
    unit += tolower((unsigned char)unit[1]) == 'i' ? 2 : 1;
  }
  if (!is_number || (*unit && strcasecmp(unit, "b") != 0) || !(value >= 0 && value <= limit))
    return command_error("%s takes a size such as 8, 64K or 1G, not \"%s\"", flag, text);
  *bytes = (size_t)value;
  return true;
}

double command_host_memory_bytes(void) {
  double memory = (double)uv_get_total_memory();
  double limit = (double)uv_get_constrained_memory();
  return limit > 0 && limit < memory ? limit : memory;
}

/* If the caller has closed a standard stream, the next file or socket would take its number. */
static void fill_standard_streams(void) {
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
    if (fcntl(stream, F_GETFD) < 0 && errno == EBADF && open("/dev/null", O_RDWR) < 0) return;
}

int command_run(int (*body)(int argc, char **argv), int argc, char **argv) {
  fill_standard_streams();
  int status = body(argc, argv);
  if (fflush(stdout) == 0 && !ferror(stdout)) return status;
  command_error("cannot write the output: %s", strerror(errno));
  return EXIT_FAILURE;
}
