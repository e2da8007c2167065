/* Mesh algorithms: every block goes straight to the rank that needs it. */
#include "mccl/algorithms/algorithms.h"

/* Opens a step that folds this block from all ranks, in rank order. */
static void fold_all(struct plan *plan, const struct shape *shape, int block) {
  plan_step(plan);
  for (int rank = 0; rank < shape->ranks; rank++)
    plan_read(plan, rank == shape->rank ? input(block) : from(rank));
}

static void write_to_peers(struct plan *plan, const struct shape *shape) {
  for_each_peer(peer, shape) plan_write(plan, to(peer));
}

/* Opens a step that sends the whole input to all peers. */
static void send_to_all(struct plan *plan, const struct shape *shape) {
  plan_step(plan);
  plan_read(plan, input(WHOLE));
  write_to_peers(plan, shape);
}

static void send_each_its_block(struct plan *plan, const struct shape *shape) {
  for_each_peer(peer, shape) plan_copy(plan, input(peer), to(peer));
}

static void receive_each_ones_block(struct plan *plan, const struct shape *shape) {
  for_each_peer(peer, shape) plan_copy(plan, from(peer), output(peer));
}

/* Rank r owns block r. Leaves the step that folds it open, for its sinks. */
static void collect_own_block(struct plan *plan, const struct shape *shape) {
  send_each_its_block(plan, shape);
  plan_next_round(plan);
  fold_all(plan, shape, shape->rank);
}

void mesh_reduce_scatter(struct plan *plan, const struct shape *shape) {
  collect_own_block(plan, shape);
  plan_write(plan, output(WHOLE));
}

void mesh_all_reduce(struct plan *plan, const struct shape *shape) {
  collect_own_block(plan, shape);
  write_to_peers(plan, shape);
  plan_write(plan, output(shape->rank));
  plan_next_round(plan);
  receive_each_ones_block(plan, shape);
}

void mesh_all_reduce_once(struct plan *plan, const struct shape *shape) {
  plan->overtakes_peers = true;
  if (shape->ranks > 1) send_to_all(plan, shape);
  plan_next_round(plan);
  fold_all(plan, shape, WHOLE);
  plan_write(plan, output(WHOLE));
}

void mesh_reduce(struct plan *plan, const struct shape *shape) {
  bool is_root = shape->rank == shape->root;
  collect_own_block(plan, shape);
  plan_write(plan, is_root ? output(shape->rank) : to(shape->root));
  plan_next_round(plan);
  if (is_root) receive_each_ones_block(plan, shape);
}

void mesh_reduce_once(struct plan *plan, const struct shape *shape) {
  if (shape->rank != shape->root) {
    plan_copy(plan, input(WHOLE), to(shape->root));
    return;
  }
  fold_all(plan, shape, WHOLE);
  plan_write(plan, output(WHOLE));
}

void mesh_all_gather(struct plan *plan, const struct shape *shape) {
  send_to_all(plan, shape);
  plan_write(plan, output(shape->rank));
  receive_each_ones_block(plan, shape);
}

/* Round k brings block rank + k, for an executor that runs it round by round. */
void mesh_all_gather_in_turn(struct plan *plan, const struct shape *shape) {
  plan_copy(plan, input(WHOLE), output(shape->rank));
  for (int k = 1; k < shape->ranks; k++) {
    int source = shape_neighbour(shape, k);
    plan_next_round(plan);
    plan_copy(plan, input(WHOLE), to(shape_neighbour(shape, -k)));
    plan_copy(plan, from(source), output(source));
  }
}

/* Two rounds, because in place a block must leave before its replacement lands. */
void mesh_all_to_all(struct plan *plan, const struct shape *shape) {
  plan->overtakes_peers = true;
  send_each_its_block(plan, shape);
  plan_copy(plan, input(shape->rank), output(shape->rank));
  plan_next_round(plan);
  receive_each_ones_block(plan, shape);
}

void mesh_broadcast(struct plan *plan, const struct shape *shape) {
  if (shape->rank != shape->root) {
    plan_copy(plan, from(shape->root), output(WHOLE));
    return;
  }
  send_to_all(plan, shape);
  plan_write(plan, output(WHOLE));
}

void mesh_gather(struct plan *plan, const struct shape *shape) {
  bool is_root = shape->rank == shape->root;
  plan_copy(plan, input(WHOLE), is_root ? output(shape->rank) : to(shape->root));
  if (is_root) receive_each_ones_block(plan, shape);
}

void mesh_scatter(struct plan *plan, const struct shape *shape) {
  bool is_root = shape->rank == shape->root;
  if (is_root) send_each_its_block(plan, shape);
  plan_copy(plan, is_root ? input(shape->rank) : from(shape->root), output(WHOLE));
}

/* Both buffers are empty, so only headers travel. */
void mesh_barrier(struct plan *plan, const struct shape *shape) {
  for_each_peer(peer, shape) plan_copy(plan, input(WHOLE), to(peer));
  for_each_peer(peer, shape) plan_copy(plan, from(peer), output(WHOLE));
}
