#include "tests/support/container.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void leave_shared_namespaces(void) {
  if (unshare(CLONE_NEWNS | CLONE_NEWUTS) != 0 ||
      mount("", "/", "", MS_REC | MS_PRIVATE, NULL) != 0)
    job_skip("no right to make mount namespaces");
}

void container_bind(const char *source, const char *target) {
  leave_shared_namespaces();
  CHECK(mount(source, target, "", MS_BIND, NULL) == 0);
}

void container_mount_tmpfs(const char *target, size_t bytes) {
  leave_shared_namespaces();
  CHECK(mount("test", target, "tmpfs", 0, TEXT("size=%zu", bytes)) == 0);
}

void container_change_hosts(const struct rank *self, int rank, const char *hosts_file) {
  write_file(TEXT("%s/hosts.%d", self->directory, rank), hosts_file, 0644);
}

void container_set_names(struct rank *self, const char *hostname, const char *hosts_file) {
  container_change_hosts(self, self->index, hosts_file);
  container_bind(TEXT("%s/hosts.%d", self->directory, self->index), "/etc/hosts");
  const char *sources = TEXT("%s/nsswitch.%d", self->directory, self->index);
  write_file(sources, "passwd: files\nhosts: files\n", 0644);
  container_bind(sources, "/etc/nsswitch.conf");
  CHECK(sethostname(hostname, strlen(hostname)) == 0);
}

void container_hide_processes(void) {
  leave_shared_namespaces();
  if (unshare(CLONE_NEWPID) != 0) job_skip("no right to make process namespaces");
  pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (mount("proc", "/proc", "proc", 0, NULL) != 0) job_skip("no right to mount /proc");
    return;
  }
  int status;
  CHECK_EQUAL(waitpid(child, &status, 0), child);
  _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
}
