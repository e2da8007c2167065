#include "mccl/shm_trials.h"

#include <math.h>

#include "transport/shm/arena.h"

enum { SMALLEST_CLASS_BITS = 13, LONG_CALL_BYTES = 4 << 20 };

/* What to try for an ordinary input, and for one that peers map. The first is the default. */
static const enum shm_way candidates[2][TRIAL_WAYS] = {{SHM_COPY, SHM_BYPASS, SHM_LEND},
                                                       {SHM_LEND, SHM_LEND_INPUT, SHM_BYPASS}};

/* Which candidate each call of a trial takes. Ranks that pass like buffers count the same calls, so
 * they try the same way at the same time. The default comes again at the end, by when the buffers
 * are as warm as the other ways found them. A call that fits in the cache finds it as the way
 * before left it, so the first of each pair is not timed. */
static const struct schedule {
  unsigned period, calls;
  bool in_pairs;
  uint8_t candidates[8];
} short_calls = {256, 8, true, {0, 0, 1, 1, 2, 2, 0, 0}}, long_calls = {64, 4, false, {0, 1, 2, 0}};

void shm_trials_init(struct shm_trials *trials, enum shm_way setting, bool crowded) {
  *trials = (struct shm_trials){.setting = setting, .crowded = crowded};
}

static struct shm_trial *trial_for(struct shm_trials *trials, const struct call *call, bool mapped,
                                   size_t bytes) {
  int size_class = 63 - __builtin_clzll(bytes >> SMALLEST_CLASS_BITS | 1);
  if (size_class >= TRIAL_SIZE_CLASSES) size_class = TRIAL_SIZE_CLASSES - 1;
  bool in_place = call->input.base == call->output.base;
  return &trials->trials[call->signature.collective][in_place][mapped][size_class];
}

static unsigned fastest(const struct shm_trial *trial) {
  unsigned best = 0;
  for (unsigned i = 1; i < TRIAL_WAYS; i++)
    if (trial->least_ns_per_byte[i] < trial->least_ns_per_byte[best]) best = i;
  return best;
}

enum shm_way shm_trials_begin(struct shm_trials *trials, const struct call *call,
                              uint64_t (*now_ns)(void)) {
  if (trials->setting != SHM_AUTO) return trials->setting;
  bool mapped = arena_locate(call->input.base).descriptor >= 0;
  const enum shm_way *ways = candidates[mapped];
  /* An uneven call has no size that all ranks know. On a crowded machine a call's time says more
   * about the scheduler than about the way. */
  size_t bytes = call->signature.count * call->element_bytes;
  if (bytes == 0 || trials->crowded) return ways[0];

  const struct schedule *schedule = bytes < LONG_CALL_BYTES ? &short_calls : &long_calls;
  struct shm_trial *trial = trial_for(trials, call, mapped, bytes);
  unsigned turn = trial->calls++ % schedule->period;
  if (turn >= schedule->calls) return ways[fastest(trial)];
  for (unsigned i = 0; turn == 0 && i < TRIAL_WAYS; i++) trial->least_ns_per_byte[i] = INFINITY;
  unsigned candidate = schedule->candidates[turn];
  if (schedule->in_pairs && turn % 2 == 0) return ways[candidate];
  trials->timed = &trial->least_ns_per_byte[candidate];
  trials->bytes = bytes;
  trials->spent_ns = 0;
  trials->noted_ns = now_ns();
  return ways[candidate];
}

void shm_trials_note(struct shm_trials *trials, bool counts, uint64_t now_ns) {
  if (counts) trials->spent_ns += now_ns - trials->noted_ns;
  trials->noted_ns = now_ns;
}

void shm_trials_end(struct shm_trials *trials, uint64_t now_ns) {
  shm_trials_note(trials, true, now_ns);
  *trials->timed = fminf(*trials->timed, (float)trials->spent_ns / (float)trials->bytes);
  trials->timed = NULL;
}
