#include "mccl/loan_trials.h"

#include <math.h>

#include "transport/shm/arena.h"

enum { SMALLEST_CLASS_BITS = 13, LONG_CALL_BYTES = 4 << 20 };

/* The least of a few calls leaves out a cold cache and a late peer. Ranks count the same calls, so
 * they try the same way at the same time. */
static const struct schedule {
  unsigned copying, lending, period; /* in calls */
  float margin;                      /* lending must take less than this share of copying's time */
} short_calls = {4, 4, 256, 1},
  /* These run from main memory, where lending gains little at best, and there are few of them. */
    long_calls = {3, 1, 64, 0.9F};

/* On a crowded machine a call's time says more about the scheduler than about the copy, and a loan
 * costs the lender another turn on a core. */
void loan_trials_init(struct loan_trials *trials, enum single_copy_choice choice, bool crowded) {
  *trials = (struct loan_trials){.choice = choice == SINGLE_COPY_AUTO && crowded ? SINGLE_COPY_OFF
                                                                                 : choice};
}

static struct loan_trial *trial_for(struct loan_trials *trials, const struct call *call,
                                    size_t bytes) {
  int size_class = 63 - __builtin_clzll(bytes >> SMALLEST_CLASS_BITS | 1);
  if (size_class >= TRIAL_SIZE_CLASSES) size_class = TRIAL_SIZE_CLASSES - 1;
  bool in_place = call->input.base == call->output.base;
  return &trials->trials[call->signature.collective][in_place][size_class];
}

bool loan_trials_begin(struct loan_trials *trials, const struct call *call,
                       uint64_t (*now_ns)(void)) {
  /* Nothing beats a buffer that peers map. */
  if (arena_locate(call->input.base).descriptor >= 0) return true;
  if (trials->choice != SINGLE_COPY_AUTO) return trials->choice == SINGLE_COPY_ON;
  /* An uneven call has no size that all ranks know. */
  size_t bytes = call->signature.count * call->element_bytes;
  if (bytes == 0) return false;

  const struct schedule *schedule = bytes < LONG_CALL_BYTES ? &short_calls : &long_calls;
  struct loan_trial *trial = trial_for(trials, call, bytes);
  unsigned turn = trial->calls++ % schedule->period;
  if (turn >= schedule->copying + schedule->lending)
    return trial->lending_ns_per_byte < schedule->margin * trial->copying_ns_per_byte;
  if (turn == 0) trial->copying_ns_per_byte = trial->lending_ns_per_byte = INFINITY;
  bool lends = turn >= schedule->copying;
  trials->timed = lends ? &trial->lending_ns_per_byte : &trial->copying_ns_per_byte;
  trials->bytes = bytes;
  trials->start_ns = now_ns();
  return lends;
}

void loan_trials_end(struct loan_trials *trials, uint64_t now_ns) {
  *trials->timed = fminf(*trials->timed, (float)(now_ns - trials->start_ns) / (float)trials->bytes);
  trials->timed = NULL;
}
