/* Algorithms with a logarithmic number of steps, for small messages among many ranks. */
#include "mccl/algorithms/algorithms.h"

/* A binomial tree: counted from the root, a rank's parent is itself without its lowest set bit. */
static int span_of(const struct shape *shape) {
  int place = shape_neighbour(shape, -shape->root);
  return place == 0 ? shape->ranks : place & -place;
}

static void write_to_children(struct plan *plan, const struct shape *shape) {
  int place = shape_neighbour(shape, -shape->root);
  int distance = 1;
  while (distance < span_of(shape)) distance *= 2;
  for (distance /= 2; distance > 0; distance /= 2)
    if (place + distance < shape->ranks) plan_write(plan, to(shape_neighbour(shape, distance)));
}

static void relay_from_parent(struct plan *plan, const struct shape *shape) {
  plan_copy(plan, from(shape_neighbour(shape, -span_of(shape))), output(WHOLE));
}

void tree_broadcast(struct plan *plan, const struct shape *shape) {
  if (shape->rank == shape->root)
    plan_copy(plan, input(WHOLE), output(WHOLE));
  else
    relay_from_parent(plan, shape);
  write_to_children(plan, shape);
}

/* Folding along the tree would change the order, so the root folds, and only the result fans out.
 */
void tree_all_reduce(struct plan *plan, const struct shape *shape) {
  (shape_has_two_levels(shape) ? two_level_reduce_once : mesh_reduce_once)(plan, shape);
  if (shape->rank != shape->root) {
    plan_next_round(plan);
    relay_from_parent(plan, shape);
  }
  write_to_children(plan, shape);
}

/* Dissemination: after round k a rank has heard, at first or second hand, from 2^k others. */
void tree_barrier(struct plan *plan, const struct shape *shape) {
  for (int distance = 1; distance < shape->ranks; distance *= 2) {
    plan_copy(plan, input(WHOLE), to(shape_neighbour(shape, distance)));
    plan_copy(plan, from(shape_neighbour(shape, -distance)), output(WHOLE));
    plan_next_round(plan);
  }
}
