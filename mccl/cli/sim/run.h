/* Runs the benchmark's sweep on every rank of a simulated job. */
#ifndef MCCL_CLI_SIM_RUN_H
#define MCCL_CLI_SIM_RUN_H

#include "mccl/cli/bench/report.h"
#include "mccl/cli/sim/setup.h"
#include "mccl/cli/sim/trace.h"

/* Returns false after printing an error. A process can do this once: the job is never freed, since
 * its ranks are left in the middle of their waits. */
bool run_job(const struct flags *flags, struct setup *setup, struct report *report,
             const struct sim_trace *trace);

#endif
