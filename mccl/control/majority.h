/* The rule by which at most one side of a partition goes on. These are pure functions.
 *
 * Two sets of more than half of a communicator's ranks share a rank. That is not yet enough: a rank
 * that is cut off during the last vote drops its child without knowing whether the others kept
 * theirs, and could then make a majority with the other side. So once a rank has voted to keep a
 * child, it counts only that child's members towards any later majority. */
#ifndef MCCL_CONTROL_MAJORITY_H
#define MCCL_CONTROL_MAJORITY_H

#include "mccl/oob/rank_set.h"

/* What one rank remembers for one parent. It starts zeroed. */
struct majority {
  struct rank_set uncounted;
};

static inline int majority_count(const struct majority *majority, const struct rank_set *members,
                                 int ranks) {
  int count = 0;
  for (int rank = 0; rank < ranks; rank++)
    count += rank_set_has(members, rank) && !rank_set_has(&majority->uncounted, rank);
  return count;
}

static inline bool majority_holds(const struct majority *majority, const struct rank_set *members,
                                  int ranks) {
  return majority_count(majority, members, ranks) > ranks / 2;
}

/* Call this before voting to keep a child with these members. */
static inline void majority_commit(struct majority *majority, const struct rank_set *members,
                                   int ranks) {
  for (int rank = 0; rank < ranks; rank++)
    if (!rank_set_has(members, rank)) rank_set_put(&majority->uncounted, rank, true);
}

#endif
