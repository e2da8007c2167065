/* Random choices that follow from a seed. C leaves the order of evaluating arguments and
 * initializers open, so two draws from one state must be in separate statements. */
#ifndef MCCL_SIM_DICE_H
#define MCCL_SIM_DICE_H

#include <stdbool.h>

#include "mccl/sim/draw.h"

static inline bool one_in(uint64_t *state, int odds) { return draw_below(state, odds) == 0; }

/* From `low`, which is not 0, to `high`, with every number of digits about equally likely. */
static inline uint64_t draw_between(uint64_t *state, uint64_t low, uint64_t high) {
  uint64_t floor = low << draw_below(state, 64 - __builtin_clzll(high / low));
  uint64_t value = floor + draw(state) % floor;
  return value < high ? value : high;
}

#define DRAW_ONE_OF(state, ...)                                                                    \
  ((const uint64_t[]){                                                                             \
      __VA_ARGS__}[draw_below(state, sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))])

#endif
