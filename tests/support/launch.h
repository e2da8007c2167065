/* For tests that hand their own program to a real launcher. */
#ifndef TESTS_SUPPORT_LAUNCH_H
#define TESTS_SUPPORT_LAUNCH_H

#include "tests/support/job.h"

/* Fields for a job with one process on each of the hosts "node0" and "node1", to run launchers. */
#define ON_HOSTS(count)                                                                            \
  .ranks = (count), .manual_start = true, .network.rails = 1, .prepare = launch_prepare_host
void launch_prepare_host(struct rank *self);

/* Call first in main. Under a launcher it joins the job, checks a sum, and exits. */
void launch_serve_as_rank(int argc, char **argv);
/* A number in this variable changes the data, so that the sum is wrong if two jobs mix. */
#define LAUNCH_JOB_VARIABLE "TEST_JOB"

/* Runs "`launcher` THIS_PROGRAM ..." in a shell. Ranks `first` to `first + count - 1` of `ranks`
 * must each report success. Skips the job if the launcher's first word is not installed. */
void launch(const char *launcher, int first, int count, int ranks);
/* The same, but no rank may succeed, and the output must hold both phrases. */
void launch_in_vain(const char *launcher, const char *phrase, const char *other_phrase);

#endif
