#include "mccl/shm_trials.h"

#include <math.h>

#include "transport/shm/arena.h"

enum { SMALLEST_CLASS_BITS = 13, LONG_CALL_BYTES = 4 << 20 };

/* Ranks count the same calls, so they try the same way at the same time. */
static const struct schedule {
  unsigned calls[SHM_WAYS]; /* the least of a few leaves out a cold cache and an interruption */
  unsigned period;
} short_calls = {{4, 4, 3}, 512},
  /* There are few of these, and the first may fault its pages in. */
    long_calls = {{2, 1, 1}, 64};

/* On a crowded machine a call's time says more about the scheduler than about the copy, and a loan
 * costs the lender another turn on a core. */
void shm_trials_init(struct shm_trials *trials, enum shm_way setting, bool crowded) {
  *trials = (struct shm_trials){.forced = setting == SHM_AUTO && crowded ? SHM_COPY : setting};
}

static struct shm_trial *trial_for(struct shm_trials *trials, const struct call *call,
                                   size_t bytes) {
  int size_class = 63 - __builtin_clzll(bytes >> SMALLEST_CLASS_BITS | 1);
  if (size_class >= TRIAL_SIZE_CLASSES) size_class = TRIAL_SIZE_CLASSES - 1;
  bool in_place = call->input.base == call->output.base;
  return &trials->trials[call->signature.collective][in_place][size_class];
}

static enum shm_way fastest(const struct shm_trial *trial) {
  enum shm_way best = SHM_COPY;
  for (enum shm_way way = 0; way < SHM_WAYS; way++)
    if (trial->least_ns_per_byte[way] < trial->least_ns_per_byte[best]) best = way;
  return best;
}

enum shm_way shm_trials_begin(struct shm_trials *trials, const struct call *call,
                              uint64_t (*now_ns)(void)) {
  /* Nothing beats a buffer that peers map. */
  if (arena_locate(call->input.base).descriptor >= 0) return SHM_LEND;
  if (trials->forced != SHM_AUTO) return trials->forced;
  /* An uneven call has no size that all ranks know. */
  size_t bytes = call->signature.count * call->element_bytes;
  if (bytes == 0) return SHM_COPY;

  const struct schedule *schedule = bytes < LONG_CALL_BYTES ? &short_calls : &long_calls;
  struct shm_trial *trial = trial_for(trials, call, bytes);
  unsigned turn = trial->calls++ % schedule->period;
  enum shm_way way = 0;
  while (way < SHM_WAYS && turn >= schedule->calls[way]) turn -= schedule->calls[way++];
  if (way == SHM_WAYS) return fastest(trial);
  trials->timed = &trial->least_ns_per_byte[way];
  if (turn == 0) *trials->timed = INFINITY;
  trials->bytes = bytes;
  trials->spent_ns = 0;
  trials->noted_ns = now_ns();
  return way;
}

void shm_trials_note_pass(struct shm_trials *trials, bool moved, uint64_t now_ns) {
  if (moved) trials->spent_ns += now_ns - trials->noted_ns;
  trials->noted_ns = now_ns;
}

void shm_trials_end(struct shm_trials *trials, uint64_t now_ns) {
  shm_trials_note_pass(trials, true, now_ns);
  *trials->timed = fminf(*trials->timed, (float)trials->spent_ns / (float)trials->bytes);
  trials->timed = NULL;
}
