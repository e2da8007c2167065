/* The registry of algorithms. Each is a pure function from a topology to one rank's plan.
 *
 * Those named "once" reduce the whole buffer in one place, which takes fewer rounds but moves more
 * bytes. Only the ring reductions depart from rank order. The two-level algorithms need
 * topology_has_two_levels. Bruck's are staged. */
#ifndef MCCL_PLAN_ALGORITHMS_ALGORITHMS_H
#define MCCL_PLAN_ALGORITHMS_ALGORITHMS_H

#include "mccl/plan/plan.h"

#define ALGORITHMS(X)                                                                              \
  X(bruck_all_reduce)                                                                              \
  X(bruck_reduce)                                                                                  \
  X(bruck_reduce_scatter)                                                                          \
  X(bruck_all_gather)                                                                              \
  X(bruck_all_to_all)                                                                              \
  X(bruck_gather)                                                                                  \
  X(bruck_scatter)                                                                                 \
  X(mesh_all_reduce)                                                                               \
  X(mesh_all_reduce_once)                                                                          \
  X(mesh_reduce)                                                                                   \
  X(mesh_reduce_once)                                                                              \
  X(mesh_reduce_scatter)                                                                           \
  X(mesh_all_gather)                                                                               \
  X(mesh_all_gather_in_turn)                                                                       \
  X(mesh_all_to_all)                                                                               \
  X(mesh_broadcast)                                                                                \
  X(mesh_gather)                                                                                   \
  X(mesh_scatter)                                                                                  \
  X(mesh_barrier)                                                                                  \
  X(ring_all_reduce)                                                                               \
  X(ring_reduce)                                                                                   \
  X(ring_reduce_scatter)                                                                           \
  X(ring_all_gather)                                                                               \
  X(ring_all_to_all)                                                                               \
  X(ring_broadcast)                                                                                \
  X(tree_broadcast)                                                                                \
  X(tree_barrier)                                                                                  \
  X(two_level_all_reduce)                                                                          \
  X(two_level_all_reduce_once)                                                                     \
  X(two_level_reduce)                                                                              \
  X(two_level_reduce_once)                                                                         \
  X(two_level_reduce_scatter)                                                                      \
  X(two_level_all_gather)

#define ALGORITHM_DECLARE(name) void name(struct plan *plan, const struct topology *topology);
ALGORITHMS(ALGORITHM_DECLARE)

#define ALGORITHM_NUMBER(name) USE_##name,
enum algorithm { ALGORITHMS(ALGORITHM_NUMBER) ALGORITHM_COUNT };

algorithm_fn algorithm_function(enum algorithm algorithm);
/* As in "mesh_all_reduce". */
const char *algorithm_name(enum algorithm algorithm);

/* In a round of Bruck's algorithms, a rank sends to one peer fewer than this. Four halves the
 * rounds of two, for half as many messages again. */
enum { BRUCK_RADIX = 4 };

#endif
