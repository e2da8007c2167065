/* Turns the flags into what the engine simulates, and into words. */
#ifndef MCCL_CLI_SIM_SETUP_H
#define MCCL_CLI_SIM_SETUP_H

#include "mccl/cli/sim/flags.h"
#include "mccl/sim/faults.h"
#include "mccl/sim/job.h"

/* `job` points into the rest, and lacks only its ranks' program. */
struct setup {
  struct fabric fabric;
  struct faults faults;
  struct sim_job_plan job;
  struct settings settings;
  int hosts[MCCL_MAX_RANKS], leaders[MCCL_MAX_RANKS];
};

/* Also reads the MCCL_* settings. Returns false after printing an error. */
bool setup_init(struct setup *setup, const struct flags *flags);

struct setup_text {
  char text[640];
};

/* The flags that give the same network and faults. The text needs no quoting in JSON. */
struct setup_text setup_describe(const struct flags *flags);

#endif
