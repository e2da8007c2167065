#include "mccl/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "mccl/base/text.h"
#include "transport/os/error_text.h"

static _Thread_local char latest[ERROR_TEXT_BYTES];

mcclResult_t error_raise(mcclResult_t code, const char *format, ...) {
  char text[ERROR_TEXT_BYTES] = "";
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  /* Messages quote names and settings, whose control characters must not reach a terminal. */
  text_make_printable(text);
  memcpy(latest, text, sizeof latest);
  return code;
}

mcclResult_t error_from_errno(const char *action) {
  struct error_text reason;
  error_text_from_errno(&reason, action);
  return error_raise(mcclSystemError, "%s", reason.text);
}

mcclResult_t error_no_memory(void) { return error_raise(mcclSystemError, "out of memory"); }

mcclResult_t error_rethrow(const struct error *error) {
  return error_raise(error->code, "%s", error->text);
}

mcclResult_t error_in(const char *call, mcclResult_t code) {
  return code == mcclSuccess ? code : error_raise(code, "%s: %s", call, latest);
}

const char *error_message(void) { return latest; }

struct error error_capture(mcclResult_t code) {
  struct error error = {.code = code};
  if (code != mcclSuccess) memcpy(error.text, latest, sizeof latest);
  return error;
}

const char *mcclGetErrorString(mcclResult_t result) {
  switch (result) {
  case mcclSuccess: return "no error";
  case mcclUnhandledCudaError: return "device error";
  case mcclSystemError: return "system error";
  case mcclInternalError: return "internal error";
  case mcclInvalidArgument: return "invalid argument";
  case mcclInvalidUsage: return "invalid usage";
  case mcclRemoteError: return "another rank failed";
  case mcclInProgress: return "still in progress";
  case mcclTimeout: return "timed out";
  default: return "unknown result code";
  }
}
