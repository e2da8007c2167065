/* Timing and checking one call. All ranks do so together, and get the same figures. */
#ifndef MCCL_CLI_BENCH_MEASURE_H
#define MCCL_CLI_BENCH_MEASURE_H

#include "mccl/cli/bench/options.h"

struct measurement {
  double seconds; /* of one call */
  uint64_t wrong; /* elements, on all ranks and in all checks */
};

/* The caller must have set the call's size and buffers. Each check advances the pattern's seed. */
mcclResult_t measure(const struct options *options, const struct bench_call *call,
                     struct pattern *pattern, struct measurement *measurement);

#endif
