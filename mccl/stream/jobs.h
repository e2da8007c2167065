/* Runs blocking pieces of start-up side by side, for a thread that makes several ranks at once. */
#ifndef MCCL_STREAM_JOBS_H
#define MCCL_STREAM_JOBS_H

#include <mccl.h>

struct job {
  mcclResult_t (*run)(void *state);
  void *state;
  mcclComm_t parent; /* Jobs with the same parent, unless it is NULL, run one after the other. */
  unsigned order; /* Those with a lower order run first. Equal ones run as they were submitted. */
};

/* Returns when all have ended, and raises the first one's error. */
mcclResult_t jobs_run(const struct job *jobs, int count);

#endif
