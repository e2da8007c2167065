/* The parent of a job's ranks. */
#ifndef MCCL_CLI_SUPERVISOR_H
#define MCCL_CLI_SUPERVISOR_H

#include "mccl/cli/launch.h"

/* The shell's conventions. */
enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNALLED = 128 };

/* Takes over a freshly forked process, runs the job and returns its exit status. Each byte on
 * `channel` is a signal for the ranks; when the channel closes, they are killed. Signals that are
 * blocked on entry stay blocked, and reach the ranks only through the channel. */
int supervise(const struct launch_options *job, int channel);

#endif
