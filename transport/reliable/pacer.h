/* Spaces a long path's batches, at a multiple of its measured bandwidth, as BBR does. The path's
 * congestion control owns this state.
 *
 * At start-up the multiple is 2, until the path delivers less than it is sent. From then on the
 * pacer cruises at the bandwidth. Now and then it sends faster for a round trip, to find out
 * whether there is more, and then slower, to drain the queue that this has built. */
#ifndef TRANSPORT_RELIABLE_PACER_H
#define TRANSPORT_RELIABLE_PACER_H

#include <stdbool.h>
#include <stdint.h>

#include "transport/reliable/link_share.h"

enum pacer_phase {
  PACER_STARTUP,
  PACER_SETTLE, /* drains the queue of start-up, and measures the bandwidth over a whole round */
  PACER_CRUISE,
  PACER_PROBE,
  PACER_DRAIN,
  PACER_PROBE_ROUND_TRIP, /* sends next to nothing, to see the path without a queue */
};

struct pacer {
  enum pacer_phase phase;
  unsigned rounds;      /* in this phase; at start-up, since the bandwidth last grew */
  unsigned probe_shift; /* a probe adds this power of a half to the rate */
  /* The bandwidth before the last probe. At start-up it is the throughput when that last grew. */
  uint64_t base_bandwidth;
  unsigned free_probes; /* in a row that have paid without a queue */
  unsigned cycles;      /* of cruising and probing */
  bool queued;          /* in the last round */
  bool eager;           /* cruise above the bandwidth */
  uint64_t release_ns;  /* the next batch waits until this time */
};

/* What a round trip has shown. */
struct pacer_round {
  uint64_t bandwidth;
  uint64_t throughput; /* over the whole round */
  enum link_share share;
  bool has_rate_sample, lost;
  bool has_paid;  /* it has resolved a probe, which has gained half of what it added */
  bool queued;    /* a queue stood throughout */
  bool congested; /* the window has shrunk */
  bool shallow;   /* a policer or a short queue has dropped part of a probe */
  /* The minimum round trip is so short that it may be mostly the queue of an earlier job. */
  bool is_near;
};

void pacer_init(struct pacer *pacer);
/* Returns the rate to send at, in the unit of `bandwidth`. */
uint64_t pacer_rate(const struct pacer *pacer, uint64_t bandwidth);
/* Returns what a probe adds to a rate or a window. */
uint64_t pacer_probe_share(const struct pacer *pacer, uint64_t amount);
/* Returns whether the probe of the round before has delivered over half of what it added. */
bool pacer_probe_has_paid(const struct pacer *pacer, uint64_t bandwidth);
void pacer_end_startup(struct pacer *pacer, uint64_t bandwidth);
/* Call this after each round trip. */
void pacer_on_round(struct pacer *pacer, struct pacer_round round);

#endif
