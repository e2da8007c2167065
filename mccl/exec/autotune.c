#include "mccl/exec/autotune.h"

#include <math.h>

#include "transport/shm/arena.h"

enum { SMALLEST_CLASS_BITS = 13, LONG_CALL_BYTES = 4 << 20 };

/* What to try for an ordinary input, and for one that peers map. The first is the default. */
static const enum copy_mode candidates[2][TRIAL_WAYS] = {
    {COPY_CACHED, COPY_STREAMING, COPY_ZERO}, {COPY_ZERO, COPY_ZERO_INPUT, COPY_STREAMING}};

/* Which candidate each call of a trial takes. Ranks that pass like buffers count the same calls, so
 * they try the same way at the same time. The default comes again at the end, by when the buffers
 * are as warm as the other ways found them. A call that fits in the cache finds it as the way
 * before left it, so the first of each pair is not timed. */
static const struct schedule {
  unsigned period, calls;
  bool in_pairs;
  uint8_t candidates[8];
} short_calls = {256, 8, true, {0, 0, 1, 1, 2, 2, 0, 0}}, long_calls = {64, 4, false, {0, 1, 2, 0}};

void autotune_init(struct autotune *trials, enum copy_mode setting, bool oversubscribed) {
  *trials = (struct autotune){.setting = setting, .oversubscribed = oversubscribed};
}

static struct autotune_entry *trial_for(struct autotune *trials, const struct call *call,
                                        bool mapped, size_t bytes) {
  int size_class = 63 - __builtin_clzll(bytes >> SMALLEST_CLASS_BITS | 1);
  if (size_class >= TRIAL_SIZE_CLASSES) size_class = TRIAL_SIZE_CLASSES - 1;
  bool in_place = call->input.base == call->output.base;
  return &trials->trials[call->signature.collective][in_place][mapped][size_class];
}

static unsigned fastest(const struct autotune_entry *trial) {
  unsigned best = 0;
  for (unsigned i = 1; i < TRIAL_WAYS; i++)
    if (trial->least_ns_per_byte[i] < trial->least_ns_per_byte[best]) best = i;
  return best;
}

enum copy_mode autotune_begin(struct autotune *trials, const struct call *call,
                              uint64_t (*now_ns)(void)) {
  if (trials->setting != COPY_AUTO) return trials->setting;
  bool mapped = arena_locate(call->input.base).descriptor >= 0;
  const enum copy_mode *ways = candidates[mapped];
  /* An uneven call has no size that all ranks know. On a crowded machine a call's time says more
   * about the scheduler than about the way. */
  size_t bytes = call->signature.count * call->element_bytes;
  if (bytes == 0 || trials->oversubscribed) return ways[0];

  const struct schedule *schedule = bytes < LONG_CALL_BYTES ? &short_calls : &long_calls;
  struct autotune_entry *trial = trial_for(trials, call, mapped, bytes);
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

void autotune_note(struct autotune *trials, bool counts, uint64_t now_ns) {
  if (counts) trials->spent_ns += now_ns - trials->noted_ns;
  trials->noted_ns = now_ns;
}

void autotune_end(struct autotune *trials, uint64_t now_ns) {
  autotune_note(trials, true, now_ns);
  *trials->timed = fminf(*trials->timed, (float)trials->spent_ns / (float)trials->bytes);
  trials->timed = NULL;
}
