#include "mccl/observe/discovery.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mccl/observe/page_file.h"
#include "transport/os/standard_streams.h"

struct visitor {
  void (*visit)(const mcclStatus_t *status, void *context);
  void *context;
};

static ssize_t read_file(int directory, const char *name, void *bytes, size_t size) {
  int file = openat(directory, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return -1;
  ssize_t length = pread(file, bytes, size, 0);
  close(file);
  return length;
}

/* In /proc/PID/stat the state follows the command's name, which may itself contain parentheses. */
static bool is_stopped(int process) {
  char line[128] = "";
  read_file(process, "stat", line, sizeof line - 1);
  const char *end = strrchr(line, ')');
  return end && end[1] && (end[2] == 'T' || end[2] == 't');
}

/* Another `mccl smi` may have a rank's page open too, but only for reading. */
static bool is_open_for_writing(int descriptors, const char *name) {
  struct stat link;
  return fstatat(descriptors, name, &link, AT_SYMLINK_NOFOLLOW) == 0 && (link.st_mode & S_IWUSR);
}

static bool is_page_file(int descriptors, const char *name) {
  static const char wanted[] = "/memfd:" PAGE_FILE_NAME " (deleted)";
  char target[sizeof wanted];
  return readlinkat(descriptors, name, target, sizeof target) == sizeof wanted - 1 &&
         memcmp(target, wanted, sizeof wanted - 1) == 0 && is_open_for_writing(descriptors, name);
}

static bool read_page(int file, off_t index, struct page *page) {
  off_t offset =
      index / PAGES_PER_CHUNK * PAGE_CHUNK_BYTES + index % PAGES_PER_CHUNK * (off_t)sizeof *page;
  return pread(file, page, sizeof *page, offset) == sizeof *page;
}

static void visit_pages(int file, int process, int pid, const struct visitor *visitor) {
  struct page page;
  for (off_t index = 0; read_page(file, index, &page); index++) {
    if (page.ranks <= 0) continue;
    mcclStatus_t status;
    mcclPathStatus_t paths[MCCL_STATUS_PATHS];
    page_describe(&page, &status, paths);
    status.pid = pid;
    status.stopped = is_stopped(process);
    visitor->visit(&status, visitor->context);
  }
}

static void visit_process(int process, int pid, const struct visitor *visitor) {
  struct stat owner;
  if (fstat(process, &owner) != 0 || owner.st_uid != geteuid()) return;
  int descriptors = openat(process, "fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptors < 0) return;
  DIR *listing = fdopendir(descriptors);
  if (!listing) {
    close(descriptors);
    return;
  }
  for (struct dirent *entry; (entry = readdir(listing));) {
    if (!is_page_file(descriptors, entry->d_name)) continue;
    int file = openat(descriptors, entry->d_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) continue;
    visit_pages(file, process, pid, visitor);
    close(file);
  }
  closedir(listing);
}

static mcclResult_t visit_processes(const struct visitor *visitor) {
  DIR *processes = opendir("/proc");
  if (!processes) return error_from_errno("list /proc");
  for (struct dirent *entry; (entry = readdir(processes));) {
    int pid = (int)strtol(entry->d_name, NULL, 10);
    int process = pid > 0 ? openat(dirfd(processes), entry->d_name, O_PATH | O_CLOEXEC) : -1;
    if (process < 0) continue;
    visit_process(process, pid, visitor);
    close(process);
  }
  closedir(processes);
  return mcclSuccess;
}

mcclResult_t discovery_visit(void (*visit)(const mcclStatus_t *status, void *context),
                             void *context) {
  standard_streams_reserve();
  mcclResult_t result = visit_processes(&(struct visitor){visit, context});
  standard_streams_release();
  return result;
}
