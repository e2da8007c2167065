#include "mccl/base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static _Atomic enum log_level wanted;

void log_set_level(enum log_level level) { wanted = level; }

void log_line(enum log_level level, const char *format, ...) {
  if (level > wanted) return;
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  fprintf(stderr, "mccl[%d] %s: %s\n", getpid(), level == LOG_LEVEL_WARN ? "warn" : "info", text);
}
