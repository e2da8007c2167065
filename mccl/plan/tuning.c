#include "mccl/plan/tuning.h"

#define KIB ((size_t)1024)

static const struct link_profile {
  size_t min_tile_bytes, max_tile_bytes;
  size_t cached_bytes; /* of a rank's links together, where that is what limits a tile */
  size_t max_messages; /* in a link: enough to cover its round trip */
  size_t round_cost_bytes;
  size_t oversubscribed_round_cost_bytes; /* a round then costs every rank a turn on a core */
} shared_memory = {.min_tile_bytes = 32 * KIB,
                   .max_tile_bytes = 256 * KIB,
                   .cached_bytes = 1024 * KIB,
                   .max_messages = 4,
                   .round_cost_bytes = 8 * KIB,
                   .oversubscribed_round_cost_bytes = 24 * KIB},
  /* An encrypted tile fits in one segmented UDP send. */
    network = {.min_tile_bytes = 60 * KIB,
               .max_tile_bytes = 60 * KIB,
               .max_messages = 64,
               .round_cost_bytes = 16 * KIB,
               .oversubscribed_round_cost_bytes = 16 * KIB};

enum {
  BUDGET_BYTES = 7 << 20, /* for all of a rank's collective links, in each direction */
  MIN_TILE_BYTES = 4096,
  MIN_MESSAGES = 4,
  TRANSFER_MESSAGES = 8,
  MAX_DIRECT_PEERS = 16,    /* beyond this, all pairs exchanging is slower than a tree */
  MAX_DIRECT_RECEIVERS = 3, /* the same, for one rank that sends to all */
};

static size_t clamp(size_t value, size_t least, size_t most) {
  return value < least ? least : value > most ? most : value;
}

/* The largest tile, in whole pages, for a link of this size. */
static size_t tile_within(size_t link_bytes) {
  return link_bytes / MIN_MESSAGES / MIN_TILE_BYTES * MIN_TILE_BYTES;
}

struct tuning tuning_compute(const struct topology *topology, enum algorithm_choice choice,
                             size_t tile_bytes, bool oversubscribed) {
  const struct link_profile *profile = topology->hosts > 1 ? &network : &shared_memory;
  size_t peers = topology->ranks > 1 ? (size_t)topology->ranks - 1 : 1;
  size_t link_bytes = BUDGET_BYTES / peers;
  if (tile_bytes == 0) {
    size_t best = clamp(tile_within(profile->cached_bytes / peers), profile->min_tile_bytes,
                        profile->max_tile_bytes);
    tile_bytes = clamp(tile_within(link_bytes), MIN_TILE_BYTES, best);
  }
  size_t messages = clamp(link_bytes / tile_bytes, MIN_MESSAGES, profile->max_messages) & ~1U;
  size_t transfer_messages = clamp(messages, MIN_MESSAGES, TRANSFER_MESSAGES);
  return (struct tuning){
      .capacity[CHANNEL_COLLECTIVE] = {(uint32_t)tile_bytes, (uint32_t)messages},
      .capacity[CHANNEL_POINT_TO_POINT] = {(uint32_t)tile_bytes, (uint32_t)transfer_messages},
      .choice = choice,
      .round_cost_bytes =
          oversubscribed ? profile->oversubscribed_round_cost_bytes : profile->round_cost_bytes,
  };
}

struct tuning tuning_for_stripe(const struct tuning *tuning, int stripes) {
  struct tuning own = *tuning;
  uint32_t *messages = &own.capacity[CHANNEL_COLLECTIVE].messages;
  *messages = (uint32_t)clamp(*messages / (uint32_t)stripes, MIN_MESSAGES, *messages) & ~1U;
  return own;
}

/* Whether reducing the whole message in one place is faster than a second round. Among n ranks,
 * that place receives n - 1 times the message instead of 2 (n - 1) / n times. For two ranks the
 * traffic is the same but the arithmetic doubles, which matters where the link is as fast as
 * memory. */
static bool reduces_once(const struct tuning *tuning, const struct topology *topology,
                         size_t bytes) {
  if (topology->ranks <= 2)
    return topology->hosts > 1 || bytes <= tuning->capacity[CHANNEL_COLLECTIVE].message_bytes;
  return bytes <= tuning->round_cost_bytes &&
         bytes * (size_t)(topology->ranks - 2) <= tuning->round_cost_bytes * 2;
}

static enum algorithm choose_all_reduce(const struct tuning *tuning,
                                        const struct topology *topology, size_t bytes) {
  bool two_levels = topology_has_two_levels(topology);
  if (!reduces_once(tuning, topology, bytes))
    return two_levels ? USE_two_level_all_reduce : USE_mesh_all_reduce;
  int exchanging = two_levels ? topology->hosts : topology->ranks;
  if (exchanging > MAX_DIRECT_PEERS && tuning->choice == ALGORITHM_AUTO) return USE_tree_all_reduce;
  return two_levels ? USE_two_level_all_reduce_once : USE_mesh_all_reduce_once;
}

static enum algorithm choose_reduce(const struct tuning *tuning, const struct topology *topology,
                                    size_t bytes) {
  bool once = reduces_once(tuning, topology, bytes);
  if (topology_has_two_levels(topology))
    return once ? USE_two_level_reduce_once : USE_two_level_reduce;
  return once ? USE_mesh_reduce_once : USE_mesh_reduce;
}

/* A chain takes a round for each rank, and a tree sends the message log n times from the root. */
static enum algorithm choose_broadcast(const struct tuning *tuning, const struct topology *topology,
                                       size_t bytes) {
  if (tuning->choice == ALGORITHM_MESH) return USE_mesh_broadcast;
  if (bytes > tuning->round_cost_bytes * (size_t)topology->ranks) return USE_ring_broadcast;
  return topology->ranks - 1 <= MAX_DIRECT_RECEIVERS ? USE_mesh_broadcast : USE_tree_broadcast;
}

/* A value in an MX format goes straight to where it is needed, because each further hop would
 * quantize it again. */
static enum algorithm choose_quantized(const struct tuning *tuning, const struct topology *topology,
                                       enum collective collective, size_t bytes) {
  switch (collective) {
  case COLLECTIVE_ALL_GATHER: return USE_mesh_all_gather;
  case COLLECTIVE_ALL_GATHER_SIGNAL: return USE_mesh_all_gather_in_turn;
  case COLLECTIVE_ALL_TO_ALL: return USE_mesh_all_to_all;
  case COLLECTIVE_REDUCE_SCATTER: return USE_mesh_reduce_scatter;
  default:
    /* Even between two ranks, reducing on both doubles the codec's work. */
    return bytes <= tuning->round_cost_bytes && reduces_once(tuning, topology, bytes)
               ? USE_mesh_all_reduce_once
               : USE_mesh_all_reduce;
  }
}

enum algorithm tuning_choose(const struct tuning *tuning, const struct topology *topology,
                             const union signature *signature, size_t element_bytes) {
  bool ring = tuning->choice == ALGORITHM_RING;
  bool two_levels = topology_has_two_levels(topology);
  size_t bytes = signature->count * element_bytes;
  if (signature->wire) return choose_quantized(tuning, topology, signature->collective, bytes);
  switch (signature->collective) {
  case COLLECTIVE_ALL_REDUCE:
    return ring ? USE_ring_all_reduce : choose_all_reduce(tuning, topology, bytes);
  case COLLECTIVE_REDUCE: return ring ? USE_ring_reduce : choose_reduce(tuning, topology, bytes);
  case COLLECTIVE_BROADCAST:
    return ring ? USE_ring_broadcast : choose_broadcast(tuning, topology, bytes);
  case COLLECTIVE_REDUCE_SCATTER:
  case COLLECTIVE_REDUCE_SCATTER_V:
    if (ring) return USE_ring_reduce_scatter;
    return two_levels ? USE_two_level_reduce_scatter : USE_mesh_reduce_scatter;
  case COLLECTIVE_ALL_GATHER:
  case COLLECTIVE_ALL_GATHER_V:
  case COLLECTIVE_SPLIT:
    if (ring) return USE_ring_all_gather;
    return two_levels ? USE_two_level_all_gather : USE_mesh_all_gather;
  case COLLECTIVE_ALL_GATHER_SIGNAL: return USE_mesh_all_gather_in_turn;
  case COLLECTIVE_ALL_TO_ALL:
  case COLLECTIVE_ALL_TO_ALL_V: return ring ? USE_ring_all_to_all : USE_mesh_all_to_all;
  case COLLECTIVE_GATHER:
  case COLLECTIVE_GATHER_V: return USE_mesh_gather;
  case COLLECTIVE_SCATTER:
  case COLLECTIVE_SCATTER_V: return USE_mesh_scatter;
  default: return topology->ranks > MAX_DIRECT_PEERS ? USE_tree_barrier : USE_mesh_barrier;
  }
}
