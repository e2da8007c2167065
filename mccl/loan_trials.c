#include "mccl/loan_trials.h"

#include <math.h>

#include "transport/shm/arena.h"

enum {
  SMALLEST_CLASS_BITS = 13,
  /* The least of a few leaves out a cold cache and a late peer. Ranks count the same calls, so they
   * try the same way at the same time. */
  CALLS_EACH_WAY = 4,
  CALLS_BETWEEN_TRIALS = 256,
};

static struct loan_trial *trial_for(struct loan_trials *trials, const struct call *call,
                                    size_t bytes) {
  int size_class = 63 - __builtin_clzll(bytes >> SMALLEST_CLASS_BITS | 1);
  bool in_place = call->input.base == call->output.base;
  return &trials->trials[call->signature.collective][in_place][size_class];
}

bool loan_trials_begin(struct loan_trials *trials, const struct call *call,
                       uint64_t (*now_ns)(void)) {
  size_t bytes = call->signature.count * call->element_bytes;
  if (bytes >> SMALLEST_CLASS_BITS >> TRIAL_SIZE_CLASSES != 0) return true;
  /* An uneven call has no size that all ranks know, and nothing beats a buffer that peers map. */
  if (bytes == 0 || arena_locate(call->input.base).descriptor >= 0) return true;
  struct loan_trial *trial = trial_for(trials, call, bytes);
  float *least = trial->least_ns_per_byte;
  unsigned turn = trial->calls++ % CALLS_BETWEEN_TRIALS;
  if (turn >= 2 * CALLS_EACH_WAY) return least[0] <= least[1];
  trials->timed = &least[turn / CALLS_EACH_WAY];
  if (turn % CALLS_EACH_WAY == 0) *trials->timed = INFINITY;
  trials->bytes = bytes;
  trials->start_ns = now_ns();
  return turn < CALLS_EACH_WAY;
}

void loan_trials_end(struct loan_trials *trials, uint64_t now_ns) {
  *trials->timed = fminf(*trials->timed, (float)(now_ns - trials->start_ns) / (float)trials->bytes);
  trials->timed = NULL;
}
