/* Mesh algorithms: every block goes straight to the rank that needs it. */
#include "mccl/plan/algorithms/algorithms.h"

/* Opens a step that reduces this block from all ranks, in rank order. */
static void reduce_all(struct plan *plan, const struct topology *topology, int block) {
  plan_step(plan);
  for (int rank = 0; rank < topology->ranks; rank++)
    plan_read(plan, rank == topology->rank ? input(block) : from(rank));
}

static void write_to_peers(struct plan *plan, const struct topology *topology) {
  for_each_peer(peer, topology) plan_write(plan, to(peer));
}

/* Opens a step that sends the whole input to all peers. */
static void send_to_all(struct plan *plan, const struct topology *topology) {
  plan_step(plan);
  plan_read(plan, input(WHOLE));
  write_to_peers(plan, topology);
}

static void send_each_its_block(struct plan *plan, const struct topology *topology) {
  for_each_peer(peer, topology) plan_copy(plan, input(peer), to(peer));
}

static void receive_each_ones_block(struct plan *plan, const struct topology *topology) {
  for_each_peer(peer, topology) plan_copy(plan, from(peer), output(peer));
}

/* Rank r owns block r. Leaves the step that reduces it open, for its sinks. */
static void collect_own_block(struct plan *plan, const struct topology *topology) {
  send_each_its_block(plan, topology);
  plan_next_round(plan);
  reduce_all(plan, topology, topology->rank);
}

void mesh_reduce_scatter(struct plan *plan, const struct topology *topology) {
  collect_own_block(plan, topology);
  plan_write(plan, output(WHOLE));
}

void mesh_all_reduce(struct plan *plan, const struct topology *topology) {
  collect_own_block(plan, topology);
  write_to_peers(plan, topology);
  plan_write(plan, output(topology->rank));
  plan_next_round(plan);
  receive_each_ones_block(plan, topology);
}

void mesh_all_reduce_once(struct plan *plan, const struct topology *topology) {
  plan->overwrites_input_early = true;
  if (topology->ranks > 1) send_to_all(plan, topology);
  plan_next_round(plan);
  reduce_all(plan, topology, WHOLE);
  plan_write(plan, output(WHOLE));
}

void mesh_reduce(struct plan *plan, const struct topology *topology) {
  bool is_root = topology->rank == topology->root;
  collect_own_block(plan, topology);
  plan_write(plan, is_root ? output(topology->rank) : to(topology->root));
  plan_next_round(plan);
  if (is_root) receive_each_ones_block(plan, topology);
}

void mesh_reduce_once(struct plan *plan, const struct topology *topology) {
  if (topology->rank != topology->root) {
    plan_copy(plan, input(WHOLE), to(topology->root));
    return;
  }
  reduce_all(plan, topology, WHOLE);
  plan_write(plan, output(WHOLE));
}

void mesh_all_gather(struct plan *plan, const struct topology *topology) {
  send_to_all(plan, topology);
  plan_write(plan, output(topology->rank));
  receive_each_ones_block(plan, topology);
}

/* Round k brings block rank + k, for an executor that runs it round by round. */
void mesh_all_gather_in_turn(struct plan *plan, const struct topology *topology) {
  plan_copy(plan, input(WHOLE), output(topology->rank));
  for (int k = 1; k < topology->ranks; k++) {
    int source = topology_neighbour(topology, k);
    plan_next_round(plan);
    plan_copy(plan, input(WHOLE), to(topology_neighbour(topology, -k)));
    plan_copy(plan, from(source), output(source));
  }
}

/* Two rounds, because in place a block must leave before its replacement arrives. */
void mesh_all_to_all(struct plan *plan, const struct topology *topology) {
  plan->overwrites_input_early = true;
  send_each_its_block(plan, topology);
  plan_copy(plan, input(topology->rank), output(topology->rank));
  plan_next_round(plan);
  receive_each_ones_block(plan, topology);
}

void mesh_broadcast(struct plan *plan, const struct topology *topology) {
  if (topology->rank != topology->root) {
    plan_copy(plan, from(topology->root), output(WHOLE));
    return;
  }
  send_to_all(plan, topology);
  plan_write(plan, output(WHOLE));
}

void mesh_gather(struct plan *plan, const struct topology *topology) {
  bool is_root = topology->rank == topology->root;
  plan_copy(plan, input(WHOLE), is_root ? output(topology->rank) : to(topology->root));
  if (is_root) receive_each_ones_block(plan, topology);
}

void mesh_scatter(struct plan *plan, const struct topology *topology) {
  bool is_root = topology->rank == topology->root;
  if (is_root) send_each_its_block(plan, topology);
  plan_copy(plan, is_root ? input(topology->rank) : from(topology->root), output(WHOLE));
}

/* Both buffers are empty, so only headers travel. */
void mesh_barrier(struct plan *plan, const struct topology *topology) {
  for_each_peer(peer, topology) plan_copy(plan, input(WHOLE), to(peer));
  for_each_peer(peer, topology) plan_copy(plan, from(peer), output(WHOLE));
}
