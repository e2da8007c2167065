/* Times the engine table. */
#ifndef PROGRAM_BENCH_H
#define PROGRAM_BENCH_H

#include "program/experiment.h"

struct timings {
  double pair_ns;     /* the mean of an uncontended acquire and release */
  int64_t reclaim_ns; /* the longest from a kill until a waiter has the victim's engines */
};

mcclResult_t bench_run(const struct host *host, struct timings *timings);

#endif
