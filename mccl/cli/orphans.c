#include "mccl/cli/orphans.h"

#include <dirent.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A process stuck in the kernel may never die: give up after about five seconds. */
enum { MAX_SWEEPS = 1000, SWEEP_PAUSE_US = 5000 };

void orphans_adopt(void) { prctl(PR_SET_CHILD_SUBREAPER, 1); }

/* Returns whether it found any child. A child's id cannot be reused until this process reaps it. */
static bool kill_children(void) {
  DIR *processes = opendir("/proc");
  if (!processes) return false;
  bool found = false;
  for (struct dirent *entry; (entry = readdir(processes));) {
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    /* A child in this session came from the shell, as with `mccl run ... > >(tee log)`. */
    if (pid <= 0 || getsid(pid) == getsid(0)) continue;
    pid_t reaped = waitpid(pid, NULL, WNOHANG);
    if (reaped == 0) kill(pid, SIGKILL);
    found |= reaped >= 0;
  }
  closedir(processes);
  return found;
}

/* A killed process's children become children of this process, so the sweep has to be repeated. */
void orphans_kill(void) {
  for (int sweep = 0; sweep < MAX_SWEEPS && kill_children(); sweep++) usleep(SWEEP_PAUSE_US);
}
