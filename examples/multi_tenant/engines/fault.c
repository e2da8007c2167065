#include "engines/fault.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char sentence[FAULT_BYTES];

mcclResult_t fault(mcclResult_t code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(sentence, sizeof sentence, format, arguments);
  va_end(arguments);
  return code;
}

mcclResult_t fault_from_errno(const char *action) {
  return fault(mcclSystemError, "cannot %s: %s", action, strerror(errno));
}

mcclResult_t fault_from_mccl(mcclResult_t code) {
  return code == mcclSuccess ? code : fault(code, "%s", mcclGetLastError(NULL));
}

const char *fault_text(void) { return sentence; }
