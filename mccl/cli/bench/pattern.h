/* Every rank's input, and the expected results, computed without the library.
 *
 * Floats are chosen so that every partial result is exact, even in eight bits. The expected result
 * then has the same bits under any algorithm, and the check needs no tolerance. Only MX formats are
 * checked with a tolerance, which is their stated error bound. */
#ifndef MCCL_CLI_BENCH_PATTERN_H
#define MCCL_CLI_BENCH_PATTERN_H

#include <mccl_mx.h>

#include "mccl/cli/bench/elements.h"

struct pattern {
  const struct element_type *type;
  const struct reduction *reduction; /* NULL if the data only moves */
  const mcclMxInfo_t *wire;          /* NULL unless the data travels in an MX format */
  int ranks;
  uint64_t seed; /* new for each check, so that stale data is wrong */
};

enum { ALL_RANKS = -1 };

/* A run of elements from one rank's input, or from the reduction of ALL_RANKS' inputs. */
struct pattern_slice {
  int rank;
  size_t first, count;
};

/* What a rank multiplies by in a scaled sum. */
int pattern_scale(int rank);

void pattern_fill(const struct pattern *pattern, struct pattern_slice slice, void *buffer);
/* Fills the buffer with values that all differ from the expected ones. */
void pattern_poison(const struct pattern *pattern, struct pattern_slice slice, void *buffer);
size_t pattern_count_wrong(const struct pattern *pattern, struct pattern_slice slice,
                           const void *buffer);
/* For data in an MX format, which may be off by `bounds` times the format's error bound. The slice
 * must start at a block boundary. */
size_t pattern_count_out_of_bounds(const struct pattern *pattern, struct pattern_slice slice,
                                   const void *buffer, int bounds);

#endif
