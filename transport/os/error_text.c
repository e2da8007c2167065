#include "transport/os/error_text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>

/* One communicator needs fewer descriptors than this, apart from the one for each rank on the host
 * of the rendezvous. */
enum { DESCRIPTOR_HEADROOM = 64 };

bool error_text_set(struct error_text *reason, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason->text, sizeof reason->text, format, arguments);
  va_end(arguments);
  return false;
}

bool error_text_from_errno(struct error_text *reason, const char *action) {
  int code = errno;
  struct rlimit limit;
  if (code == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    unsigned long long files = limit.rlim_cur;
    return error_text_set(
        reason,
        "cannot %s: all %llu descriptors of `ulimit -n` are in use; raise it to at "
        "least %llu",
        action, files, files + DESCRIPTOR_HEADROOM);
  }
  char buffer[128];
  bool may_be_filtered =
      (code == EPERM || code == ENOSYS || code == EACCES) && prctl(PR_GET_SECCOMP) > 0;
  return error_text_set(reason, "cannot %s: %s%s", action, strerror_r(code, buffer, sizeof buffer),
                        may_be_filtered ? " (this process has a seccomp filter, which may deny it)"
                                        : "");
}
