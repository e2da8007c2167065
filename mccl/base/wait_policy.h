/* The one policy by which every thread in the library waits: it chooses between spinning, yielding
 * and sleeping from what the thread has observed. These functions are pure; wait.h applies them.
 *
 * A thread's core is in one of three states:
 * - It is free. Spinning is fastest and harms nobody.
 * - It is shared with threads that also wait often, such as other ranks. A yield passes the core on
 *   and comes back soon, and is cheaper than sleeping.
 * - It is busy with a thread that computes, or its cgroup is out of quota. A yield then gives
 *   away a whole time slice, whereas the scheduler lets a thread that wakes run at once. */
#ifndef MCCL_BASE_WAIT_POLICY_H
#define MCCL_BASE_WAIT_POLICY_H

#include <stdbool.h>
#include <stdint.h>

/* A thread that was off its core for this long has lost a time slice, or has been throttled. */
#define WAIT_TIME_SLICE_NS UINT64_C(1000000)
/* A waiting thread sleeps after this long. That is longer than a shared core takes to give every
 * rank a turn, and short enough to cost an idle rank next to nothing. */
#define WAIT_YIELD_NS UINT64_C(2000000)

enum wait_action { WAIT_SPIN, WAIT_YIELD, WAIT_SLEEP };

/* What one thread has learned. It starts as zero. */
struct wait_policy {
  int shared_for_yields;  /* The core counts as shared until this many yields return at once. */
  uint64_t busy_until_ns; /* Until then the core counts as busy. */
  uint64_t busy_for_ns;   /* The length of that period. */
  int spin_penalty;       /* It grows while spinning on a busy core is in vain. */
};

struct wait_observation {
  uint64_t now_ns;
  uint64_t idle_ns;  /* For how long this wait has seen no progress. */
  bool peer_on_core; /* Another rank was last on this core, so it cannot be running now. */
  bool background;   /* No caller waits for this thread, so the program may need the core. */
};

enum wait_action wait_policy_choose(const struct wait_policy *policy, struct wait_observation seen);

/* Whether a wait may begin with a few spins, before it even reads the clock. */
bool wait_policy_starts_spinning(const struct wait_policy *policy);

void wait_policy_note_yield(struct wait_policy *policy, uint64_t took_ns);
/* The thread was switched out against its will, or in a yield, and lost this much time. */
void wait_policy_note_lost_time(struct wait_policy *policy, uint64_t now_ns, uint64_t lost_ns);
/* A wait that read the clock has ended. It may have spun, slept, or both. */
void wait_policy_note_end(struct wait_policy *policy, bool spun, bool slept);

#endif
