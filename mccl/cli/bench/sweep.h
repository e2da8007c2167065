/* Goes through all the types, operators, roots and sizes that the options ask for, on one rank. */
#ifndef MCCL_CLI_BENCH_SWEEP_H
#define MCCL_CLI_BENCH_SWEEP_H

#include "mccl/cli/bench/report.h"

/* The caller sets the fields up to `report`, and the rest starts as zero. */
struct sweep {
  const struct options *options;
  mcclComm_t comm;
  void *input, *output; /* each of the largest size */
  /* Times and checks `call`. All ranks do so together, and rank 0 gets the figures of all. */
  mcclResult_t (*measure)(struct sweep *sweep, struct measurement *measurement);
  struct report *report; /* open on rank 0, and NULL on the others */

  struct bench_call call;
  struct pattern pattern;
  uint64_t wrong;
};

/* Also finishes the report. Returns false after printing an error. */
bool sweep_run(struct sweep *sweep);

/* Prints the error of a call that has failed, and returns whether it succeeded. */
bool sweep_succeeded(const struct sweep *sweep, mcclResult_t result);

#endif
