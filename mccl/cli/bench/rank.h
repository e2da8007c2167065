/* One process's part in a benchmark. */
#ifndef MCCL_CLI_BENCH_RANK_H
#define MCCL_CLI_BENCH_RANK_H

#include "mccl/cli/bench/options.h"

/* Joins the launcher's job, measures all that the options ask for, and returns the exit status. */
int rank_run(const struct options *options);

#endif
