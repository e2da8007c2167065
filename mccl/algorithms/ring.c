/* Ring algorithms: few links are busy at a time, at the price of a round for each rank. */
#include "mccl/algorithms/algorithms.h"

/* Opens a step that adds this rank's block to what `hops` ranks before it have folded. */
static void fold_onto_previous(struct plan *plan, const struct shape *shape, int block, int hops) {
  struct operand previous = from(shape_neighbour(shape, -1));
  plan_next_round(plan);
  plan_step(plan);
  if (hops > 0) plan_read(plan, hops == 1 ? previous : wide(previous));
  plan_read(plan, input(block));
}

/* The first hop carries a plain input, and later ones a partial value. */
static void pass_on(struct plan *plan, const struct shape *shape, int hops) {
  struct operand next = to(shape_neighbour(shape, 1));
  plan_write(plan, hops == 0 ? next : wide(next));
}

/* Block r starts at rank r + 1 and ends at rank r. Leaves the last step open, for its sinks. */
static void collect_own_block(struct plan *plan, const struct shape *shape) {
  for (int hops = 0; hops < shape->ranks; hops++) {
    fold_onto_previous(plan, shape, shape_neighbour(shape, -1 - hops), hops);
    if (hops < shape->ranks - 1) pass_on(plan, shape, hops);
  }
}

/* Ends the open step, which yields this rank's block, and takes all blocks round the ring. */
static void circulate(struct plan *plan, const struct shape *shape) {
  for (int hops = 0; hops < shape->ranks; hops++) {
    if (hops > 0) {
      plan_next_round(plan);
      plan_step(plan);
      plan_read(plan, from(shape_neighbour(shape, -1)));
    }
    if (hops < shape->ranks - 1) plan_write(plan, to(shape_neighbour(shape, 1)));
    plan_write(plan, output(shape_neighbour(shape, -hops)));
  }
}

void ring_all_reduce(struct plan *plan, const struct shape *shape) {
  collect_own_block(plan, shape);
  circulate(plan, shape);
}

void ring_reduce_scatter(struct plan *plan, const struct shape *shape) {
  collect_own_block(plan, shape);
  plan_write(plan, output(WHOLE));
}

void ring_all_gather(struct plan *plan, const struct shape *shape) {
  plan_step(plan);
  plan_read(plan, input(WHOLE));
  circulate(plan, shape);
}

/* A chain that starts after the root and ends at it. */
void ring_reduce(struct plan *plan, const struct shape *shape) {
  int hops = shape_neighbour(shape, -1 - shape->root);
  fold_onto_previous(plan, shape, WHOLE, hops);
  if (shape->rank == shape->root)
    plan_write(plan, output(WHOLE));
  else
    pass_on(plan, shape, hops);
}

/* A chain from the root, host by host, so that no host's link carries the message twice. */
void ring_broadcast(struct plan *plan, const struct shape *shape) {
  int position = shape->position[shape->rank];
  int previous = shape->by_host[(position + shape->ranks - 1) % shape->ranks];
  int next = shape->by_host[(position + 1) % shape->ranks];
  plan_step(plan);
  plan_read(plan, shape->rank == shape->root ? input(WHOLE) : from(previous));
  if (next != shape->root) plan_write(plan, to(next));
  plan_write(plan, output(WHOLE));
}

/* Swaps blocks with the two ranks at each distance round the ring, nearest first. */
void ring_all_to_all(struct plan *plan, const struct shape *shape) {
  plan->overtakes_peers = true;
  plan_copy(plan, input(shape->rank), output(shape->rank));
  for (int distance = 1; distance <= shape->ranks / 2; distance++) {
    int ahead = shape_neighbour(shape, distance);
    int behind = shape_neighbour(shape, -distance);
    plan_copy(plan, input(ahead), to(ahead));
    if (behind != ahead) plan_copy(plan, input(behind), to(behind));
    plan_next_round(plan);
    plan_copy(plan, from(behind), output(behind));
    if (behind != ahead) plan_copy(plan, from(ahead), output(ahead));
    plan_next_round(plan);
  }
}
