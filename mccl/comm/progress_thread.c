#include "mccl/comm/progress_thread.h"

#include "mccl/base/thread.h"

#include "mccl/comm/progress.h"
#include "transport/os/clock.h"

/* While callers come and go, sleeping on the sockets would wake this thread for every packet. So it
 * looks in at this interval instead, until they have stayed away for DORMANT_AFTER_NS. */
static const uint64_t TICK_NS = 2 * NS_PER_MS;
static const uint64_t DORMANT_AFTER_NS = 50 * NS_PER_MS;
/* See shm_arm. */
static const uint64_t FIRST_SLEEP_NS = NS_PER_MS;

/* The thread's own state. */
struct thread_state {
  struct progress_thread *thread;
  bool has_network;
  uint32_t visits;
  uint64_t visited_ns, served_ns;
  uint64_t moves_at_sleep;

  /* What to sleep on next; the first is the thread's event. */
  struct pollfd fds[2 + NETWORK_MAX_DESCRIPTORS];
  int fd_count;
  uint64_t wake_ns;
};

static void wake_by(struct thread_state *state, uint64_t time_ns) {
  if (time_ns < state->wake_ns) state->wake_ns = time_ns;
}

static void leave_it_to_the_caller(struct thread_state *state, uint64_t now_ns) {
  wake_by(state, now_ns + (state->has_network ? TICK_NS : WATCHDOG_INTERVAL_NS));
}

static uint64_t moves(const struct progress *progress) {
  return progress->collective_moves + progress->matcher.messages;
}

/* Returns false if it stopped early, with things still moving. */
static bool work(struct thread_state *state) {
  struct progress *progress = state->thread->progress;
  uint64_t until_ns = state->served_ns + WATCHDOG_INTERVAL_NS;
  struct backoff backoff = {0};
  while (progress->drivers == 0 && !state->thread->stopping && clock_now_ns() < until_ns) {
    bool moved = progress_pass(progress);
    bool worth_a_core = progress->sleepers > 0 && moves(progress) != state->moves_at_sleep &&
                        progress_has_work(progress);
    if ((!moved && !worth_a_core) || !progress_persist(progress, &backoff, moved)) return true;
  }
  return false;
}

static void listen_to_host(struct thread_state *state, uint64_t now_ns) {
  struct progress *progress = state->thread->progress;
  if (shm_arm(progress->transports->shm)) wake_by(state, now_ns + FIRST_SLEEP_NS);
  state->fds[state->fd_count++] =
      (struct pollfd){shm_doorbell(progress->transports->shm), POLLIN, 0};
  if (progress_pass(progress)) wake_by(state, now_ns);
}

static void listen_to_network(struct thread_state *state, uint64_t now_ns) {
  struct progress *progress = state->thread->progress;
  struct network *network = progress->transports->network;
  uint64_t deadline_ns;
  int count = network_prepare_sleep(network, state->fds + state->fd_count, &deadline_ns);
  bool urgent = progress_has_work(progress) || network_has_backlog(network);
  if (!urgent && now_ns - state->visited_ns < DORMANT_AFTER_NS) {
    wake_by(state, now_ns + TICK_NS);
    return;
  }
  state->fd_count += count;
  wake_by(state, deadline_ns);
  progress->on_sockets = true;
}

static void serve(struct thread_state *state) {
  struct progress *progress = state->thread->progress;
  progress->on_sockets = false;
  bool exhausted = work(state);
  uint64_t now_ns = clock_now_ns();
  if (!health_has_failed(progress->health)) watchdog_check(state->thread->watchdog, now_ns);
  if (health_has_failed(progress->health)) {
    progress_pass(progress);
  } else if (progress->drivers > 0) {
    leave_it_to_the_caller(state, now_ns);
  } else if (!exhausted) {
    wake_by(state, now_ns);
  } else {
    state->moves_at_sleep = moves(progress);
    if (progress->unfinished > 0) wake_by(state, now_ns + WATCHDOG_INTERVAL_NS);
    if (progress->transports->shm && progress_has_work(progress)) listen_to_host(state, now_ns);
    if (progress->transports->network) listen_to_network(state, now_ns);
  }
  watchdog_publish_status(state->thread->watchdog);
}

static void *run(void *argument) {
  struct progress_thread *thread = argument;
  struct progress *progress = thread->progress;
  struct thread_state state = {.thread = thread,
                               .has_network = progress->transports->network != NULL};
  for (;;) {
    bool wanted = waker_take(progress->health->waker);
    if (thread->stopping) return NULL;
    uint64_t now_ns = clock_now_ns();
    uint32_t visits = progress->visits;
    bool driven = progress->drivers > 0;
    if (driven || visits != state.visits) state.visited_ns = now_ns;
    state.visits = visits;
    state.fd_count = 1;
    state.wake_ns = health_settle(progress->health, now_ns);
    /* Even asking for the lock would get in the way of a caller that is driving. */
    if (driven && !wanted && now_ns - state.served_ns < WATCHDOG_INTERVAL_NS) {
      leave_it_to_the_caller(&state, now_ns);
    } else {
      state.served_ns = now_ns;
      progress_lock(progress);
      serve(&state);
      progress_unlock(progress);
    }
    waker_sleep(progress->health->waker, state.fds, state.fd_count, state.wake_ns);
  }
}

mcclResult_t progress_thread_start(struct progress_thread *thread, struct watchdog *watchdog) {
  thread->progress = watchdog->progress;
  thread->watchdog = watchdog;
  mcclResult_t result = thread_start(&thread->thread, "mccl-progress", run, thread);
  thread->started = result == mcclSuccess;
  return result;
}

void progress_thread_stop(struct progress_thread *thread) {
  if (!thread->started) return;
  thread->stopping = true;
  waker_wake(thread->progress->health->waker);
  pthread_join(thread->thread, NULL);
}
