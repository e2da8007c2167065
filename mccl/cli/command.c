#include "mccl/cli/command.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "mccl/base/text.h"

static const char *command_name;

void command_set_name(const char *name) { command_name = name; }

bool command_error(const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  text_make_printable(text);
  if (command_name)
    fprintf(stderr, "mccl %s: %s\n", command_name, text);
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
    command_error("unknown option -%c; see mccl %s --help", optopt, command_name);
  else
    command_error("unknown option %s; see mccl %s --help", argv[optind - 1], command_name);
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
