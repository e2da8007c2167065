/* Algorithms for several hosts with several ranks: a block crosses the network once for each host.
 *
 * Every host has a delegate for each block. It reduces its host's inputs for the block's owner, and
 * hands the owner's result to its host. */
#include "mccl/plan/algorithms/algorithms.h"

static struct rank_list own_host(const struct topology *topology) {
  return topology_host(topology, topology->host_of[topology->rank]);
}

/* Returns the rank on `host` that handles the block of `owner`. The owners on one host are assigned
 * round-robin to the ranks of another, and on its own host an owner is its own delegate. */
static int delegate(const struct topology *topology, int host, int owner) {
  struct rank_list members = topology_host(topology, host);
  int place = topology->position[owner] - topology->host_start[topology->host_of[owner]];
  return members.ranks[place % members.count];
}

static int local_delegate(const struct topology *topology, int owner) {
  return delegate(topology, topology->host_of[topology->rank], owner);
}

/* A host of one rank has nothing to reduce, and sends its plain input. */
static struct operand across(struct rank_list sending_host, int peer) {
  return sending_host.count > 1 ? partial(to(peer)) : to(peer);
}

/* Opens a step that reduces this block from the ranks of this host. */
static void reduce_host(struct plan *plan, const struct topology *topology, int block) {
  struct rank_list members = own_host(topology);
  plan_step(plan);
  for (int i = 0; i < members.count; i++)
    plan_read(plan, members.ranks[i] == topology->rank ? input(block) : from(members.ranks[i]));
}

/* Opens a step that reduces what the delegates for `owner` hold of this block, in host order. */
static void reduce_hosts(struct plan *plan, const struct topology *topology, int block, int owner) {
  plan_next_round(plan);
  plan_step(plan);
  for (int host = 0; host < topology->hosts; host++) {
    struct rank_list members = topology_host(topology, host);
    if (host != topology->host_of[topology->rank])
      plan_read(plan, across(members, delegate(topology, host, owner)));
    else
      plan_read(plan, members.count > 1 ? scratch(block) : input(block));
  }
}

static void write_to_host(struct plan *plan, const struct topology *topology) {
  struct rank_list members = own_host(topology);
  for (int i = 0; i < members.count; i++)
    if (members.ranks[i] != topology->rank) plan_write(plan, to(members.ranks[i]));
}

static void write_to_delegates(struct plan *plan, const struct topology *topology, int owner,
                               bool reduced) {
  for (int host = 0; host < topology->hosts; host++) {
    if (host == topology->host_of[topology->rank]) continue;
    int peer = delegate(topology, host, owner);
    plan_write(plan, reduced ? to(peer) : across(own_host(topology), peer));
  }
}

/* Visits all owners in batches that hold one owner for each delegate on this host, so that a round
 * puts one message on each link. This host's own owners come first if `start` is 0, and last if it
 * is 1. */
static void for_each_batch(struct plan *plan, const struct topology *topology, int start,
                           void (*visit)(struct plan *, const struct topology *,
                                         struct rank_list)) {
  int size = own_host(topology).count;
  for (int k = start; k < start + topology->hosts; k++) {
    struct rank_list owners =
        topology_host(topology, (topology->host_of[topology->rank] + k) % topology->hosts);
    for (int first = 0; first < owners.count; first += size) {
      int left = owners.count - first;
      visit(plan, topology, (struct rank_list){owners.ranks + first, left < size ? left : size});
    }
  }
}

static void collect_batch(struct plan *plan, const struct topology *topology,
                          struct rank_list owners) {
  int served = -1;
  for (int i = 0; i < owners.count; i++) {
    int owner = owners.ranks[i];
    if (local_delegate(topology, owner) == topology->rank)
      served = owner;
    else
      plan_copy(plan, input(owner), to(local_delegate(topology, owner)));
  }
  if (served < 0 || (served == topology->rank && own_host(topology).count == 1)) return;
  reduce_host(plan, topology, served);
  plan_write(plan, served == topology->rank ? scratch(served) : across(own_host(topology), served));
}

static void spread_batch(struct plan *plan, const struct topology *topology,
                         struct rank_list owners) {
  for (int i = 0; i < owners.count; i++) {
    int owner = owners.ranks[i];
    if (owner == topology->rank || local_delegate(topology, owner) != topology->rank) continue;
    plan_copy(plan, from(owner), output(owner));
    write_to_host(plan, topology);
  }
  for (int i = 0; i < owners.count; i++) {
    int owner = owners.ranks[i];
    if (local_delegate(topology, owner) != topology->rank)
      plan_copy(plan, from(local_delegate(topology, owner)), output(owner));
  }
}

/* Leaves the step that yields this rank's block open, for its sinks. */
static void collect_own_block(struct plan *plan, const struct topology *topology) {
  for_each_batch(plan, topology, 1, collect_batch);
  reduce_hosts(plan, topology, topology->rank, topology->rank);
}

/* Ends the open step, which yields this rank's block, and brings in all the others. */
static void spread_blocks(struct plan *plan, const struct topology *topology) {
  write_to_delegates(plan, topology, topology->rank, true);
  write_to_host(plan, topology);
  plan_write(plan, output(topology->rank));
  plan_next_round(plan);
  for_each_batch(plan, topology, 0, spread_batch);
}

void two_level_all_reduce(struct plan *plan, const struct topology *topology) {
  collect_own_block(plan, topology);
  spread_blocks(plan, topology);
}

void two_level_reduce_scatter(struct plan *plan, const struct topology *topology) {
  collect_own_block(plan, topology);
  plan_write(plan, output(WHOLE));
}

void two_level_all_gather(struct plan *plan, const struct topology *topology) {
  plan_step(plan);
  plan_read(plan, input(WHOLE));
  spread_blocks(plan, topology);
}

void two_level_reduce(struct plan *plan, const struct topology *topology) {
  collect_own_block(plan, topology);
  if (topology->rank != topology->root) {
    plan_write(plan, to(topology->root));
    return;
  }
  plan_write(plan, output(topology->rank));
  plan_next_round(plan);
  for_each_peer(peer, topology) plan_copy(plan, from(peer), output(peer));
}

void two_level_reduce_once(struct plan *plan, const struct topology *topology) {
  int leader = local_delegate(topology, topology->root);
  if (topology->rank != leader) {
    plan_copy(plan, input(WHOLE), to(leader));
    return;
  }
  if (topology->rank != topology->root) {
    reduce_host(plan, topology, WHOLE);
    plan_write(plan, across(own_host(topology), topology->root));
    return;
  }
  if (own_host(topology).count > 1) {
    reduce_host(plan, topology, WHOLE);
    plan_write(plan, scratch(WHOLE));
  }
  reduce_hosts(plan, topology, WHOLE, topology->root);
  plan_write(plan, output(WHOLE));
}

/* The first rank of each host, which is its delegate for rank 0, exchanges its host's sum with the
 * others. Each of them then reduces all the sums. */
void two_level_all_reduce_once(struct plan *plan, const struct topology *topology) {
  plan->overwrites_input_early = true;
  int leader = local_delegate(topology, 0);
  if (topology->rank != leader) {
    plan_copy(plan, input(WHOLE), to(leader));
    plan_next_round(plan);
    plan_copy(plan, from(leader), output(WHOLE));
    return;
  }
  reduce_host(plan, topology, WHOLE);
  write_to_delegates(plan, topology, 0, false);
  if (own_host(topology).count > 1) plan_write(plan, scratch(WHOLE));
  reduce_hosts(plan, topology, WHOLE, 0);
  write_to_host(plan, topology);
  plan_write(plan, output(WHOLE));
}
