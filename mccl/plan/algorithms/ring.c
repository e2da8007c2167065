/* Ring algorithms: few links are busy at a time, at the price of a round for each rank. */
#include "mccl/plan/algorithms/algorithms.h"

/* Opens a step that adds this rank's block to what `hops` ranks before it have reduced. */
static void reduce_onto_previous(struct plan *plan, const struct topology *topology, int block,
                                 int hops) {
  struct operand previous = from(topology_neighbour(topology, -1));
  plan_next_round(plan);
  plan_step(plan);
  if (hops > 0) plan_read(plan, hops == 1 ? previous : partial(previous));
  plan_read(plan, input(block));
}

/* The first hop carries a plain input, and later ones a partial value. */
static void pass_on(struct plan *plan, const struct topology *topology, int hops) {
  struct operand next = to(topology_neighbour(topology, 1));
  plan_write(plan, hops == 0 ? next : partial(next));
}

/* Block r starts at rank r + 1 and ends at rank r. Leaves the last step open, for its sinks. */
static void collect_own_block(struct plan *plan, const struct topology *topology) {
  for (int hops = 0; hops < topology->ranks; hops++) {
    reduce_onto_previous(plan, topology, topology_neighbour(topology, -1 - hops), hops);
    if (hops < topology->ranks - 1) pass_on(plan, topology, hops);
  }
}

/* Ends the open step, which yields this rank's block, and takes all blocks round the ring. */
static void circulate(struct plan *plan, const struct topology *topology) {
  for (int hops = 0; hops < topology->ranks; hops++) {
    if (hops > 0) {
      plan_next_round(plan);
      plan_step(plan);
      plan_read(plan, from(topology_neighbour(topology, -1)));
    }
    if (hops < topology->ranks - 1) plan_write(plan, to(topology_neighbour(topology, 1)));
    plan_write(plan, output(topology_neighbour(topology, -hops)));
  }
}

void ring_all_reduce(struct plan *plan, const struct topology *topology) {
  collect_own_block(plan, topology);
  circulate(plan, topology);
}

void ring_reduce_scatter(struct plan *plan, const struct topology *topology) {
  collect_own_block(plan, topology);
  plan_write(plan, output(WHOLE));
}

void ring_all_gather(struct plan *plan, const struct topology *topology) {
  plan_step(plan);
  plan_read(plan, input(WHOLE));
  circulate(plan, topology);
}

/* A chain that starts after the root and ends at it. */
void ring_reduce(struct plan *plan, const struct topology *topology) {
  int hops = topology_neighbour(topology, -1 - topology->root);
  reduce_onto_previous(plan, topology, WHOLE, hops);
  if (topology->rank == topology->root)
    plan_write(plan, output(WHOLE));
  else
    pass_on(plan, topology, hops);
}

/* A chain from the root, host by host, so that no host's link carries the message twice. */
void ring_broadcast(struct plan *plan, const struct topology *topology) {
  int position = topology->position[topology->rank];
  int previous = topology->by_host[(position + topology->ranks - 1) % topology->ranks];
  int next = topology->by_host[(position + 1) % topology->ranks];
  plan_step(plan);
  plan_read(plan, topology->rank == topology->root ? input(WHOLE) : from(previous));
  if (next != topology->root) plan_write(plan, to(next));
  plan_write(plan, output(WHOLE));
}

/* Swaps blocks with the two ranks at each distance round the ring, nearest first. */
void ring_all_to_all(struct plan *plan, const struct topology *topology) {
  plan->overwrites_input_early = true;
  plan_copy(plan, input(topology->rank), output(topology->rank));
  for (int distance = 1; distance <= topology->ranks / 2; distance++) {
    int ahead = topology_neighbour(topology, distance);
    int behind = topology_neighbour(topology, -distance);
    plan_copy(plan, input(ahead), to(ahead));
    if (behind != ahead) plan_copy(plan, input(behind), to(behind));
    plan_next_round(plan);
    plan_copy(plan, from(behind), output(behind));
    if (behind != ahead) plan_copy(plan, from(ahead), output(ahead));
    plan_next_round(plan);
  }
}
