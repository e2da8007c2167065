/* The sizes and the choice of algorithm. They are protocol: every rank must come to the same ones,
 * so they depend only on what all ranks know. */
#ifndef MCCL_PLAN_TUNING_H
#define MCCL_PLAN_TUNING_H

#include "mccl/base/settings.h"
#include "mccl/exec/call.h"
#include "mccl/plan/algorithms/algorithms.h"

struct tuning {
  struct link_capacity capacity[CHANNEL_COUNT]; /* a collective message holds one tile */
  enum algorithm_choice choice;
  size_t round_cost_bytes; /* what a link moves in the time that one more round takes */
};

/* `crowded`: on some machine the ranks outnumber the cores. `tile_bytes` may be 0. */
struct tuning tuning_settle(const struct topology *topology, enum algorithm_choice choice,
                            size_t tile_bytes, bool oversubscribed);

enum algorithm tuning_choose(const struct tuning *tuning, const struct topology *topology,
                             const struct call *call);

#endif
