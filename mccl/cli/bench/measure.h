/* The calls that make up one measurement, on one rank. The call's size and buffers must be set. */
#ifndef MCCL_CLI_BENCH_MEASURE_H
#define MCCL_CLI_BENCH_MEASURE_H

#include "mccl/cli/bench/options.h"

struct measurement {
  double seconds;    /* of one call */
  uint64_t wrong;    /* elements, on all ranks and in all checks */
  uint64_t messages; /* the most that one rank sent and received in a simulated call */
};

mcclResult_t measure_group(const struct bench_call *call, int calls);

static inline mcclResult_t measure_iteration(const struct options *options,
                                             const struct bench_call *call) {
  int calls = options->calls_per_group;
  return calls == 1 ? call->operation->run(call) : measure_group(call, calls);
}

/* Makes the checked calls, and adds this rank's wrong elements to `wrong`. Each advances the
 * pattern's seed. */
mcclResult_t measure_wrong(const struct options *options, const struct bench_call *call,
                           struct pattern *pattern, uint64_t *wrong);

#endif
