/* A set of ranks, by value. A zeroed one is empty. */
#ifndef MCCL_OOB_RANK_SET_H
#define MCCL_OOB_RANK_SET_H

#include <mccl.h>
#include <stdbool.h>
#include <string.h>

struct rank_set {
  uint8_t bits[MCCL_MAX_RANKS / 8];
};

static inline bool rank_set_has(const struct rank_set *set, int rank) {
  return set->bits[rank / 8] >> rank % 8 & 1;
}

static inline void rank_set_put(struct rank_set *set, int rank, bool member) {
  uint8_t bit = (uint8_t)(1U << rank % 8);
  set->bits[rank / 8] = member ? set->bits[rank / 8] | bit : set->bits[rank / 8] & (uint8_t)~bit;
}

/* How many members are below `rank`; with MCCL_MAX_RANKS, all of them. */
static inline int rank_set_count_below(const struct rank_set *set, int rank) {
  int count = 0;
  for (int below = 0; below < rank; below++) count += rank_set_has(set, below);
  return count;
}

static inline void rank_set_unite(struct rank_set *set, const struct rank_set *other) {
  for (size_t i = 0; i < sizeof set->bits; i++) set->bits[i] |= other->bits[i];
}

static inline bool rank_set_equal(const struct rank_set *a, const struct rank_set *b) {
  return memcmp(a, b, sizeof *a) == 0;
}

static inline bool rank_set_is_empty(const struct rank_set *set) {
  return rank_set_equal(set, &(struct rank_set){0});
}

#endif
