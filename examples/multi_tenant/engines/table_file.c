#include "engines/table_file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

mcclResult_t table_file_damaged(const char *how) {
  return error_set(mcclSystemError,
                   "the engine table is damaged (%s): stop its tenants and remove the file", how);
}

static mcclResult_t write_empty(int fd) {
  /* Allocated now, since a full file system would otherwise show as SIGBUS. */
  errno = posix_fallocate(fd, 0, sizeof(struct table_file));
  if (errno || fchmod(fd, S_IRUSR | S_IWUSR) != 0) return error_from_errno("make the engine table");
  struct table_file *file = mmap(NULL, sizeof *file, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (file == MAP_FAILED) return error_from_errno("map the engine table");
  file->magic = TABLE_MAGIC;
  file->version = TABLE_VERSION;
  for (int slot = 0; slot < MAX_TENANTS; slot++) file->slots[slot].token = VACANT;
  for (int engine = 0; engine < MAX_ENGINES; engine++) file->owners[engine] = VACANT;
  munmap(file, sizeof *file);
  return mcclSuccess;
}

/* The table gets its name only once it is initialised. If several processes create it at once, the
 * first wins. */
static mcclResult_t create(const char *path) {
  char temporary[PATH_MAX + 8];
  snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
  int fd = mkostemp(temporary, O_CLOEXEC);
  if (fd < 0) return error_from_errno("make the engine table");
  mcclResult_t result = write_empty(fd);
  if (result == mcclSuccess && link(temporary, path) != 0 && errno != EEXIST)
    result = error_from_errno("name the engine table");
  unlink(temporary);
  close(fd);
  return result;
}

static mcclResult_t check_contents(const struct table_file *file, off_t bytes) {
  if (file->magic != TABLE_MAGIC)
    return error_set(mcclSystemError,
                     "the file is not an engine table, or is damaged: check the path");
  if (file->version != TABLE_VERSION)
    return error_set(
        mcclInvalidUsage,
        "the engine table has version %llu, not %d: stop its tenants, and remove the file",
        (unsigned long long)file->version, TABLE_VERSION);
  if (bytes != sizeof *file) return table_file_damaged("it has the wrong size");
  bool valid = true;
  for (int slot = 0; slot < MAX_TENANTS; slot++) valid &= token_is_valid(file->slots[slot].token);
  for (int engine = 0; engine < MAX_ENGINES; engine++)
    valid &= token_is_valid(file->owners[engine]);
  return valid ? mcclSuccess : table_file_damaged("an entry names no tenant");
}

static mcclResult_t check(int fd) {
  struct stat status;
  if (fstat(fd, &status) != 0) return error_from_errno("examine the engine table");
  if (status.st_uid != geteuid())
    return error_set(mcclSystemError, "the engine table belongs to user %u: choose another path",
                     status.st_uid);
  if (!S_ISREG(status.st_mode) || status.st_size == 0)
    return table_file_damaged("it is empty, or not a regular file");
  if (status.st_mode & (S_IRWXG | S_IRWXO))
    return error_set(mcclSystemError, "the engine table is open to other users: remove the file");
  struct table_file *file = mmap(NULL, sizeof *file, PROT_READ, MAP_SHARED, fd, 0);
  if (file == MAP_FAILED) return error_from_errno("map the engine table");
  mcclResult_t result = check_contents(file, status.st_size);
  munmap(file, sizeof *file);
  return result;
}

static mcclResult_t close_on_failure(mcclResult_t result, int *fd) {
  if (result == mcclSuccess) return result;
  close(*fd);
  *fd = -1;
  return result;
}

mcclResult_t table_file_open(const char *path, int *fd) {
  char default_path[64];
  snprintf(default_path, sizeof default_path, "/dev/shm/mccl-engines-%u", geteuid());
  if (!path) path = default_path;
  const int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY;
  *fd = open(path, flags);
  if (*fd < 0 && errno == ENOENT) {
    mcclResult_t result = create(path);
    if (result != mcclSuccess) return result;
    *fd = open(path, flags);
  }
  if (*fd < 0) return error_from_errno("open the engine table, which must be this user's own file");
  return close_on_failure(check(*fd), fd);
}

mcclResult_t table_file_private(int *fd) {
  *fd = memfd_create("mccl-engines", MFD_CLOEXEC);
  if (*fd < 0) return error_from_errno("make the engine table");
  return close_on_failure(write_empty(*fd), fd);
}
