#include "mccl/context/stripe.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "mccl/base/error.h"
#include "mccl/base/thread.h"
#include "mccl/base/wait.h"
#include "transport/os/clock.h"
#include "transport/os/standard_streams.h"

/* A stripe sleeps either on its sockets or on shared memory, because the context has only one
 * doorbell. If it waits for both, it looks at the other after a quarter of the time that it has
 * waited so far, within these limits. */
static const uint64_t SHORTEST_NAP_NS = 50 * NS_PER_US;
static const uint64_t LONGEST_NAP_NS = 10 * NS_PER_MS;

/* What the tasks wait for. */
struct needs {
  bool network, shm, foreground;
};

static struct needs needs_of(const struct stripe *stripe) {
  struct needs needs = {0};
  for (struct stripe_task *task = TAILQ_FIRST(&stripe->tasks); task;
       task = TAILQ_NEXT(task, list)) {
    needs.network |= task->uses_network;
    needs.shm |= task->uses_shm;
    needs.foreground |= !task->background;
  }
  return needs;
}

static bool advance_tasks(struct stripe *stripe) {
  bool moved = false;
  for (struct stripe_task *task = TAILQ_FIRST(&stripe->tasks), *next; task; task = next) {
    next = TAILQ_NEXT(task, list);
    moved |= task->advance(task);
  }
  return moved;
}

static bool poll_network(struct stripe *stripe) {
  return stripe->network && transport_poll(network_transport(stripe->network));
}

static void sleep_in_poll(struct stripe *stripe, uint64_t deadline_ns) {
  struct transport *network = network_transport(stripe->network);
  struct pollfd fds[1 + TRANSPORT_MAX_DESCRIPTORS] = {{stripe->wake_poll, POLLIN, 0}};
  uint64_t timer_ns;
  int sockets = network->ops->prepare_sleep(network, fds + 1, &timer_ns);
  uint64_t now_ns = clock_now_ns();
  deadline_ns = MIN(deadline_ns, timer_ns);
  if (deadline_ns <= now_ns) return;
  struct timespec span = clock_timespec(deadline_ns - now_ns);
  stripe->sleep = STRIPE_IN_POLL;
  fair_lock_release(&stripe->lock);
  ppoll(fds, (nfds_t)sockets + 1, deadline_ns == NEVER_NS ? NULL : &span, NULL);
  if (fds[0].revents) eventfd_read(stripe->wake_poll, &(eventfd_t){0});
  fair_lock_acquire(&stripe->lock);
}

/* Returns whether a task moved after all. */
static bool sleep_on(struct stripe *stripe, enum stripe_sleep sleep, uint64_t deadline_ns) {
  struct event_count *events =
      sleep == STRIPE_IDLE ? &stripe->idle_events : stripe->wait_set->events;
  uint32_t count = event_count_arm(events, SLEEPS_ON_FUTEX);
  if (advance_tasks(stripe)) return true;
  stripe->sleep = sleep;
  fair_lock_release(&stripe->lock);
  event_count_wait(events, count, deadline_ns);
  fair_lock_acquire(&stripe->lock);
  return false;
}

static void sleep_once(struct stripe *stripe, struct needs needs, struct waiter *waiter) {
  uint64_t deadline_ns = NEVER_NS;
  if (needs.shm && stripe->network) {
    uint64_t nap_ns = needs.network ? (waiter->now_ns - waiter->since_ns) / 4 : LONGEST_NAP_NS;
    deadline_ns = waiter->now_ns + MIN(MAX(nap_ns, SHORTEST_NAP_NS), LONGEST_NAP_NS);
  }
  if (stripe->network && (needs.network || !needs.shm))
    sleep_in_poll(stripe, deadline_ns);
  else if (sleep_on(stripe, needs.shm ? STRIPE_ON_WAIT_SET : STRIPE_IDLE, deadline_ns))
    waiter_reset(waiter);
  stripe->sleep = STRIPE_AWAKE;
}

static void idle(struct stripe *stripe, struct waiter *waiter) {
  struct needs needs = needs_of(stripe);
  waiter->background = !needs.foreground;
  enum wait_action action = waiter_next(waiter);
  if (action == WAIT_SLEEP) sleep_once(stripe, needs, waiter);
  if (action != WAIT_YIELD) return;
  fair_lock_release(&stripe->lock);
  waiter_yield(waiter);
  fair_lock_acquire(&stripe->lock);
}

static void *run(void *argument) {
  struct stripe *stripe = argument;
  struct waiter waiter = {0};
  fair_lock_acquire(&stripe->lock);
  while (!stripe->stopping) {
    bool moved = advance_tasks(stripe);
    if (moved) waiter_reset(&waiter);
    if (!poll_network(stripe) && !moved) idle(stripe, &waiter);
    if (!fair_lock_is_contended(&stripe->lock)) continue;
    fair_lock_release(&stripe->lock);
    fair_lock_acquire(&stripe->lock);
  }
  if (stripe->network && stripe->linger_until_ns != 0)
    transports_linger(stripe->network, stripe->linger_until_ns);
  fair_lock_release(&stripe->lock);
  return NULL;
}

/* A stripe that sleeps elsewhere than in poll looks at its network within LONGEST_NAP_NS. */
static void wake_for_inbox(void *stripe) { eventfd_write(((struct stripe *)stripe)->wake_poll, 1); }

static void set_waker(struct stripe *stripe, void (*wake)(void *)) {
  signalling_set_waker(stripe->wait_set->transports->signalling, stripe->number,
                       (struct network_waker){wake, stripe});
}

static mcclResult_t open_network(struct stripe *stripe, const struct network_options *options) {
  struct error_text reason;
  stripe->network = network_open(options, &stripe->address, &reason);
  if (!stripe->network) return error_raise(mcclSystemError, "%s", reason.text);
  stripe->wake_poll = ABOVE_STANDARD_STREAMS(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (stripe->wake_poll < 0) return error_from_errno("make an event descriptor");
  stripe->number = (int)options->stripe;
  set_waker(stripe, wake_for_inbox);
  return mcclSuccess;
}

mcclResult_t stripe_open(struct stripe **out, struct wait_set *wait_set,
                         const struct network_options *options) {
  struct stripe *stripe = malloc(sizeof *stripe);
  if (!stripe) return error_no_memory();
  *stripe = (struct stripe){.wait_set = wait_set, .wake_poll = -1, .lock = FAIR_LOCK_INITIALIZER};
  TAILQ_INIT(&stripe->tasks);
  mcclResult_t result = options ? open_network(stripe, options) : mcclSuccess;
  if (result == mcclSuccess)
    *out = stripe;
  else
    stripe_free(stripe);
  return result;
}

mcclResult_t stripe_start(struct stripe *stripe, const cpu_set_t *cores) {
  mcclResult_t result = thread_start(&stripe->thread, "mccl-stripe", run, stripe);
  stripe->has_thread = result == mcclSuccess;
  if (stripe->has_thread && CPU_COUNT(cores) > 0)
    pthread_setaffinity_np(stripe->thread, sizeof *cores, cores);
  return result;
}

void stripe_stop(struct stripe *stripe, uint64_t linger_until_ns) {
  fair_lock_acquire(&stripe->lock);
  stripe->stopping = true;
  stripe->linger_until_ns = linger_until_ns;
  stripe_wake(stripe);
  fair_lock_release(&stripe->lock);
}

void stripe_free(struct stripe *stripe) {
  if (stripe->has_thread) pthread_join(stripe->thread, NULL);
  if (stripe->network) transport_close(network_transport(stripe->network));
  if (stripe->wake_poll >= 0) {
    set_waker(stripe, NULL);
    close(stripe->wake_poll);
  }
  free(stripe);
}

void stripe_add_task(struct stripe *stripe, struct stripe_task *task) {
  TAILQ_INSERT_TAIL(&stripe->tasks, task, list);
  task->is_listed = true;
  stripe_wake(stripe);
}

void stripe_remove_task(struct stripe *stripe, struct stripe_task *task) {
  if (task->is_listed) TAILQ_REMOVE(&stripe->tasks, task, list);
  task->is_listed = false;
}

void stripe_wake(struct stripe *stripe) {
  if (stripe->sleep == STRIPE_IDLE) event_count_signal(&stripe->idle_events);
  if (stripe->sleep == STRIPE_IN_POLL) eventfd_write(stripe->wake_poll, 1);
  if (stripe->sleep == STRIPE_ON_WAIT_SET) wait_set_notify(stripe->wait_set);
  stripe->sleep = STRIPE_AWAKE;
}
