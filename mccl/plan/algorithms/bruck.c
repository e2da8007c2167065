/* Bruck's algorithms, for small blocks among many ranks: a logarithmic number of rounds, each with
 * a few messages of many blocks.
 *
 * A block's distance round the ring is written in base BRUCK_RADIX, and round k moves the block by
 * its kth digit. With one sender or one receiver, the paths form a tree. No value is reduced on its
 * way, so the owner of a block can add all inputs in the usual order. */
#include "mccl/plan/algorithms/algorithms.h"

/* `count` ranks round the ring, from `first` on. */
struct arc {
  int first, count;
};

/* Each sender has a block for each receiver. */
struct exchange {
  enum value_kind kind;
  struct arc senders, receivers;
};

/* The blocks whose distance has this digit, at the place whose value is `weight`. */
struct hop {
  int weight, digit;
};

static int wrap(const struct topology *topology, int rank) {
  return (rank % topology->ranks + topology->ranks) % topology->ranks;
}

static bool is_on(const struct topology *topology, struct arc arc, int rank) {
  return wrap(topology, rank - arc.first) < arc.count;
}

static struct arc all_ranks(const struct topology *topology) {
  return (struct arc){0, topology->ranks};
}

static struct arc only_root(const struct topology *topology) {
  return (struct arc){topology->root, 1};
}

/* The root owns block 0, so that a reduction with one owner ends there. */
static struct arc owners(const struct topology *topology) {
  return (struct arc){topology->root, topology->owners};
}

/* Where this rank keeps the block that travels `distance`, before the round of this weight. In one
 * round it both sends and receives such a block, so hops alternate between two sets of slots. A
 * block that has arrived is in the slot that has its sender's number. */
static struct operand in_transit(const struct topology *topology, enum value_kind kind,
                                 int distance, int weight) {
  int hops_left = 0;
  for (int rest = distance / weight; rest > 0; rest /= BRUCK_RADIX)
    hops_left += rest % BRUCK_RADIX > 0;
  return slot(kind, topology_neighbour(topology, -distance) + hops_left % 2 * topology->ranks);
}

static struct operand bound_for(const struct topology *topology, enum value_kind kind, int rank) {
  return in_transit(topology, kind, wrap(topology, rank - topology->rank), 1);
}

/* Whether there is a block that travels `distance` and is at `holder` when it makes this hop. */
static bool takes_hop(const struct topology *topology, struct exchange exchange, struct hop hop,
                      int holder, int distance) {
  int sender = holder - distance % hop.weight;
  return distance / hop.weight % BRUCK_RADIX == hop.digit &&
         is_on(topology, exchange.senders, sender) &&
         is_on(topology, exchange.receivers, sender + distance);
}

static void send_hop(struct plan *plan, const struct topology *topology, struct exchange exchange,
                     struct hop hop) {
  int blocks = 0;
  for (int distance = topology->ranks - 1; distance > 0; distance--) {
    if (!takes_hop(topology, exchange, hop, topology->rank, distance)) continue;
    if (blocks++ == 0) plan_step(plan);
    plan_read(plan, in_transit(topology, exchange.kind, distance, hop.weight));
  }
  if (blocks > 0) plan_write(plan, to(topology_neighbour(topology, hop.digit * hop.weight)));
}

static void receive_hop(struct plan *plan, const struct topology *topology,
                        struct exchange exchange, struct hop hop) {
  int peer = topology_neighbour(topology, -hop.digit * hop.weight);
  int blocks = 0;
  for (int distance = topology->ranks - 1; distance > 0; distance--) {
    if (!takes_hop(topology, exchange, hop, peer, distance)) continue;
    if (blocks++ == 0) {
      plan_step(plan);
      plan_read(plan, from(peer));
    }
    plan_write(plan, in_transit(topology, exchange.kind, distance, hop.weight * BRUCK_RADIX));
  }
}

static bool is_within_ring(const struct topology *topology, struct hop hop) {
  return hop.digit < BRUCK_RADIX && hop.digit * hop.weight < topology->ranks;
}

/* Takes each block from its sender's bound_for to its receiver. */
static void route(struct plan *plan, const struct topology *topology, struct exchange exchange) {
  for (int weight = 1; weight < topology->ranks; weight *= BRUCK_RADIX) {
    plan_next_round(plan);
    for (struct hop hop = {weight, 1}; is_within_ring(topology, hop); hop.digit++)
      send_hop(plan, topology, exchange, hop);
    for (struct hop hop = {weight, 1}; is_within_ring(topology, hop); hop.digit++)
      receive_hop(plan, topology, exchange, hop);
  }
  plan_next_round(plan);
}

/* Before a hop, `holder` has the blocks of the `weight` ranks that end with itself. It passes on
 * those that will not come full circle. */
static void spread_hop(struct plan *plan, const struct topology *topology, enum value_kind kind,
                       struct hop hop, bool sends) {
  int length = hop.digit * hop.weight;
  int holder = sends ? topology->rank : topology_neighbour(topology, -length);
  int blocks = 0;
  for (int behind = hop.weight - 1; behind >= 0; behind--) {
    int block = wrap(topology, holder - behind);
    if (behind + length >= topology->ranks || block >= topology->owners) continue;
    if (blocks++ == 0) {
      plan_step(plan);
      if (!sends) plan_read(plan, from(holder));
    }
    (sends ? plan_read : plan_write)(plan, slot(kind, block));
  }
  if (sends && blocks > 0) plan_write(plan, to(topology_neighbour(topology, length)));
}

/* Owner r has slot r. Copies all of these slots to every rank, and then to its output. */
static void spread(struct plan *plan, const struct topology *topology, enum value_kind kind) {
  for (int weight = 1; weight < topology->ranks; weight *= BRUCK_RADIX) {
    plan_next_round(plan);
    for (struct hop hop = {weight, 1}; is_within_ring(topology, hop); hop.digit++)
      spread_hop(plan, topology, kind, hop, true);
    for (struct hop hop = {weight, 1}; is_within_ring(topology, hop); hop.digit++)
      spread_hop(plan, topology, kind, hop, false);
  }
  plan_next_round(plan);
  plan_copy(plan, run_of(slot(kind, 0), topology->owners), run_of(output(0), topology->owners));
}

/* The input has a block for each receiver. */
static void deal_input(struct plan *plan, const struct topology *topology, struct arc senders,
                       struct arc receivers) {
  for (int block = 0; is_on(topology, senders, topology->rank) && block < receivers.count; block++)
    plan_copy(plan, input(block), bound_for(topology, VALUE_INPUT, receivers.first + block));
  route(plan, topology, (struct exchange){VALUE_INPUT, senders, receivers});
}

/* The output has a block for each sender. */
static void store_arrivals(struct plan *plan, const struct topology *topology, enum value_kind kind,
                           struct arc senders) {
  int wrapped = senders.first + senders.count - topology->ranks;
  int head = wrapped > 0 ? senders.count - wrapped : senders.count;
  plan_copy(plan, run_of(slot(kind, senders.first), head), run_of(output(0), head));
  if (wrapped > 0) plan_copy(plan, run_of(slot(kind, 0), wrapped), run_of(output(head), wrapped));
}

/* Reduces the blocks that have arrived from all ranks: within each host, and then over hosts. */
static void reduce_arrivals(struct plan *plan, const struct topology *topology,
                            struct operand sink) {
  if (!topology_has_two_levels(topology)) {
    plan_copy(plan, run_of(slot(VALUE_INPUT, 0), topology->ranks), sink);
    return;
  }
  for (int host = 0; host < topology->hosts; host++) {
    struct rank_list members = topology_host(topology, host);
    if (members.count == 1) continue;
    plan_step(plan);
    for (int i = 0; i < members.count; i++) plan_read(plan, slot(VALUE_INPUT, members.ranks[i]));
    plan_write(plan, slot(VALUE_PARTIAL, host));
  }
  plan_next_round(plan);
  plan_step(plan);
  for (int host = 0; host < topology->hosts; host++) {
    struct rank_list members = topology_host(topology, host);
    plan_read(plan,
              members.count > 1 ? slot(VALUE_PARTIAL, host) : slot(VALUE_INPUT, members.ranks[0]));
  }
  plan_write(plan, sink);
}

void bruck_all_reduce(struct plan *plan, const struct topology *topology) {
  deal_input(plan, topology, all_ranks(topology), owners(topology));
  if (is_on(topology, owners(topology), topology->rank))
    reduce_arrivals(plan, topology, slot(VALUE_RESULT, topology->rank));
  spread(plan, topology, VALUE_RESULT);
}

void bruck_reduce(struct plan *plan, const struct topology *topology) {
  deal_input(plan, topology, all_ranks(topology), owners(topology));
  if (is_on(topology, owners(topology), topology->rank))
    reduce_arrivals(plan, topology, bound_for(topology, VALUE_RESULT, topology->root));
  route(plan, topology, (struct exchange){VALUE_RESULT, owners(topology), only_root(topology)});
  if (topology->rank == topology->root)
    store_arrivals(plan, topology, VALUE_RESULT, owners(topology));
}

void bruck_reduce_scatter(struct plan *plan, const struct topology *topology) {
  deal_input(plan, topology, all_ranks(topology), all_ranks(topology));
  reduce_arrivals(plan, topology, output(0));
}

void bruck_all_gather(struct plan *plan, const struct topology *topology) {
  plan_copy(plan, input(0), slot(VALUE_INPUT, topology->rank));
  spread(plan, topology, VALUE_INPUT);
}

void bruck_all_to_all(struct plan *plan, const struct topology *topology) {
  deal_input(plan, topology, all_ranks(topology), all_ranks(topology));
  store_arrivals(plan, topology, VALUE_INPUT, all_ranks(topology));
}

void bruck_gather(struct plan *plan, const struct topology *topology) {
  deal_input(plan, topology, all_ranks(topology), only_root(topology));
  if (topology->rank == topology->root)
    store_arrivals(plan, topology, VALUE_INPUT, all_ranks(topology));
}

void bruck_scatter(struct plan *plan, const struct topology *topology) {
  deal_input(plan, topology, only_root(topology), all_ranks(topology));
  store_arrivals(plan, topology, VALUE_INPUT, only_root(topology));
}
