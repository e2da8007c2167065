#include "mccl/base/wait_policy.h"

#include "transport/os/clock.h"

/* After this long, the time of a system call hardly adds to a wait. */
static const uint64_t SPIN_NS = 20 * NS_PER_US;
/* On a busy core the alternative is to sleep. This covers the time that a peer needs to wake up, so
 * that two ranks which have slept can get back to spinning. */
static const uint64_t SPIN_WHEN_BUSY_NS = 50 * NS_PER_US;
/* A yield that finds no other thread to run takes less than this. */
static const uint64_t SWITCH_NS = 1500;
/* The scheduler may return from a yield at once although another thread is ready. So only this
 * many such yields in a row show that the core is free. */
enum { YIELDS_TO_CONFIRM = 8 };

/* Only a yield shows whether a core is still busy, and if it is, that costs a time slice. So the
 * period without yields grows by this factor each time, up to a limit. */
enum { BUSY_GROWTH = 4 };
static const uint64_t LONGEST_BUSY_NS = NS_PER_S;

/* A spin that ends in sleep adds this penalty, and any other wait takes one off. On a busy core, a
 * thread spins only while its penalty is below the limit, so at most 1 wait in 64 wastes a spin. */
enum { PENALTY_FOR_VAIN_SPIN = 64, PENALTY_LIMIT = 4 * PENALTY_FOR_VAIN_SPIN };

enum wait_action wait_policy_choose(const struct wait_policy *policy,
                                    struct wait_observation seen) {
  if (seen.background || seen.idle_ns >= WAIT_YIELD_NS) return WAIT_SLEEP;
  if (seen.now_ns < policy->busy_until_ns) {
    bool spin_may_pay = !seen.peer_on_core && policy->spin_penalty < PENALTY_LIMIT;
    return spin_may_pay && seen.idle_ns < SPIN_WHEN_BUSY_NS ? WAIT_SPIN : WAIT_SLEEP;
  }
  bool core_is_free = policy->shared_for_yields == 0 && !seen.peer_on_core;
  return core_is_free && seen.idle_ns < SPIN_NS ? WAIT_SPIN : WAIT_YIELD;
}

bool wait_policy_starts_spinning(const struct wait_policy *policy) {
  return policy->shared_for_yields == 0 && policy->spin_penalty < PENALTY_LIMIT;
}

void wait_policy_note_yield(struct wait_policy *policy, uint64_t took_ns) {
  if (took_ns >= SWITCH_NS)
    policy->shared_for_yields = YIELDS_TO_CONFIRM;
  else if (policy->shared_for_yields > 0)
    policy->shared_for_yields--;
  if (policy->shared_for_yields == 0) policy->spin_penalty = 0;
}

void wait_policy_note_lost_time(struct wait_policy *policy, uint64_t now_ns, uint64_t lost_ns) {
  uint64_t began_ns = now_ns - lost_ns;
  if (lost_ns < WAIT_TIME_SLICE_NS || began_ns < policy->busy_until_ns) return;
  bool is_repeat = began_ns - policy->busy_until_ns < policy->busy_for_ns;
  uint64_t base_ns = is_repeat && policy->busy_for_ns > lost_ns ? policy->busy_for_ns : lost_ns;
  policy->busy_for_ns =
      base_ns < LONGEST_BUSY_NS / BUSY_GROWTH ? base_ns * BUSY_GROWTH : LONGEST_BUSY_NS;
  policy->busy_until_ns = now_ns + policy->busy_for_ns;
}

void wait_policy_note_end(struct wait_policy *policy, bool spun, bool slept) {
  if (spun && slept && policy->spin_penalty < PENALTY_LIMIT)
    policy->spin_penalty += PENALTY_FOR_VAIN_SPIN;
  else if (policy->spin_penalty > 0)
    policy->spin_penalty--;
}
