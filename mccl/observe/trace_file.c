#include "mccl/observe/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "mccl/base/error.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

static const char OPENING[] = "{\"otherData\":{\"mccl_trace_format\":1,\"origin_unix_ns\":\"";
/* An event comes first, so that each later one can start with a comma. */
static const char PREAMBLE[] = "\"},\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
                               "{\"ph\":\"M\",\"pid\":1,\"name\":\"process_sort_index\","
                               "\"args\":{\"sort_index\":1}}";
static const char CLOSING[] = "\n]}\n";

enum {
  WRITER_BYTE = 0, /* locked by whoever writes */
  MEMBER_BYTE = 1, /* shared by all who have it open */
  LOCK_ATTEMPTS = 2000,
  LOCK_RETRY_US = 1000, /* a writer that has been stopped must not stop the others for long */
};

static bool set_lock(int descriptor, int byte, short type) {
  struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
  return fcntl(descriptor, F_OFD_SETLK, &lock) == 0;
}

static bool lock_for_writing(int descriptor) {
  for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
    if (set_lock(descriptor, WRITER_BYTE, F_WRLCK)) return true;
    if (errno != EAGAIN && errno != EACCES) break;
    usleep(LOCK_RETRY_US);
  }
  return false;
}

static mcclResult_t refuse(const char *path, const char *cause) {
  return error_raise(mcclInvalidArgument, "MCCL_TRACE is \"%s\": %s; name another file", path,
                     cause);
}

static mcclResult_t join_or_start(struct trace_file *file, const char *path) {
  struct timespec wall;
  clock_gettime(CLOCK_REALTIME, &wall);
  int64_t origin_ns = wall.tv_sec * (int64_t)NS_PER_S + wall.tv_nsec;
  file->shift_ns = origin_ns - (int64_t)clock_now_ns();

  char head[sizeof OPENING + 32] = "";
  ssize_t length = pread(file->descriptor, head, sizeof head - 1, 0);
  if (length != 0 && strncmp(head, OPENING, strlen(OPENING)) != 0)
    return refuse(path, "it holds something other than a trace");
  bool alone = set_lock(file->descriptor, MEMBER_BYTE, F_WRLCK);
  set_lock(file->descriptor, MEMBER_BYTE, F_RDLCK);
  if (!alone && length > 0)
    origin_ns = strtoll(head + strlen(OPENING), NULL, 10);
  else if (ftruncate(file->descriptor, 0) != 0 ||
           dprintf(file->descriptor, "%s%" PRId64 "%s%s", OPENING, origin_ns, PREAMBLE, CLOSING) <
               0)
    return refuse(path, strerror(errno));
  file->shift_ns -= origin_ns;
  return mcclSuccess;
}

mcclResult_t trace_file_open(struct trace_file *file, const char *path) {
  file->descriptor = fork_guard_own(open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
  if (file->descriptor < 0) return refuse(path, strerror(errno));
  struct stat status;
  mcclResult_t result;
  if (fstat(file->descriptor, &status) != 0 || !S_ISREG(status.st_mode))
    result = refuse(path, "it is not a regular file");
  else if (!lock_for_writing(file->descriptor))
    result = refuse(path, "it cannot be locked");
  else
    result = join_or_start(file, path);
  set_lock(file->descriptor, WRITER_BYTE, F_UNLCK);
  if (result != mcclSuccess) fork_guard_close(file->descriptor);
  return result;
}

bool trace_file_add(struct trace_file *file, const char *events, size_t bytes) {
  if (!lock_for_writing(file->descriptor)) return false;
  struct iovec parts[] = {{(void *)events, bytes}, {(void *)CLOSING, strlen(CLOSING)}};
  off_t end = lseek(file->descriptor, 0, SEEK_END);
  off_t at = end - (off_t)strlen(CLOSING);
  bool added = pwritev(file->descriptor, parts, 2, at) == (ssize_t)(bytes + strlen(CLOSING));
  if (!added && ftruncate(file->descriptor, end) == 0) pwritev(file->descriptor, parts + 1, 1, at);
  set_lock(file->descriptor, WRITER_BYTE, F_UNLCK);
  return added;
}
