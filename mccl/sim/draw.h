/* Repeatable random numbers (SplitMix64). */
#ifndef MCCL_SIM_DRAW_H
#define MCCL_SIM_DRAW_H

#include <stdint.h>

/* The `index`th number of the sequence that `seed` names. */
static inline uint64_t draw_at(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
  return bits ^ (bits >> 31);
}

static inline uint64_t draw(uint64_t *state) { return *state = draw_at(*state, 0); }

static inline int draw_below(uint64_t *state, int limit) {
  return (int)(draw(state) % (uint64_t)limit);
}

/* Below 2^bits, with every number of digits equally likely. */
static inline uint64_t draw_size(uint64_t *state, int bits) {
  uint64_t limit = UINT64_C(2) << draw_below(state, bits);
  return draw(state) % limit;
}

#endif
