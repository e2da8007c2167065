/* Chooses the sizes of links and the algorithm for a call. These choices are part of the protocol:
 * every rank must make the same ones, so they depend only on what all ranks know. */
#ifndef MCCL_PLAN_TUNING_H
#define MCCL_PLAN_TUNING_H

#include "mccl/base/settings.h"
#include "mccl/plan/algorithms/algorithms.h"
#include "mccl/plan/signature.h"

struct tuning {
  struct link_capacity capacity[CHANNEL_COUNT]; /* a collective message holds one tile */
  enum algorithm_choice choice;
  size_t round_cost_bytes; /* what a link moves in the time that one more round takes */
};

/* `oversubscribed` says that on some host the ranks outnumber the cores. A `tile_bytes` of 0 asks
 * for the default. */
struct tuning tuning_compute(const struct topology *topology, enum algorithm_choice choice,
                             size_t tile_bytes, bool oversubscribed);

/* The tuning for stripes 1 and up, of `stripes` in all. Together their links hold about as much as
 * those of stripe 0. */
struct tuning tuning_for_stripe(const struct tuning *tuning, int stripes);

enum algorithm tuning_choose(const struct tuning *tuning, const struct topology *topology,
                             const union signature *signature, size_t element_bytes);

#endif
