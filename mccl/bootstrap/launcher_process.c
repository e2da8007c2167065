#include "mccl/bootstrap/launcher_process.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "transport/os/standard_streams.h"

/* These are newer than the headers of some supported systems. */
#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif
enum { PIDFS_MAGIC = 0x50494446 };

enum {
  MAX_ANCESTORS = 64, /* It bounds the search, should process ids be reused meanwhile. */
  PATH_BYTES = 64,
};

/* `entry` is the folder in /proc of a process in the namespace to which `pid` belongs. */
static struct launcher_process name_by_pid(pid_t pid, const char *entry) {
  char path[PATH_BYTES];
  snprintf(path, sizeof path, "/proc/%s/ns/pid", entry);
  struct stat namespace;
  unsigned long long inode = stat(path, &namespace) == 0 ? namespace.st_ino : 0;
  struct launcher_process process = {.pid = pid};
  if (pid > 0) snprintf(process.name, sizeof process.name, "pid %d in %llu", pid, inode);
  return process;
}

/* Returns the parent's pid, or 0. */
static pid_t read_process(const char *entry, bool *is_proxy) {
  char path[PATH_BYTES], line[256] = "";
  snprintf(path, sizeof path, "/proc/%s/stat", entry);
  int file = ABOVE_STANDARD_STREAMS(open(path, O_RDONLY | O_CLOEXEC));
  if (file < 0) return 0;
  ssize_t size = read(file, line, sizeof line - 1);
  close(file);
  /* The line begins "PID (COMMAND) STATE PARENT", and the command may contain anything. */
  const char *end = size > 0 ? strrchr(line, ')') : NULL;
  if (!end || strlen(end) < sizeof ") S ") return 0;
  *is_proxy = strstr(line, "pmi_proxy)") != NULL;
  return (pid_t)strtol(end + strlen(") S "), NULL, 10);
}

static struct launcher_process find_among_ancestors(void) {
  bool is_proxy = false;
  pid_t pid = read_process("self", &is_proxy);
  for (int i = 0; i < MAX_ANCESTORS && pid > 0; i++) {
    char entry[sizeof "-2147483648"];
    snprintf(entry, sizeof entry, "%d", pid);
    pid_t parent = read_process(entry, &is_proxy);
    if (is_proxy) return name_by_pid(pid, entry);
    pid = parent;
  }
  return (struct launcher_process){0};
}

/* Since Linux 6.9, each process has an inode number that is the same in every namespace. */
static struct launcher_process name_by_inode(int socket) {
  struct launcher_process process = {0};
  int descriptor;
  standard_streams_reserve();
  if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &descriptor, &(socklen_t){sizeof(int)}) == 0) {
    struct statfs system;
    struct stat status;
    if (fstatfs(descriptor, &system) == 0 && system.f_type == PIDFS_MAGIC &&
        fstat(descriptor, &status) == 0)
      snprintf(process.name, sizeof process.name, "inode %llu", (unsigned long long)status.st_ino);
    close(descriptor);
  }
  standard_streams_release();
  return process;
}

struct launcher_process launcher_process_of_proxy(void) {
  struct launcher_process process = find_among_ancestors();
  const char *number = getenv("PMI_FD");
  if (process.name[0] || !number) return process;
  int socket = (int)strtol(number, NULL, 10);
  struct ucred peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
    return process;
  return peer.pid > 0 ? name_by_pid(peer.pid, "self") : name_by_inode(socket);
}

struct launcher_process launcher_process_of_parent(void) {
  return name_by_pid(getppid(), "self");
}
