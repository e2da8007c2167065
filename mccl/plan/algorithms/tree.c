/* Algorithms with a logarithmic number of steps, for small messages among many ranks. */
#include "mccl/plan/algorithms/algorithms.h"

/* A binomial tree: counted from the root, a rank's parent is itself without its lowest set bit. */
static int subtree_size(const struct topology *topology) {
  int place = topology_neighbour(topology, -topology->root);
  return place == 0 ? topology->ranks : place & -place;
}

static void write_to_children(struct plan *plan, const struct topology *topology) {
  int place = topology_neighbour(topology, -topology->root);
  int distance = 1;
  while (distance < subtree_size(topology)) distance *= 2;
  for (distance /= 2; distance > 0; distance /= 2)
    if (place + distance < topology->ranks)
      plan_write(plan, to(topology_neighbour(topology, distance)));
}

static void relay_from_parent(struct plan *plan, const struct topology *topology) {
  plan_copy(plan, from(topology_neighbour(topology, -subtree_size(topology))), output(WHOLE));
}

void tree_broadcast(struct plan *plan, const struct topology *topology) {
  if (topology->rank == topology->root)
    plan_copy(plan, input(WHOLE), output(WHOLE));
  else
    relay_from_parent(plan, topology);
  write_to_children(plan, topology);
}

/* A dissemination barrier: after round k, a rank has heard directly or indirectly from 2^k
 * ranks. */
void tree_barrier(struct plan *plan, const struct topology *topology) {
  for (int distance = 1; distance < topology->ranks; distance *= 2) {
    plan_copy(plan, input(WHOLE), to(topology_neighbour(topology, distance)));
    plan_copy(plan, from(topology_neighbour(topology, -distance)), output(WHOLE));
    plan_next_round(plan);
  }
}
