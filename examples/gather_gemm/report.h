/* The medians and ranges of the timed rounds, for people or as JSON. */
#ifndef GATHER_GEMM_REPORT_H
#define GATHER_GEMM_REPORT_H

#include "problem.h"

/* In the order of a round. The two whose difference is the exposed gather are adjacent. */
enum run { GATHER_ONLY, SERIAL, COMPUTE_ONLY, OVERLAPPED, RUNS };

struct timings {
  double seconds[RUNS][MAX_ROUNDS];
};

/* Exits if it cannot write. */
void report(const struct problem *problem, const struct timings *timings, double error);

#endif
