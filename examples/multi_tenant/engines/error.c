#include "engines/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[ERROR_BYTES];

mcclResult_t error_set(mcclResult_t code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return code;
}

mcclResult_t error_from_errno(const char *action) {
  return error_set(mcclSystemError, "cannot %s: %s", action, strerror(errno));
}

mcclResult_t error_from_mccl(mcclResult_t code) {
  return code == mcclSuccess ? code : error_set(code, "%s", mcclGetLastError(NULL));
}

const char *error_text(void) { return message; }
