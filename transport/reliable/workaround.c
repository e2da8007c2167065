#include "transport/reliable/workaround.h"

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"

/* Other faults can look the same for a while, so the first interval is short. Each further one is
 * four times as long, up to about nine minutes. */
#define FIRST_INTERVAL_NS (2 * NS_PER_S)
enum { MOST_ACTIVATIONS = 4 };

void workaround_on_arrived(struct workaround *workaround, uint64_t sent_ns) {
  *workaround = (struct workaround){.judged_ns = max_u64(workaround->judged_ns, sent_ns)};
}

bool workaround_on_lost(struct workaround *workaround, unsigned most_failures, uint64_t sent_ns,
                        uint64_t now_ns) {
  if (sent_ns <= workaround->judged_ns) return false;
  workaround->judged_ns = now_ns;
  if (!workaround->activations && ++workaround->failures < most_failures) return false;
  workaround->until_ns = now_ns + (FIRST_INTERVAL_NS << 2 * workaround->activations);
  workaround->activations += workaround->activations < MOST_ACTIVATIONS;
  return true;
}
