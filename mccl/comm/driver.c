#include "mccl/comm/driver.h"

#include <sys/param.h>

#include "mccl/base/process.h"
#include "mccl/observe/trace.h"

static const uint64_t INTERRUPT_CHECK_NS = 50 * NS_PER_MS;
/* The longest time between two calls of a wait hook. */
static const uint64_t WAIT_HOOK_NS = NS_PER_MS;
/* How soon a wait for the links' backlog first looks at it again. */
static const uint64_t BACKLOG_CHECK_NS = 25 * NS_PER_US;
/* The longest wait for unsent data to leave, or for an outage to end. It is not MCCL_TIMEOUT,
 * because the peer may have left without needing the data. */
static const uint64_t BACKLOG_NS = 10 * NS_PER_S;
/* A path may stay down for this long after its host has been heard again. The kernel has forgotten
 * the host's link-layer address, and asks for it only once a second. */
static const uint64_t AFTER_OUTAGE_NS = 3 * NS_PER_S;

/* One caller's wait. All functions on it need the communicator's lock. */
struct driver {
  struct progress *progress;
  struct wait_goal goal;
  struct waiter waiter;
  bool uses_network;
  uint64_t next_interrupt_check_ns, next_hook_ns;
  uint64_t sleep_span; /* for the trace */
};

static struct driver begin_driving(struct progress *progress, struct wait_goal goal) {
  struct context *context = progress->context;
  struct driver driver = {.progress = progress,
                          .goal = goal,
                          .waiter = progress->unfinished_wait,
                          .uses_network = progress->links->network != NULL};
  waiter_resume(&driver.waiter);
  progress->drivers++;
  if (driver.uses_network) context->transports.network_drivers++;
  progress_thread_take_back(&context->thread, &progress->client);
  progress_thread_watch(&context->thread, &progress->client);
  return driver;
}

static bool is_reached(const struct wait_goal *goal) {
  return atomic_load_explicit(goal->word, memory_order_acquire) != goal->old;
}

static void end_driving(struct driver *driver, enum urgency urgency) {
  struct progress *progress = driver->progress;
  if (is_reached(&driver->goal)) waiter_reset(&driver->waiter);
  progress->unfinished_wait = driver->waiter;
  progress->drivers--;
  /* If the progress thread has left the sockets to this caller, it must go back to them. */
  if (driver->uses_network && --progress->context->transports.network_drivers == 0)
    wait_set_notify(&progress->context->wait_set);
  progress_hand_over(progress, urgency);
  if (driver->sleep_span) trace_end_span(driver->sleep_span, "wait", "wait for peers");
}

/* Acknowledgements and other communicators' packets do not show that this wait will end soon. */
static bool pass(struct driver *driver) {
  enum movement movement = progress_pass(driver->progress);
  if (movement == MOVED_OPERATIONS) waiter_reset(&driver->waiter);
  return movement != MOVED_NOTHING;
}

static void sleep_once(struct driver *driver) {
  struct progress *progress = driver->progress;
  struct wait_set *set = &progress->context->wait_set;
  uint64_t until_ns =
      driver->waiter.now_ns + (progress->wait_hook ? WAIT_HOOK_NS : INTERRUPT_CHECK_NS);
  if (driver->goal.deadline_ns < until_ns) until_ns = driver->goal.deadline_ns;
  if (!driver->sleep_span) driver->sleep_span = trace_begin_span();

  struct sleep sleep = wait_set_arm(set, driver->uses_network);
  if (!pass(driver) && !is_reached(&driver->goal)) {
    progress->sleepers++;
    wait_set_sleep(set, sleep, progress->lock, until_ns);
    progress->sleepers--;
  }
  wait_set_disarm(set, sleep);
}

static bool is_interrupt_check_due(struct driver *driver) {
  uint64_t now_ns = driver->waiter.now_ns;
  if (!driver->goal.is_interruptible || !driver->progress->config->interrupted ||
      now_ns < driver->next_interrupt_check_ns)
    return false;
  bool is_first = driver->next_interrupt_check_ns == 0;
  driver->next_interrupt_check_ns = now_ns + INTERRUPT_CHECK_NS;
  return !is_first;
}

/* The caller must not hold the lock. */
static void fail_if_interrupted(struct progress *progress) {
  if (progress->config->interrupted(progress->config->interrupt_context))
    health_fail(progress->health,
                error_raise(mcclRemoteError, "rank %d was interrupted", progress->health->rank));
}

/* The program's functions run without the lock, so they may call the library. */
static void call_program(struct driver *driver) {
  static _Thread_local bool is_in_hook; /* A hook that waits must not be called again. */
  struct progress *progress = driver->progress;
  void (*hook)(void *) = is_in_hook ? NULL : progress->wait_hook;
  void *argument = progress->wait_hook_argument;
  bool checks_interrupt = is_interrupt_check_due(driver);
  if (!hook && !checks_interrupt) return;
  progress_unlock(progress);
  if (hook) {
    is_in_hook = true;
    hook(argument);
    is_in_hook = false;
  }
  if (checks_interrupt) fail_if_interrupted(progress);
  progress_lock(progress);
}

/* A large call may move data for a long time without ever being idle. */
static void call_hook_if_due(struct driver *driver) {
  uint64_t now_ns = clock_now_ns();
  if (now_ns < driver->next_hook_ns) return;
  if (driver->next_hook_ns != 0) call_program(driver);
  driver->next_hook_ns = now_ns + WAIT_HOOK_NS;
}

/* Follows a pass that moved nothing. */
static void idle(struct driver *driver, bool may_sleep) {
  struct progress *progress = driver->progress;
  struct links *links = progress->links;
  if (links->local && waiter_is_due_to_observe(&driver->waiter))
    driver->waiter.peer_on_core = shm_shares_core(progress->context->transports.shm);
  enum wait_action action = waiter_next(&driver->waiter);
  if (action == WAIT_SPIN) return;
  progress_thread_run_deferred(&progress->context->thread);
  if (action == WAIT_SLEEP && may_sleep) {
    sleep_once(driver);
  } else {
    progress_unlock(progress);
    waiter_yield(&driver->waiter);
    progress_lock(progress);
  }
  if (driver->waiter.now_ns != 0) call_program(driver);
}

static void let_contenders_in(struct progress *progress) {
  if (!fair_lock_is_contended(progress->lock)) return;
  progress_unlock(progress);
  progress_lock(progress);
}

static bool is_over(const struct wait_goal *goal) {
  return is_reached(goal) || (goal->deadline_ns != NEVER_NS && clock_now_ns() >= goal->deadline_ns);
}

__attribute__((noinline)) static void drive(struct progress *progress, struct wait_goal goal) {
  struct driver driver = begin_driving(progress, goal);
  while (!is_over(&goal)) {
    if (progress->scheduler) {
      progress->scheduler->after_pass(progress->scheduler, progress_pass(progress));
    } else if (pass(&driver)) {
      if (progress->wait_hook && !is_reached(&goal)) call_hook_if_due(&driver);
    } else if (!is_reached(&goal)) {
      idle(&driver, true);
    }
    let_contenders_in(progress);
  }
  end_driving(&driver, progress->urgent > 0 ? URGENCY_NORMAL : URGENCY_LOW);
}

mcclResult_t driver_run_locked(struct progress *progress, struct operation *operation) {
  bool issued = progress_begin(progress, operation);
  if (issued && !atomic_load_explicit(&operation->finished, memory_order_relaxed))
    drive(progress, (struct wait_goal){&operation->finished, 0, NEVER_NS, true});
  return issued && operation->result == mcclSuccess ? mcclSuccess
                                                    : operation_raise(operation, progress->health);
}

mcclResult_t driver_run(struct progress *progress, struct operation *operation) {
  progress_lock(progress);
  mcclResult_t result = driver_run_locked(progress, operation);
  progress_unlock(progress);
  return result;
}

static void poll_once(struct progress *progress, struct wait_goal goal, bool is_tight) {
  struct driver driver = begin_driving(progress, goal);
  bool moved = pass(&driver);
  if (!moved && is_tight && !is_reached(&goal)) idle(&driver, !wait_starts_spinning());
  while (moved && !is_over(&goal)) moved = pass(&driver);
  end_driving(&driver, progress->urgent > 0 && !is_tight ? URGENCY_NORMAL : URGENCY_LOW);
}

void driver_wait(struct progress *progress, struct wait_goal goal, enum drive_mode mode) {
  /* A thread that holds the lock is driving already, so a caller with other things to do moves on.
   */
  if (mode != DRIVE_POLL)
    progress_lock(progress);
  else if (!fair_lock_try(progress->lock))
    return;
  if (mode == DRIVE_WAIT)
    drive(progress, goal);
  else
    poll_once(progress, goal, mode == DRIVE_TIGHT_POLL);
  progress_unlock(progress);
}

static void drive_briefly(struct progress *progress, uint64_t duration_ns) {
  drive(progress, (struct wait_goal){&progress->finishes, progress->finishes,
                                     clock_now_ns() + duration_ns, true});
}

static bool has_backlog(struct progress *progress, enum backlog least) {
  return links_backlog(progress->links) >= least ||
         slice_runners_have_backlog(&progress->slices, least);
}

/* A call ends once its data is in the links, so a slow peer can leave some of that undelivered. An
 * outage postpones the deadline, but the whole wait never exceeds BACKLOG_NS. */
static void await_backlog(struct progress *progress, enum backlog least, uint64_t deadline_ns) {
  const struct health *health = progress->health;
  uint64_t start_ns = clock_now_ns(), check_ns = start_ns + LINGER_NS;
  for (uint64_t step_ns = BACKLOG_CHECK_NS;
       health->state == HEALTH_GOOD && has_backlog(progress, least);
       step_ns = MIN(2 * step_ns, NS_PER_MS)) {
    uint64_t now_ns = clock_now_ns(), recovered_ns = health->silence_seen_ns + AFTER_OUTAGE_NS;
    if (now_ns >= MAX(deadline_ns, recovered_ns) || now_ns >= start_ns + BACKLOG_NS) return;
    drive_briefly(progress, step_ns);
    /* A program that has been interrupted often ends next, so its data still gets LINGER_NS. */
    if (!progress->config->interrupted || now_ns < check_ns) continue;
    check_ns = now_ns + INTERRUPT_CHECK_NS;
    progress_unlock(progress);
    fail_if_interrupted(progress);
    progress_lock(progress);
  }
}

void driver_linger(struct progress *progress, uint64_t deadline_ns) {
  progress_lock(progress);
  /* The peers are probably lingering too. */
  if (progress->links->network) transport_send_delayed(progress->links->network);
  await_backlog(progress, BACKLOG_UNACKNOWLEDGED, deadline_ns);
  progress_unlock(progress);
}

mcclResult_t driver_drain(struct progress *progress, bool finalize) {
  /* This is longer than INTERRUPT_CHECK_NS, so that each round can be interrupted. */
  const uint64_t round_ns = 2 * INTERRUPT_CHECK_NS;
  progress_lock(progress);
  progress->finalized |= finalize;
  uint64_t busy_ns = clock_now_ns();
  while (progress->unfinished > 0 && !health_has_failed(progress->health)) {
    /* The watchdog times out only operations that have started. This loop times out those that
     * stay queued on a stream. */
    int before = progress->unfinished;
    drive_briefly(progress, round_ns);
    uint64_t now_ns = clock_now_ns();
    if (progress->unfinished != before || progress_has_work(progress)) busy_ns = now_ns;
    if (now_ns - busy_ns > progress->health->timeout_ns)
      health_fail(progress->health,
                  error_raise(mcclTimeout,
                              "rank %d timed out with %d calls still queued behind other "
                              "commands on their streams",
                              progress->health->rank, progress->unfinished));
  }
  await_backlog(progress, BACKLOG_UNSENT, NEVER_NS);
  mcclResult_t result = health_check(progress->health);
  progress_unlock(progress);
  return result;
}
