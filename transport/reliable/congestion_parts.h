/* What congestion.c, which measures a path, shares with congestion_round.c, which acts on that. */
#ifndef TRANSPORT_RELIABLE_CONGESTION_PARTS_H
#define TRANSPORT_RELIABLE_CONGESTION_PARTS_H

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/congestion.h"

enum {
  INITIAL_WINDOW_BYTES = 32 << 10, /* half of a full batch */
  MIN_WINDOW_BYTES = 3 << 10,      /* two Ethernet frames, as in QUIC */
};

/* A delay below this may be only the kernels' own work on a batch. */
#define NOISE_NS (350 * NS_PER_US)
/* A switch may overflow with a shorter queue than that, down to this. */
#define SHALLOWEST_QUEUE_NS (50 * NS_PER_US)

static inline bool is_cautious(const struct congestion *congestion) {
  return congestion->cautious_rounds > 0;
}

static inline uint64_t bytes_in(uint64_t rate, uint64_t span_ns) {
  return (uint64_t)((double)rate * (double)span_ns / NS_PER_S);
}

/* Returns the longest delay on a paced path that need not be a queue. */
static inline uint64_t paced_noise_ns(const struct congestion *congestion) {
  return NOISE_NS + 4 * congestion->jitter_ns;
}

/* Returns how long a paced path's batch takes at its bandwidth. The batch's last packet may wait
 * that long for the others. */
uint64_t congestion_batch_ns(const struct congestion *congestion);
/* Returns the most that is worth having in flight. */
uint64_t congestion_largest_window(const struct congestion *congestion);
/* Closes the open rate sample if it is long enough to trust. */
void congestion_take_rate_sample(struct congestion *congestion);

#endif
