#include "mccl/exec/autotune.h"

#include <math.h>
#include <stdlib.h>

#include "transport/shm/arena.h"

enum { SMALLEST_CLASS_BITS = 13, LONG_CALL_BYTES = 4 << 20 };
/* After this many periods, only one period in this many starts with trials. */
enum { SETTLED_PERIODS = 4 };
/* One or two timings are noisy, and ranks are fastest when they agree. So another mode has to be
 * clearly faster than the default. */
static const float CLEARLY_FASTER = 0.93F;

/* The modes to try for an ordinary input, and for one that peers map. The first is the default. */
static const enum copy_mode candidates[2][AUTOTUNE_CANDIDATES] = {
    {COPY_CACHED, COPY_STREAMING, COPY_ZERO}, {COPY_ZERO, COPY_ZERO_INPUT, COPY_STREAMING}};

/* Each period starts with a few calls that try the candidates in this order. Ranks that pass
 * similar buffers count the same calls, so they try the same mode at the same time. The default is
 * tried again at the end, when the buffers are as warm as they were for the other modes. A call
 * that fits in the cache is affected by the previous call's mode, so short calls run in pairs and
 * only the second is timed. */
static const struct probe_schedule {
  unsigned period, calls;
  bool in_pairs;
  uint8_t candidates[8];
} short_calls = {256, 8, true, {0, 0, 1, 1, 2, 2, 0, 0}}, long_calls = {64, 4, false, {0, 1, 2, 0}};

void autotune_init(struct autotune *autotune, enum copy_mode setting, bool oversubscribed) {
  *autotune = (struct autotune){.setting = setting, .oversubscribed = oversubscribed};
}

void autotune_free(struct autotune *autotune) {
  for (int collective = 0; collective < COLLECTIVE_COUNT; collective++)
    free(autotune->entries[collective]);
}

/* Returns NULL for lack of memory. */
static struct autotune_entry *entry_for(struct autotune *autotune, const struct call *call,
                                        bool mapped, size_t bytes) {
  int size_class = 63 - __builtin_clzll(bytes >> SMALLEST_CLASS_BITS | 1);
  if (size_class >= AUTOTUNE_SIZE_CLASSES) size_class = AUTOTUNE_SIZE_CLASSES - 1;
  bool in_place = call->input.base == call->output.base;
  int collective = call->signature.collective;
  if (!autotune->entries[collective])
    autotune->entries[collective] = calloc(2, sizeof *autotune->entries[collective]);
  return autotune->entries[collective]
             ? &autotune->entries[collective][in_place][mapped][size_class]
             : NULL;
}

static unsigned fastest(const struct autotune_entry *entry) {
  unsigned best = 0;
  for (unsigned i = 1; i < AUTOTUNE_CANDIDATES; i++)
    if (entry->best_ns_per_byte[i] < entry->best_ns_per_byte[best]) best = i;
  return entry->best_ns_per_byte[best] < CLEARLY_FASTER * entry->best_ns_per_byte[0] ? best : 0;
}

enum copy_mode autotune_begin(struct autotune *autotune, const struct call *call,
                              uint64_t (*now_ns)(void)) {
  if (autotune->setting != COPY_AUTO) return autotune->setting;
  bool mapped = arena_holds(call->input.base);
  const enum copy_mode *modes = candidates[mapped];
  /* An uneven call has no size that all ranks know. With more ranks than cores, a call's time
   * depends more on the scheduler than on the copy mode. */
  size_t bytes = call->signature.count * call->element_bytes;
  if (bytes == 0 || autotune->oversubscribed) return modes[0];

  const struct probe_schedule *schedule = bytes < LONG_CALL_BYTES ? &short_calls : &long_calls;
  struct autotune_entry *entry = entry_for(autotune, call, mapped, bytes);
  if (!entry) return modes[0];
  unsigned settled = SETTLED_PERIODS * schedule->period;
  unsigned turn = entry->calls % (entry->calls < settled ? schedule->period : settled);
  entry->calls++;
  if (turn >= schedule->calls) return modes[fastest(entry)];
  for (unsigned i = 0; turn == 0 && i < AUTOTUNE_CANDIDATES; i++)
    entry->best_ns_per_byte[i] = INFINITY;
  unsigned candidate = schedule->candidates[turn];
  if (schedule->in_pairs && turn % 2 == 0) return modes[candidate];
  autotune->timed = &entry->best_ns_per_byte[candidate];
  autotune->bytes = bytes;
  autotune->spent_ns = 0;
  autotune->noted_ns = now_ns();
  return modes[candidate];
}

void autotune_note(struct autotune *autotune, bool counts, uint64_t now_ns) {
  if (counts) autotune->spent_ns += now_ns - autotune->noted_ns;
  autotune->noted_ns = now_ns;
}

void autotune_end(struct autotune *autotune, uint64_t now_ns) {
  autotune_note(autotune, true, now_ns);
  *autotune->timed = fminf(*autotune->timed, (float)autotune->spent_ns / (float)autotune->bytes);
  autotune->timed = NULL;
}
