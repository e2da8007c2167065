/* A time limit that stands still while the process is suspended, as when a scheduler stops the
 * whole job. Its owner reads it at least every COUNTDOWN_TICK_NS, so a much longer gap between two
 * readings shows a suspension. */
#ifndef MCCL_OOB_COUNTDOWN_H
#define MCCL_OOB_COUNTDOWN_H

#include "transport/os/clock.h"

#define COUNTDOWN_TICK_NS (100 * NS_PER_MS)
#define COUNTDOWN_LONGEST_GAP_NS (3 * COUNTDOWN_TICK_NS)

struct countdown {
  uint64_t left_ns; /* NEVER_NS does not run out */
  uint64_t read_ns;
};

static inline struct countdown countdown_start(uint64_t span_ns) {
  return (struct countdown){span_ns, clock_now_ns()};
}

/* Takes off the time since the last reading, but at most `most_ns`, and returns what is left. */
static inline uint64_t countdown_charge(struct countdown *countdown, uint64_t most_ns) {
  uint64_t now_ns = clock_now_ns(), gap_ns = now_ns - countdown->read_ns;
  countdown->read_ns = now_ns;
  if (gap_ns > most_ns) gap_ns = most_ns;
  if (gap_ns > countdown->left_ns) gap_ns = countdown->left_ns;
  if (countdown->left_ns != NEVER_NS) countdown->left_ns -= gap_ns;
  return countdown->left_ns;
}

static inline uint64_t countdown_left(struct countdown *countdown) {
  return countdown_charge(countdown, COUNTDOWN_LONGEST_GAP_NS);
}

#endif
