/* Chooses the algorithm for a call. The choice depends only on the call's signature and on what all
 * ranks know, so ranks that make the same call make the same choice. */
#ifndef MCCL_PLAN_CHOICE_H
#define MCCL_PLAN_CHOICE_H

#include "mccl/plan/tuning.h"

/* Blocks of a divided buffer start on a multiple of this many elements, so that two ranks' tiles
 * share no cache line and no block of an MX format. */
enum { BLOCK_ALIGNMENT = 64 };

/* No staged plan needs more scratch memory than this. */
enum { MAX_STAGED_BYTES = 4 << 20 };

/* The length of each rank's block of a reduction's buffer. Small calls skip the slow division. */
static inline size_t divided_block_elements(size_t count, size_t ranks) {
  size_t units = (count + BLOCK_ALIGNMENT - 1) / BLOCK_ALIGNMENT;
  return (units <= ranks ? 1 : (units - 1) / ranks + 1) * BLOCK_ALIGNMENT;
}

struct choice {
  enum algorithm algorithm;
  int owners;            /* of the blocks that have data */
  size_t block_elements; /* The last block may have fewer. */
  bool ignores_hosts;    /* It reduces in rank order alone, as the MX forms do. */
};

/* `accumulator_bytes` is `element_bytes` unless the call reduces. */
struct choice choice_make(const struct tuning *tuning, const struct topology *topology,
                          const union signature *signature, size_t element_bytes,
                          size_t accumulator_bytes);

/* Returns this rank's plan, or NULL if it runs out of memory. */
struct plan *choice_build_plan(struct choice choice, const struct topology *topology, int root);

#endif
