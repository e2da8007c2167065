#include "mccl/plan/cost.h"

#include <assert.h>
#include <sys/param.h>

/* Only the ratios matter. A round takes as long as 8 KiB on shared memory, and as 16 KiB on a
 * network, where a core encrypts about 2 GB/s. Where ranks outnumber the cores, a round costs each
 * of them a turn on a core. */
static const struct link_costs SHARED_MEMORY = {.round_ps = 500000,
                                                .message_ps = 62500,
                                                .byte_ps = 60,
                                                .reduce_byte_ps = 2,
                                                .codec_byte_ps = 75};
static const struct link_costs OVERSUBSCRIBED = {.round_ps = 1500000,
                                                 .message_ps = 187500,
                                                 .byte_ps = 60,
                                                 .reduce_byte_ps = 6,
                                                 .codec_byte_ps = 75};
static const struct link_costs NETWORK = {.round_ps = 8000000,
                                          .message_ps = 1000000,
                                          .byte_ps = 400,
                                          .wire_byte_ps = 100,
                                          .codec_byte_ps = 500};

struct cost_model cost_model_for(const struct topology *topology, bool oversubscribed) {
  struct cost_model model = {.near = oversubscribed ? OVERSUBSCRIBED : SHARED_MEMORY};
  model.far = topology->hosts > 1 ? NETWORK : model.near;
  for (int host = 0; host < topology->hosts; host++)
    model.widest_host = MAX(model.widest_host, topology_host(topology, host).count);
  return model;
}

/* What the busiest rank sends and receives on one kind of link. Bytes count in one direction. */
struct traffic {
  cost_t rounds, messages, bytes;
  cost_t wire_bytes; /* of all ranks of its host */
};

struct work {
  struct traffic near, far;
  cost_t reduced_bytes;
};

/* The job and the call, in the letters of the formulas below. */
struct terms {
  cost_t n, h, m; /* ranks, hosts, and ranks on a host */
  cost_t s, p;    /* the count's bytes, as input and as partial values */
  cost_t k, b;    /* owners, and the bytes of their blocks */
  cost_t tile;
};

static struct traffic from_each(cost_t ranks, cost_t rounds, cost_t messages, cost_t bytes) {
  return (struct traffic){rounds, messages, bytes, ranks * bytes};
}

static cost_t divide_up(cost_t dividend, cost_t divisor) {
  return ((uint64_t)dividend + (uint64_t)divisor - 1) / (uint64_t)divisor;
}

static cost_t log2_up(cost_t n) {
  return n < 2 ? 0 : (cost_t)(64 - __builtin_clzll((uint64_t)n - 1));
}

enum bruck_phase { TO_OWNERS, FROM_OWNERS };

/* Adds the rounds that bring a block from each rank to each of k owners, or from each owner to all
 * ranks. Blocks are copied to their slots and back, which is priced as traffic within the host. */
static void add_bruck(struct work *work, struct terms t, enum bruck_phase phase) {
  for (cost_t weight = 1; weight < t.n; weight *= BRUCK_RADIX) {
    cost_t peers = MIN(BRUCK_RADIX - 1, divide_up(t.n, weight) - 1);
    cost_t each = phase == TO_OWNERS ? MAX(weight, divide_up(t.k, BRUCK_RADIX)) : MIN(weight, t.k);
    cost_t bytes = MIN(peers * each, t.n - 1) * t.b;
    bool all_take_part = weight < t.k;
    work->far.rounds++;
    work->far.messages += all_take_part ? 2 * peers : peers;
    work->far.bytes += bytes;
    work->far.wire_bytes += MIN(t.m, t.k) * bytes;
    work->near.bytes += bytes;
  }
  work->near.bytes += t.k * t.b;
}

static struct work bruck_work(enum algorithm algorithm, struct terms t) {
  struct work work = {0};
  if (algorithm == USE_bruck_gather || algorithm == USE_bruck_scatter) t.k = 1;
  add_bruck(&work, t, algorithm == USE_bruck_all_gather ? FROM_OWNERS : TO_OWNERS);
  if (algorithm == USE_bruck_all_reduce) add_bruck(&work, t, FROM_OWNERS);
  if (algorithm == USE_bruck_reduce && t.k > 1)
    add_bruck(&work, (struct terms){.n = t.k, .m = 1, .k = 1, .b = t.b}, TO_OWNERS);
  if (algorithm == USE_bruck_all_reduce || algorithm == USE_bruck_reduce ||
      algorithm == USE_bruck_reduce_scatter)
    work.reduced_bytes = t.n * t.b;
  return work;
}

static struct work two_level_work(enum algorithm algorithm, struct terms t) {
  cost_t served = divide_up(t.k, t.m); /* by each delegate */
  cost_t to_owner = (t.h - 1) * t.b;
  cost_t to_host = MIN(t.m, t.k) * to_owner;
  cost_t owned_elsewhere = t.s - MIN(t.s, t.m * t.b);
  switch (algorithm) {
  case USE_two_level_all_reduce_once:
    return (struct work){from_each(1, 2, 2 * (t.m - 1), 2 * (t.m - 1) * t.s),
                         from_each(1, 1, 2 * (t.h - 1), (t.h - 1) * t.p), t.m * t.s + t.h * t.p};
  case USE_two_level_reduce_once:
    return (struct work){from_each(1, 1, t.m - 1, (t.m - 1) * t.s),
                         from_each(1, 1, t.h - 1, (t.h - 1) * t.p), t.m * t.s + t.h * t.p};
  case USE_two_level_all_reduce:
    return (struct work){
        from_each(1, 2, 4 * served * (t.m - 1), 2 * t.s),
        {2, 2 * (t.h + served - 2), to_owner + (served - 1) * t.b, to_host + owned_elsewhere},
        (served * t.m + t.h) * t.b};
  case USE_two_level_reduce:
    return (struct work){
        from_each(1, 1, 2 * served * (t.m - 1), t.s),
        {2, t.h + served + t.k - 3, to_owner + owned_elsewhere, to_host + owned_elsewhere},
        (served * t.m + t.h) * t.b};
  case USE_two_level_reduce_scatter:
    return (struct work){from_each(1, 1, 2 * served * (t.m - 1), t.n * t.s),
                         from_each(t.m, 1, t.h + served - 2, (t.h - 1) * t.p), t.n * t.s};
  default:
    assert(algorithm == USE_two_level_all_gather);
    return (struct work){from_each(1, 1, 2 * served * (t.m - 1), t.n * t.s),
                         from_each(t.m, 1, t.h + served - 2, (t.h - 1) * t.s), 0};
  }
}

static struct work far_only(struct traffic far, cost_t reduced_bytes) {
  return (struct work){.far = far, .reduced_bytes = reduced_bytes};
}

static struct work work_of(enum algorithm algorithm, struct terms t) {
  cost_t peers = t.n - 1;
  cost_t through_owner = peers * t.b + t.s - t.b;
  switch (algorithm) {
  case USE_mesh_all_reduce:
    return far_only(from_each(t.m, 2, 2 * (peers + t.k - 1), through_owner), t.n * t.b);
  case USE_mesh_reduce:
    return far_only(from_each(t.m, 2, peers + 2 * (t.k - 1), through_owner), t.n * t.b);
  case USE_mesh_all_reduce_once:
  case USE_mesh_reduce_scatter:
    return far_only(from_each(t.m, 1, 2 * peers, peers * t.s), t.n * t.s);
  case USE_mesh_reduce_once: return far_only(from_each(1, 1, peers, peers * t.s), t.n * t.s);
  case USE_mesh_all_gather:
  case USE_mesh_all_to_all: return far_only(from_each(t.m, 1, 2 * peers, peers * t.s), 0);
  case USE_mesh_gather:
  case USE_mesh_scatter:
  case USE_mesh_broadcast: return far_only(from_each(1, 1, peers, peers * t.s), 0);
  case USE_mesh_barrier: return far_only(from_each(1, 1, 2 * peers, 0), 0);
  case USE_tree_barrier: return far_only(from_each(1, log2_up(t.n), 2 * log2_up(t.n), 0), 0);
  case USE_tree_broadcast:
    return far_only(from_each(t.m, log2_up(t.n), log2_up(t.n), log2_up(t.n) * t.s), 0);
  case USE_ring_broadcast: {
    /* Each further hop delays the whole message by its first tile. A chain that starts in the
     * middle of a host comes back to it. */
    cost_t far_hops = t.h > 1 ? MIN(t.h, peers) : peers;
    cost_t tile = MIN(t.s, t.tile);
    return (struct work){
        from_each(1, peers - far_hops, peers - far_hops, (peers - far_hops) * tile),
        from_each(1, far_hops, far_hops, t.s + (far_hops - 1) * tile), 0};
  }
  case USE_bruck_all_reduce:
  case USE_bruck_reduce:
  case USE_bruck_reduce_scatter:
  case USE_bruck_all_gather:
  case USE_bruck_all_to_all:
  case USE_bruck_gather:
  case USE_bruck_scatter: return bruck_work(algorithm, t);
  default: return two_level_work(algorithm, t);
  }
}

static cost_t price(const struct link_costs *costs, const struct traffic *traffic) {
  return traffic->rounds * costs->round_ps + traffic->messages * costs->message_ps +
         traffic->bytes * costs->byte_ps + traffic->wire_bytes * costs->wire_byte_ps;
}

cost_t cost_of(const struct cost_model *model, const struct topology *topology,
               enum algorithm algorithm, const struct call_size *size) {
  struct terms terms = {.n = (cost_t)topology->ranks,
                        .h = (cost_t)topology->hosts,
                        .m = (cost_t)model->widest_host,
                        .s = size->bytes,
                        .p = size->partial_bytes,
                        .k = (cost_t)size->owners,
                        .b = size->block_bytes,
                        .tile = size->tile_bytes};
  struct work work = work_of(algorithm, terms);
  return price(&model->near, &work.near) + price(&model->far, &work.far) +
         work.reduced_bytes *
             (size->is_quantized ? model->far.codec_byte_ps : model->far.reduce_byte_ps);
}
