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

#include "mccl/base/process.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

static const char OPENING[] = "{\"otherData\":{\"mccl_trace_format\":1,\"origin_unix_ns\":\"";
static const char FIRST_COMMUNICATOR[] = "\",\"first_communicator\":\"";
static const char OTHER_PROCESSES[] = "\",\"other_processes\":\"";
/* An event comes first, so that each later one can start with a comma. */
static const char PREAMBLE[] = "\"},\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
                               "{\"ph\":\"M\",\"pid\":1,\"name\":\"process_sort_index\","
                               "\"args\":{\"sort_index\":1}}";
static const char CLOSING[] = "\n]}\n";

enum {
  WRITER_BYTE = 0,               /* locked by whoever writes */
  MEMBER_BYTE = 1,               /* shared by all who have it open */
  FIRST_OTHER_PROCESS = 1 << 24, /* above any rank */
  HEADER_BYTES = 512,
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

struct trace_header {
  int64_t origin_ns;
  uint64_t first_communicator;
  unsigned other_processes;
};

/* Its length never changes, so it can be rewritten in place. Returns that length. */
static int format_header(char text[HEADER_BYTES], const struct trace_header *header) {
  return sprintf(text, "%s%" PRId64 "%s%016" PRIx64 "%s%08x", OPENING, header->origin_ns,
                 FIRST_COMMUNICATOR, header->first_communicator, OTHER_PROCESSES,
                 header->other_processes);
}

static bool parse_header(const char *text, struct trace_header *header) {
  char *at;
  header->origin_ns = strtoll(text + strlen(OPENING), &at, 10);
  if (strncmp(at, FIRST_COMMUNICATOR, strlen(FIRST_COMMUNICATOR)) != 0) return false;
  header->first_communicator = strtoull(at + strlen(FIRST_COMMUNICATOR), &at, 16);
  if (strncmp(at, OTHER_PROCESSES, strlen(OTHER_PROCESSES)) != 0) return false;
  header->other_processes = strtoul(at + strlen(OTHER_PROCESSES), NULL, 16) % FIRST_OTHER_PROCESS;
  return true;
}

static bool write_start(int descriptor, const char *text, int length) {
  return process_allows_file_of(length) && pwrite(descriptor, text, length, 0) == length;
}

static bool join_or_start(struct trace_file *file, uint64_t communicator, int rank,
                          struct error_text *cause) {
  struct timespec wall;
  clock_gettime(CLOCK_REALTIME, &wall);
  struct trace_header header = {wall.tv_sec * (int64_t)NS_PER_S + wall.tv_nsec, communicator, 0};
  file->shift_ns = header.origin_ns - (int64_t)clock_now_ns();
  file->process = rank + 1;

  char text[HEADER_BYTES] = "";
  ssize_t found = pread(file->descriptor, text, sizeof text - 1, 0);
  if (found < 0) return error_text_from_errno(cause, "read it");
  if (found > 0 && strncmp(text, OPENING, strlen(OPENING)) != 0)
    return error_text_set(cause, "it holds something other than a trace");
  bool alone = set_lock(file->descriptor, MEMBER_BYTE, F_WRLCK);
  set_lock(file->descriptor, MEMBER_BYTE, F_RDLCK);
  bool written = true;
  if (alone || found == 0) {
    int length = format_header(text, &header);
    length += sprintf(text + length, "%s%s", PREAMBLE, CLOSING);
    written = ftruncate(file->descriptor, 0) == 0 && write_start(file->descriptor, text, length);
  } else if (!parse_header(text, &header)) {
    return error_text_set(cause, "another release of MCCL is writing to it");
  } else if (header.first_communicator != communicator) {
    file->process = FIRST_OTHER_PROCESS + (int)header.other_processes++;
    written = write_start(file->descriptor, text, format_header(text, &header));
  }
  file->shift_ns -= header.origin_ns;
  return written || error_text_from_errno(cause, "write it");
}

bool trace_file_open(struct trace_file *file, const char *path, uint64_t communicator, int rank,
                     struct error_text *cause) {
  file->descriptor = fork_guard_own(open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
  if (file->descriptor < 0) return error_text_from_errno(cause, "open it");
  struct stat status;
  bool opened;
  if (fstat(file->descriptor, &status) != 0 || !S_ISREG(status.st_mode))
    opened = error_text_set(cause, "it is not a regular file");
  else if (!lock_for_writing(file->descriptor))
    opened = error_text_from_errno(cause, "lock it");
  else
    opened = join_or_start(file, communicator, rank, cause);
  set_lock(file->descriptor, WRITER_BYTE, F_UNLCK);
  if (!opened) fork_guard_close(file->descriptor);
  return opened;
}

static bool append(int descriptor, const char *events, size_t bytes, struct error_text *cause) {
  struct iovec parts[] = {{(void *)events, bytes}, {(void *)CLOSING, strlen(CLOSING)}};
  off_t end = lseek(descriptor, 0, SEEK_END);
  if (end < 0 || !process_allows_file_of(end + bytes))
    return error_text_from_errno(cause, "write it");
  off_t at = end - (off_t)strlen(CLOSING);
  errno = ENOSPC; /* a short write sets none */
  if (pwritev(descriptor, parts, 2, at) == (ssize_t)(bytes + strlen(CLOSING))) return true;
  error_text_from_errno(cause, "write it");
  if (ftruncate(descriptor, end) == 0) pwritev(descriptor, parts + 1, 1, at);
  return false;
}

bool trace_file_add(struct trace_file *file, const char *events, size_t bytes,
                    struct error_text *cause) {
  if (!lock_for_writing(file->descriptor)) return error_text_from_errno(cause, "lock it");
  bool added = append(file->descriptor, events, bytes, cause);
  set_lock(file->descriptor, WRITER_BYTE, F_UNLCK);
  return added;
}
