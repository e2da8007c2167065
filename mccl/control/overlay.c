#include "mccl/control/overlay.h"

/* A rank that has been silent for this long is searched for. One lost probe takes less. */
static const uint64_t missing_after_ns = 700 * NS_PER_MS;

enum {
  ANCHORS = 2,       /* so that a rank stays joined when one of those hosts dies */
  MAX_DIALS = 32,    /* under way in one walk */
  SEARCH_REACH = 64, /* so that not all ranks of a large job dial a host that comes back */
  SHORTCUT_BASE = 4, /* the distances of the shortcuts across the ring are its powers */
};

int overlay_neighbour(const struct overlay *overlay, int direction) {
  int rank = overlay->rank;
  do rank = (rank + direction + overlay->ranks) % overlay->ranks;
  while (rank != overlay->rank && peers_is_gone(overlay->peers, rank));
  return rank;
}

static bool is_missing(const struct overlay *overlay, int rank) {
  return liveness_silence_ns(overlay->liveness, rank) >= missing_after_ns;
}

/* A rank that is out of reach and yet alive may be behind a firewall for good. It is dialled again
 * only if the ring once ran through it. */
static void dial(struct overlay *overlay, int rank) {
  if (!peers_has_failed_to_dial(overlay->peers, rank) || is_missing(overlay, rank) ||
      overlay->shape == OVERLAY_STARTING ||
      (overlay->shape == OVERLAY_RING && rank == overlay_neighbour(overlay, 1)))
    peers_connect(overlay->peers, rank);
}

/* Goes round the ring from `first` until it has connections to `wanted` ranks on different hosts.
 * Each host that is out of reach lets it dial one more at a time, so a long run of them is passed
 * quickly. */
static void walk(struct overlay *overlay, int first, int wanted, bool skips_own_host) {
  struct peers *peers = overlay->peers;
  int next = overlay_neighbour(overlay, 1), allowed = wanted, dials = 0, done_with = -1;
  for (int step = 0; step < overlay->ranks && wanted > 0 && allowed > 0; step++) {
    int rank = (first + step) % overlay->ranks;
    if (rank == overlay->rank || peers_is_gone(peers, rank)) continue;
    if (skips_own_host && peers_share_host(peers, rank, overlay->rank)) continue;
    if (peers_state(peers, rank) == PEER_CONNECTED) {
      if (skips_own_host || rank != next) peers_keep(peers, rank);
      bool counts = !skips_own_host || done_with < 0 || !peers_share_host(peers, rank, done_with);
      wanted -= counts;
      allowed -= counts;
      done_with = rank;
      continue;
    }
    if (done_with >= 0 && peers_share_host(peers, rank, done_with)) continue;
    if (dials < MAX_DIALS) dial(overlay, rank);
    dials += peers_state(peers, rank) == PEER_CONNECTING;
    bool passes = peers_is_out_of_reach(peers, rank);
    allowed += passes ? 1 : -1;
    if (passes || skips_own_host) done_with = rank;
  }
}

/* A missing rank may be stopped, or be joined only to ranks that are stopped or silent. */
static void search(struct overlay *overlay) {
  struct peers *peers = overlay->peers;
  int passed = -1;
  for (int distance = 1; distance < overlay->ranks && distance <= SEARCH_REACH; distance++) {
    int rank = (overlay->rank + distance) % overlay->ranks;
    if (!is_missing(overlay, rank) || (passed >= 0 && peers_share_host(peers, rank, passed)))
      continue;
    dial(overlay, rank);
    if (peers_is_out_of_reach(peers, rank)) passed = rank;
  }
  for (int distance = 2; distance < overlay->ranks; distance *= SHORTCUT_BASE) {
    int rank = (overlay->rank + distance) % overlay->ranks;
    dial(overlay, rank);
    if (peers_state(peers, rank) == PEER_CONNECTED) peers_keep(peers, rank);
  }
}

void overlay_repair(struct overlay *overlay) {
  walk(overlay, overlay->rank, 1, false);
  if (overlay->shape == OVERLAY_ANCHORED)
    walk(overlay, 0, ANCHORS, true);
  else if (peers_is_out_of_reach(overlay->peers, overlay_neighbour(overlay, 1)))
    walk(overlay, 0, 1, true);
  if (liveness_longest_silence_ns(overlay->liveness) >= missing_after_ns) search(overlay);
}
