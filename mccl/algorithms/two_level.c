/* Algorithms for several hosts with several ranks: a block crosses the network once for each host.
 *
 * Every host has a delegate for each block. It folds its host's inputs for the block's owner, and
 * hands the owner's result to its host. */
#include "mccl/algorithms/algorithms.h"

static struct rank_list own_host(const struct shape *shape) {
  return shape_host(shape, shape->host_of[shape->rank]);
}

/* The owners of a host are dealt out to the ranks of another in turn. An owner serves its own. */
static int delegate(const struct shape *shape, int host, int owner) {
  struct rank_list members = shape_host(shape, host);
  int place = shape->position[owner] - shape->host_start[shape->host_of[owner]];
  return members.ranks[place % members.count];
}

static int local_delegate(const struct shape *shape, int owner) {
  return delegate(shape, shape->host_of[shape->rank], owner);
}

/* A host of one rank has nothing to fold, and sends its plain input. */
static struct operand across(struct rank_list sending_host, int peer) {
  return sending_host.count > 1 ? wide(to(peer)) : to(peer);
}

/* Opens a step that folds this block from the ranks of this host. */
static void fold_host(struct plan *plan, const struct shape *shape, int block) {
  struct rank_list members = own_host(shape);
  plan_step(plan);
  for (int i = 0; i < members.count; i++)
    plan_read(plan, members.ranks[i] == shape->rank ? input(block) : from(members.ranks[i]));
}

/* Opens a step that folds what the delegates for `owner` hold of this block, in host order. */
static void fold_hosts(struct plan *plan, const struct shape *shape, int block, int owner) {
  plan_next_round(plan);
  plan_step(plan);
  for (int host = 0; host < shape->hosts; host++) {
    struct rank_list members = shape_host(shape, host);
    if (host != shape->host_of[shape->rank])
      plan_read(plan, across(members, delegate(shape, host, owner)));
    else
      plan_read(plan, members.count > 1 ? scratch(block) : input(block));
  }
}

static void write_to_host(struct plan *plan, const struct shape *shape) {
  struct rank_list members = own_host(shape);
  for (int i = 0; i < members.count; i++)
    if (members.ranks[i] != shape->rank) plan_write(plan, to(members.ranks[i]));
}

static void write_to_delegates(struct plan *plan, const struct shape *shape, int owner,
                               bool folded) {
  for (int host = 0; host < shape->hosts; host++) {
    if (host == shape->host_of[shape->rank]) continue;
    int peer = delegate(shape, host, owner);
    plan_write(plan, folded ? to(peer) : across(own_host(shape), peer));
  }
}

/* Visits all owners, in batches that have one for each delegate here, so that a round puts one
 * message on each link. This host's own come first or last, as `start` is 0 or 1. */
static void for_each_batch(struct plan *plan, const struct shape *shape, int start,
                           void (*visit)(struct plan *, const struct shape *, struct rank_list)) {
  int size = own_host(shape).count;
  for (int k = start; k < start + shape->hosts; k++) {
    struct rank_list owners = shape_host(shape, (shape->host_of[shape->rank] + k) % shape->hosts);
    for (int first = 0; first < owners.count; first += size) {
      int left = owners.count - first;
      visit(plan, shape, (struct rank_list){owners.ranks + first, left < size ? left : size});
    }
  }
}

static void collect_batch(struct plan *plan, const struct shape *shape, struct rank_list owners) {
  int served = -1;
  for (int i = 0; i < owners.count; i++) {
    int owner = owners.ranks[i];
    if (local_delegate(shape, owner) == shape->rank)
      served = owner;
    else
      plan_copy(plan, input(owner), to(local_delegate(shape, owner)));
  }
  if (served < 0 || (served == shape->rank && own_host(shape).count == 1)) return;
  fold_host(plan, shape, served);
  plan_write(plan, served == shape->rank ? scratch(served) : across(own_host(shape), served));
}

static void spread_batch(struct plan *plan, const struct shape *shape, struct rank_list owners) {
  for (int i = 0; i < owners.count; i++) {
    int owner = owners.ranks[i];
    if (owner == shape->rank || local_delegate(shape, owner) != shape->rank) continue;
    plan_copy(plan, from(owner), output(owner));
    write_to_host(plan, shape);
  }
  for (int i = 0; i < owners.count; i++) {
    int owner = owners.ranks[i];
    if (local_delegate(shape, owner) != shape->rank)
      plan_copy(plan, from(local_delegate(shape, owner)), output(owner));
  }
}

/* Leaves the step that yields this rank's block open, for its sinks. */
static void collect_own_block(struct plan *plan, const struct shape *shape) {
  for_each_batch(plan, shape, 1, collect_batch);
  fold_hosts(plan, shape, shape->rank, shape->rank);
}

/* Ends the open step, which yields this rank's block, and brings in all the others. */
static void spread_blocks(struct plan *plan, const struct shape *shape) {
  write_to_delegates(plan, shape, shape->rank, true);
  write_to_host(plan, shape);
  plan_write(plan, output(shape->rank));
  plan_next_round(plan);
  for_each_batch(plan, shape, 0, spread_batch);
}

void two_level_all_reduce(struct plan *plan, const struct shape *shape) {
  collect_own_block(plan, shape);
  spread_blocks(plan, shape);
}

void two_level_reduce_scatter(struct plan *plan, const struct shape *shape) {
  collect_own_block(plan, shape);
  plan_write(plan, output(WHOLE));
}

void two_level_all_gather(struct plan *plan, const struct shape *shape) {
  plan_step(plan);
  plan_read(plan, input(WHOLE));
  spread_blocks(plan, shape);
}

void two_level_reduce(struct plan *plan, const struct shape *shape) {
  collect_own_block(plan, shape);
  if (shape->rank != shape->root) {
    plan_write(plan, to(shape->root));
    return;
  }
  plan_write(plan, output(shape->rank));
  plan_next_round(plan);
  for_each_peer(peer, shape) plan_copy(plan, from(peer), output(peer));
}

void two_level_reduce_once(struct plan *plan, const struct shape *shape) {
  int leader = local_delegate(shape, shape->root);
  if (shape->rank != leader) {
    plan_copy(plan, input(WHOLE), to(leader));
    return;
  }
  if (shape->rank != shape->root) {
    fold_host(plan, shape, WHOLE);
    plan_write(plan, across(own_host(shape), shape->root));
    return;
  }
  if (own_host(shape).count > 1) {
    fold_host(plan, shape, WHOLE);
    plan_write(plan, scratch(WHOLE));
  }
  fold_hosts(plan, shape, WHOLE, shape->root);
  plan_write(plan, output(WHOLE));
}

/* The delegates for rank 0, who are the first ranks of their hosts, exchange and all fold. */
void two_level_all_reduce_once(struct plan *plan, const struct shape *shape) {
  plan->overtakes_peers = true;
  int leader = local_delegate(shape, 0);
  if (shape->rank != leader) {
    plan_copy(plan, input(WHOLE), to(leader));
    plan_next_round(plan);
    plan_copy(plan, from(leader), output(WHOLE));
    return;
  }
  fold_host(plan, shape, WHOLE);
  write_to_delegates(plan, shape, 0, false);
  if (own_host(shape).count > 1) plan_write(plan, scratch(WHOLE));
  fold_hosts(plan, shape, WHOLE, 0);
  write_to_host(plan, shape);
  plan_write(plan, output(WHOLE));
}
