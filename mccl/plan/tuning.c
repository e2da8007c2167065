#include "mccl/plan/tuning.h"

#include <sys/param.h>

#define KIB ((size_t)1024)

static const struct link_profile {
  size_t min_tile_bytes, max_tile_bytes;
  size_t cached_bytes; /* of a rank's links together, where that is what limits a tile */
  size_t max_messages; /* in a link: enough to cover its round trip */
} shared_memory = {.min_tile_bytes = 32 * KIB,
                   .max_tile_bytes = 256 * KIB,
                   .cached_bytes = 1024 * KIB,
                   .max_messages = 4},
  /* An encrypted tile fits in one segmented UDP send. */
    network = {.min_tile_bytes = 60 * KIB, .max_tile_bytes = 60 * KIB, .max_messages = 64};

enum {
  BUDGET_BYTES = 7 << 20, /* for all of a rank's collective links, in each direction */
  /* A step that reduces waits for the latest of all peers, and meanwhile a rank can send only the
   * rest of its chunk. So on a network, a link among many ranks keeps this much room for as long as
   * a larger budget allows. It takes memory only for the messages that are in it. */
  MIN_NETWORK_LINK_BYTES = 128 << 10,
  LARGE_JOB_BUDGET_BYTES = 16 << 20,
  /* Below this size a network's tile is a power of two, which nearly fills its jumbo frames. */
  FEW_FRAMES_BYTES = 32 << 10,
  MIN_TILE_BYTES = 4096,
  MIN_MESSAGES = 4,
  TRANSFER_MESSAGES = 8,
  /* A long link's rate is not known at start-up, so its room is sized for 10 Gb/s. */
  LONG_LINK_BYTES_PER_US = 1250,
  MAX_LONG_LINK_MESSAGES = 1024,
};

static size_t clamp(size_t value, size_t least, size_t most) {
  return value < least ? least : value > most ? most : value;
}

/* The largest tile, in whole pages, for a link of this size. */
static size_t tile_within(size_t link_bytes) {
  return link_bytes / MIN_MESSAGES / MIN_TILE_BYTES * MIN_TILE_BYTES;
}

/* Among three or more ranks, the two phases of an all-reduce take turns on each link, half of its
 * capacity at a time. A turn on all links must last until the peers' first tiles have arrived, so
 * the links need room for a round trip's data. Other calls need only a window, which grows by
 * itself. */
static size_t long_link_bytes(const struct topology *topology, struct job_conditions conditions) {
  if (topology->hosts < 2 || topology->ranks < 3) return 0;
  size_t bytes =
      MIN(conditions.round_trip_ns / 1000 * LONG_LINK_BYTES_PER_US, conditions.window_bytes / 2);
  return bytes > BUDGET_BYTES ? bytes / ((size_t)topology->ranks - 1) : 0;
}

struct tuning tuning_compute(const struct topology *topology, enum algorithm_choice choice,
                             size_t tile_bytes, struct job_conditions conditions) {
  const struct link_profile *profile = topology->hosts > 1 ? &network : &shared_memory;
  size_t peers = topology->ranks > 1 ? (size_t)topology->ranks - 1 : 1;
  size_t link_bytes = BUDGET_BYTES / peers;
  if (tile_bytes == 0) {
    size_t best = clamp(tile_within(profile->cached_bytes / peers), profile->min_tile_bytes,
                        profile->max_tile_bytes);
    tile_bytes = clamp(tile_within(link_bytes), MIN_TILE_BYTES, best);
    if (topology->hosts > 1 && tile_bytes < FEW_FRAMES_BYTES)
      tile_bytes = (size_t)1 << (63 - __builtin_clzll(tile_bytes));
  }
  size_t messages = clamp(link_bytes / tile_bytes, MIN_MESSAGES, profile->max_messages) & ~1U;
  size_t transfer_messages = clamp(messages, MIN_MESSAGES, TRANSFER_MESSAGES);
  if (topology->hosts > 1) {
    size_t least_bytes = MIN(MIN_NETWORK_LINK_BYTES, LARGE_JOB_BUDGET_BYTES / peers);
    messages = clamp(least_bytes / tile_bytes, messages, profile->max_messages) & ~1U;
    messages = clamp(long_link_bytes(topology, conditions) / tile_bytes, messages,
                     MAX_LONG_LINK_MESSAGES) &
               ~1U;
  }
  return (struct tuning){
      .capacity[CHANNEL_COLLECTIVE] = {(uint32_t)tile_bytes, (uint32_t)messages},
      .capacity[CHANNEL_POINT_TO_POINT] = {(uint32_t)tile_bytes, (uint32_t)transfer_messages},
      .choice = choice,
      .costs = cost_model_for(topology, conditions.oversubscribed),
  };
}

struct tuning tuning_for_stripe(const struct tuning *tuning, int stripes) {
  struct tuning own = *tuning;
  uint32_t *messages = &own.capacity[CHANNEL_COLLECTIVE].messages;
  *messages = (uint32_t)clamp(*messages / (uint32_t)stripes, MIN_MESSAGES, *messages) & ~1U;
  return own;
}
