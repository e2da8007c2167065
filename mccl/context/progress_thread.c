#include "mccl/context/progress_thread.h"

#include <sys/param.h>

#include "mccl/base/thread.h"

/* While callers come and go, it would be slow to wake this thread for each of their packets or
 * queued calls. So it looks in at this interval, until they have stayed away for
 * DORMANT_AFTER_NS. */
static const uint64_t TICK_NS = 2 * NS_PER_MS;
static const uint64_t DORMANT_AFTER_NS = 50 * NS_PER_MS;
/* The wait set also wakes the thread for what callers are receiving on other communicators. After
 * each such wake-up it stays off the set for twice as long, within these limits. */
static const uint64_t SHORTEST_BACKOFF_NS = 25 * NS_PER_US;
static const uint64_t LONGEST_BACKOFF_NS = NS_PER_MS;

/* The thread's own state. */
struct thread_state {
  struct progress_thread *thread;
  uint64_t now_ns;
  uint64_t visited_ns, next_check_ns;
  uint64_t backoff_ns;
  uint32_t wakeups; /* as it was before the thread last looked for work */
};

static void wake(struct progress_thread *thread) {
  event_count_signal(&thread->wakeups);
  if (!thread->is_on_wait_set) return;
  atomic_thread_fence(memory_order_seq_cst);
  wait_set_notify(thread->wait_set);
}

/* This and the next function need the thread's lock. Returns whether the list was empty. */
static bool add_request(struct progress_thread *thread, struct progress_client *client,
                        enum duty duty) {
  struct duty_request *request = &client->requests[duty];
  if (client->is_removed || request->is_listed) return false;
  request->client = client;
  atomic_store_explicit(&request->is_listed, true, memory_order_relaxed);
  TAILQ_INSERT_TAIL(&thread->duties[duty].requests, request, list);
  return thread->duties[duty].length++ == 0;
}

static void remove_request(struct progress_thread *thread, struct progress_client *client,
                           enum duty duty) {
  struct duty_request *request = &client->requests[duty];
  if (!request->is_listed) return;
  request->is_listed = false;
  TAILQ_REMOVE(&thread->duties[duty].requests, request, list);
  thread->duties[duty].length--;
}

/* The thread takes a client off the list before it serves it. So a client that is still listed will
 * be served after whatever the caller has done so far. */
static bool request_duty(struct progress_thread *thread, struct progress_client *client,
                         enum duty duty) {
  if (client->requests[duty].is_listed) return false;
  pthread_mutex_lock(&thread->lock);
  bool was_empty = add_request(thread, client, duty);
  pthread_mutex_unlock(&thread->lock);
  return was_empty;
}

static inline void set_flag(atomic_bool *flag) {
  if (!*flag) *flag = true;
}

void progress_thread_hand_over(struct progress_thread *thread, struct progress_client *client,
                               enum urgency urgency) {
  if (client) request_duty(thread, client, DUTY_ADVANCE);
  if (urgency == URGENCY_LOW) {
    if (client) set_flag(&thread->has_deferred);
    set_flag(&thread->visited);
    if (thread->is_ticking) return;
  }
  if (urgency != URGENCY_NORMAL || !thread->is_backing_off) wake(thread);
}

void progress_thread_take_back(struct progress_thread *thread, struct progress_client *client) {
  if (!client->requests[DUTY_ADVANCE].is_listed) return;
  pthread_mutex_lock(&thread->lock);
  remove_request(thread, client, DUTY_ADVANCE);
  pthread_mutex_unlock(&thread->lock);
}

void progress_thread_run_deferred(struct progress_thread *thread) {
  if (thread->duties[DUTY_ADVANCE].length > 0 && thread->has_deferred &&
      atomic_exchange(&thread->has_deferred, false))
    wake(thread);
}

void progress_thread_watch(struct progress_thread *thread, struct progress_client *client) {
  if (!request_duty(thread, client, DUTY_CHECK)) return;
  set_flag(&thread->visited);
  if (!thread->is_ticking) wake(thread);
}

void progress_thread_remove(struct progress_thread *thread, struct progress_client *client) {
  pthread_mutex_lock(&thread->lock);
  client->is_removed = true;
  for (enum duty duty = 0; duty < DUTY_COUNT; duty++) remove_request(thread, client, duty);
  while (thread->serving == client) pthread_cond_wait(&thread->served, &thread->lock);
  pthread_mutex_unlock(&thread->lock);
}

/* Serves each client that has asked for `duty` once. Returns whether anything moved. */
static bool serve_clients(struct thread_state *state, enum duty duty) {
  struct progress_thread *thread = state->thread;
  struct duty_list *list = &thread->duties[duty];
  bool moved = false;
  pthread_mutex_lock(&thread->lock);
  for (int left = list->length; left > 0 && list->length > 0; left--) {
    struct progress_client *client = thread->serving = TAILQ_FIRST(&list->requests)->client;
    remove_request(thread, client, duty);
    pthread_mutex_unlock(&thread->lock);
    struct duty_outcome outcome = client->serve(client, duty, state->now_ns);
    pthread_mutex_lock(&thread->lock);
    moved |= outcome.moved;
    if (outcome.goes_on) add_request(thread, client, duty);
    thread->serving = NULL;
    pthread_cond_broadcast(&thread->served);
  }
  pthread_mutex_unlock(&thread->lock);
  return moved;
}

/* Even asking for the network's lock would get in the way of a caller that is driving it. */
static bool is_network_unattended(const struct transports *transports) {
  return transports->network && transports->network_drivers == 0;
}

static bool serve_network(struct thread_state *state, bool *has_backlog) {
  struct transports *transports = state->thread->wait_set->transports;
  *has_backlog = false;
  if (!is_network_unattended(transports)) return false;
  fair_lock_acquire(&transports->network_lock);
  struct transport *network = network_transport(transports->network);
  bool moved = transport_poll(network);
  if (moved)
    wait_set_notify(state->thread->wait_set);
  else
    transport_send_delayed(network);
  *has_backlog = network->ops->has_backlog(network);
  fair_lock_release(&transports->network_lock);
  return moved;
}

/* Gives back shared memory that has fallen idle, and returns when to do that next. */
static uint64_t serve_shared_memory(const struct transports *transports) {
  if (!transports->shm) return NEVER_NS;
  struct transport *shm = shm_transport(transports->shm);
  struct pollfd none[TRANSPORT_MAX_DESCRIPTORS];
  uint64_t timer_ns;
  transport_poll(shm);
  shm->ops->prepare_sleep(shm, none, &timer_ns);
  return timer_ns;
}

static void sleep_alone(struct thread_state *state, uint64_t deadline_ns) {
  struct event_count *wakeups = &state->thread->wakeups;
  event_count_arm(wakeups, SLEEPS_ON_FUTEX);
  event_count_wait(wakeups, state->wakeups, deadline_ns);
}

/* Returns whether it was woken by anything but a request for this thread. */
static bool sleep_on_wait_set(struct thread_state *state, uint64_t deadline_ns) {
  struct progress_thread *thread = state->thread;
  struct wait_set *set = thread->wait_set;
  struct fair_lock *lock =
      is_network_unattended(set->transports) ? &set->transports->network_lock : NULL;
  thread->is_on_wait_set = true;
  if (lock) fair_lock_acquire(lock);
  struct sleep sleep = wait_set_arm(set, lock != NULL);
  if (lock) fair_lock_release(lock);

  bool moved = serve_clients(state, DUTY_ADVANCE);
  if (lock) fair_lock_acquire(lock);
  bool missed_network = !lock && is_network_unattended(set->transports);
  if (!moved && !missed_network && event_count_read(&thread->wakeups) == state->wakeups)
    wait_set_sleep(set, sleep, lock, deadline_ns);
  bool was_notified = event_count_read(set->events) != sleep.count;
  wait_set_disarm(set, sleep);
  if (lock) fair_lock_release(lock);
  thread->is_on_wait_set = false;
  return !moved && was_notified && event_count_read(&thread->wakeups) == state->wakeups;
}

static void back_off(struct thread_state *state) {
  state->backoff_ns = state->backoff_ns ? 2 * state->backoff_ns : SHORTEST_BACKOFF_NS;
  if (state->backoff_ns > LONGEST_BACKOFF_NS) state->backoff_ns = LONGEST_BACKOFF_NS;
  state->thread->is_backing_off = true;
  sleep_alone(state, state->now_ns + state->backoff_ns);
  state->thread->is_backing_off = false;
}

/* Returns whether another thread's traffic may have been what woke it. */
static bool sleep_until_needed(struct thread_state *state, bool has_backlog) {
  struct progress_thread *thread = state->thread;
  /* A caller sets `visited` and then reads `is_ticking`, so one of the two sees the other. */
  bool ticks = state->now_ns - state->visited_ns < DORMANT_AFTER_NS;
  thread->is_ticking = ticks;
  if (!ticks && thread->visited) return false;

  uint64_t deadline_ns = thread->duties[DUTY_CHECK].length > 0 ? state->next_check_ns : NEVER_NS;
  if (ticks) deadline_ns = state->now_ns + TICK_NS;
  uint64_t trim_ns = serve_shared_memory(thread->wait_set->transports);
  deadline_ns = MIN(deadline_ns, trim_ns);
  if (thread->duties[DUTY_ADVANCE].length > 0 || has_backlog ||
      (!ticks && is_network_unattended(thread->wait_set->transports)))
    return sleep_on_wait_set(state, deadline_ns);
  sleep_alone(state, deadline_ns);
  return false;
}

static void *run(void *argument) {
  struct progress_thread *thread = argument;
  struct thread_state state = {.thread = thread};
  for (bool was_notified = false;;) {
    state.wakeups = event_count_read(&thread->wakeups);
    if (thread->stopping) return NULL;
    state.now_ns = clock_now_ns();
    if (atomic_exchange(&thread->visited, false)) state.visited_ns = state.now_ns;
    thread->has_deferred = false;
    if (state.now_ns >= state.next_check_ns) {
      state.next_check_ns = state.now_ns + CHECK_INTERVAL_NS;
      serve_clients(&state, DUTY_CHECK);
    }
    bool has_backlog;
    bool moved = serve_clients(&state, DUTY_ADVANCE);
    moved |= serve_network(&state, &has_backlog);
    if (moved)
      state.backoff_ns = 0;
    else if (was_notified)
      back_off(&state);
    was_notified = !moved && !was_notified && sleep_until_needed(&state, has_backlog);
  }
}

mcclResult_t progress_thread_start(struct progress_thread *thread, struct wait_set *wait_set) {
  thread->wait_set = wait_set;
  pthread_mutex_init(&thread->lock, NULL);
  pthread_cond_init(&thread->served, NULL);
  for (enum duty duty = 0; duty < DUTY_COUNT; duty++) TAILQ_INIT(&thread->duties[duty].requests);
  mcclResult_t result = thread_start(&thread->thread, "mccl-progress", run, thread);
  thread->started = result == mcclSuccess;
  return result;
}

void progress_thread_stop(struct progress_thread *thread) {
  if (!thread->started) return;
  thread->stopping = true;
  wake(thread);
  pthread_join(thread->thread, NULL);
}
