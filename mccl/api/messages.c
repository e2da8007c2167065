/* The public calls by which libraries that are built on MCCL speak to its user. */
#include <mccl.h>

#include "mccl/base/arguments.h"
#include "mccl/base/log.h"
#include "mccl/base/settings.h"

mcclResult_t mcclLog(mcclLogLevel_t level, const char *text) {
  static const enum log_level levels[] = {[mcclLogAlways] = LOG_LEVEL_NONE,
                                          [mcclLogWarn] = LOG_LEVEL_WARN,
                                          [mcclLogInfo] = LOG_LEVEL_INFO};
  if (!text) return error_in(__func__, refuse_null("text"));
  if ((unsigned)level > mcclLogInfo)
    return error_in(__func__, error_raise(mcclInvalidArgument,
                                          "level %d is unknown: pass an mcclLogLevel_t", level));
  /* No start-up may have read the settings yet, and the text may be about a bad one. */
  settings_apply_debug();
  log_line(levels[level], "%s", text);
  return mcclSuccess;
}

mcclResult_t mcclReportUnsupported(const char *function) {
  if (!function) return error_in(__func__, refuse_null("function"));
  return error_raise(mcclInvalidUsage,
                     "%.100s: MCCL does not have this function; see \"Porting from NCCL\" in its "
                     "manual",
                     function);
}
