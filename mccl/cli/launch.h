/* Running the ranks of a job on this host.
 *
 * The process that the user started forks a supervisor, which starts the ranks. If either of the
 * two dies, the other kills the rest of the job, so even SIGKILL leaves nothing behind. */
#ifndef MCCL_CLI_LAUNCH_H
#define MCCL_CLI_LAUNCH_H

#include <stdbool.h>

enum { DEFAULT_GRACE_SECONDS = 5 };

struct launch_options {
  const char *program; /* looked up in PATH */
  char **arguments;    /* from the program's name to NULL */
  int ranks;
  bool keep_going;
  bool has_run_dir;
  int respawns; /* how many ranks that fail are replaced */
  bool bind;    /* give each rank cores of its own, if there are enough */
  int grace_seconds;
};

/* Returns the job's exit status once no process of it is left. Call it before any thread starts. */
int launch(const struct launch_options *job);

#endif
