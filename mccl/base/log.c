#include "mccl/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "mccl/base/process.h"
#include "mccl/base/text.h"
#include "transport/os/error_text.h"
#include "transport/os/standard_streams.h"

static _Atomic enum log_level wanted;
static atomic_bool uses_file;
/* It is never closed, because another thread may be about to write. A later file takes its
 * number. */
static atomic_int file = -1;

static int open_by_pattern(const char *pattern) {
  char path[PATH_MAX] = "", host[HOST_NAME_MAX + 1] = "";
  gethostname(host, sizeof host - 1);
  size_t used = 0;
  for (const char *at = pattern; *at && used < sizeof path; at++) {
    bool is_code = at[0] == '%' && (at[1] == 'h' || at[1] == 'p');
    if (!is_code)
      used += snprintf(path + used, sizeof path - used, "%c", *at);
    else if (*++at == 'h')
      used += snprintf(path + used, sizeof path - used, "%s", host);
    else
      used += snprintf(path + used, sizeof path - used, "%d", getpid());
  }
  errno = ENAMETOOLONG;
  if (used >= sizeof path) return -1;
  /* Without O_NONBLOCK, opening a FIFO would wait for a reader. */
  int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
  return ABOVE_STANDARD_STREAMS(open(path, flags, 0666));
}

static bool switch_to(const char *path) {
  int opened = open_by_pattern(path), earlier = -1;
  if (opened < 0) return false;
  if (atomic_compare_exchange_strong(&file, &earlier, opened)) return true;
  bool switched = dup3(opened, earlier, O_CLOEXEC) >= 0;
  close(opened);
  return switched;
}

void log_configure(enum log_level level, const char *path) {
  static atomic_flag has_complained = ATOMIC_FLAG_INIT;
  wanted = level;
  bool wants_file = level > LOG_LEVEL_NONE && *path;
  uses_file = wants_file && switch_to(path);
  if (!wants_file || uses_file || atomic_flag_test_and_set(&has_complained)) return;
  struct error_text reason;
  error_text_from_errno(&reason, "open it");
  log_line(LOG_LEVEL_NONE, "MCCL_DEBUG_FILE is \"%.200s\": %s; the log comes here instead", path,
           reason.text);
}

bool log_is_on(enum log_level level) { return level <= wanted; }

void log_line(enum log_level level, const char *format, ...) {
  if (!log_is_on(level)) return;
  char line[1024];
  int start = sprintf(line, "mccl[%d] %s: ", getpid(), level == LOG_LEVEL_INFO ? "info" : "warn");
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line + start, sizeof line - start, format, arguments);
  va_end(arguments);
  size_t length = strlen(text_make_printable(line));
  line[length++] = '\n';
  /* One write for each line keeps the lines of several ranks whole. */
  off_t end = uses_file ? lseek(file, 0, SEEK_END) : 0;
  bool fits = uses_file && process_allows_file_of(MAX(end, 0) + length);
  if (!fits || write(file, line, length) < 0) fwrite(line, 1, length, stderr);
}
