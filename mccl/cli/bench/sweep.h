/* One rank's part in a benchmark. */
#ifndef MCCL_CLI_BENCH_SWEEP_H
#define MCCL_CLI_BENCH_SWEEP_H

#include "mccl/cli/bench/options.h"

/* Joins the launcher's job, measures all that the options ask for, and returns the exit status. */
int sweep(const struct options *options);

#endif
