#include "mccl/base/wait.h"

#include <sched.h>
#include <sys/resource.h>

#include "mccl/base/cpus.h"
#include "transport/os/clock.h"

/* Reading the clock takes as long as a poll of shared memory, so a spinning thread reads it only
 * after this many. */
enum { POLLS_PER_CLOCK = 16 };

static _Thread_local struct wait_policy policy;
static _Thread_local long involuntary_switches;

/* A gap in the clock may also be the hypervisor's doing, which no way of waiting would avoid. The
 * kernel counts a switch only if another thread took the core, or the cgroup was throttled. */
static bool was_switched_out(void) {
  struct rusage usage = {0};
  getrusage(RUSAGE_THREAD, &usage);
  bool switched = usage.ru_nivcsw != involuntary_switches;
  involuntary_switches = usage.ru_nivcsw;
  return switched;
}

/* Returns the time since the previous reading. */
static uint64_t read_clock(struct waiter *waiter) {
  uint64_t before_ns = waiter->now_ns;
  waiter->now_ns = clock_now_ns();
  if (before_ns == 0) waiter->since_ns = before_ns = waiter->now_ns;
  uint64_t gap_ns = waiter->now_ns - before_ns;
  if (gap_ns >= WAIT_TIME_SLICE_NS && !waiter->slept && was_switched_out())
    wait_policy_note_lost_time(&policy, waiter->now_ns, gap_ns);
  return gap_ns;
}

bool waiter_is_due_to_observe(const struct waiter *waiter) {
  bool is_spinning =
      waiter->now_ns == 0 ? !waiter->background && wait_starts_spinning() : waiter->polls > 0;
  return !is_spinning || waiter->polls >= POLLS_PER_CLOCK;
}

static enum wait_action choose(struct waiter *waiter) {
  if (!waiter_is_due_to_observe(waiter)) {
    waiter->polls++;
    return WAIT_SPIN;
  }
  read_clock(waiter);
  enum wait_action action = wait_policy_choose(
      &policy, (struct wait_observation){.now_ns = waiter->now_ns,
                                         .idle_ns = waiter->now_ns - waiter->since_ns,
                                         .peer_on_core = waiter->peer_on_core,
                                         .background = waiter->background});
  /* A thread that has slept and still has nothing to do goes back to sleep. */
  if (waiter->slept) action = WAIT_SLEEP;
  waiter->polls = action == WAIT_SPIN;
  waiter->spun |= action == WAIT_SPIN;
  waiter->slept |= action == WAIT_SLEEP;
  return action;
}

enum wait_action waiter_next(struct waiter *waiter) {
  enum wait_action action = choose(waiter);
  if (action == WAIT_SPIN) cpu_relax();
  return action;
}

void waiter_yield(struct waiter *waiter) {
  sched_yield();
  wait_policy_note_yield(&policy, read_clock(waiter));
}

void waiter_reset(struct waiter *waiter) {
  if (waiter->now_ns != 0) wait_policy_note_end(&policy, waiter->spun, waiter->slept);
  *waiter = (struct waiter){.background = waiter->background};
}

void waiter_resume(struct waiter *waiter) {
  if (waiter->now_ns != 0) waiter->now_ns = clock_now_ns();
}

bool wait_starts_spinning(void) { return wait_policy_starts_spinning(&policy); }

bool wait_for_signal(struct event_count *events, uint32_t count, uint64_t deadline_ns,
                     bool background) {
  struct waiter waiter = {.background = background};
  while (event_count_read(events) == count && waiter.now_ns < deadline_ns) {
    enum wait_action action = waiter_next(&waiter);
    if (action == WAIT_YIELD) waiter_yield(&waiter);
    if (action == WAIT_SLEEP && event_count_arm(events, SLEEPS_ON_FUTEX) == count)
      event_count_wait(events, count, deadline_ns);
  }
  waiter_reset(&waiter);
  return event_count_read(events) != count;
}
