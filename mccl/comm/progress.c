#include "mccl/comm/progress.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mccl/base/container_of.h"
#include "mccl/base/cpus.h"

#include "mccl/comm/semaphore.h"
#include "mccl/kernels/types.h"
#include "mccl/observe/trace.h"
#include "transport/os/clock.h"

enum {
  SPINS_ON_SHARED_MEMORY = 4096, /* a few hundred microseconds */
  SPINS_ON_NETWORK = 32,         /* each is a system call already, so yielding adds little */
  SPINS_BEFORE_SUSPICION = 30,
  HANDOVER_YIELDS = 64, /* how long a driver stands back for a thread that wants the lock */
};

/* Longer than a crowded core takes to give every rank a turn; short enough to cost an idle rank
 * next to nothing. */
static const uint64_t YIELD_FOR_NS = 2 * NS_PER_MS;
static const uint64_t INTERRUPT_CHECK_NS = 50 * NS_PER_MS;
/* Not the timeout, because the peer may have left without the need for that data. */
static const uint64_t BACKLOG_NS = 10 * NS_PER_S;

/* For counters that only the lock's holder writes, and others merely glance at. */
#define ADD_UNDER_LOCK(counter, amount)                                                            \
  atomic_store_explicit(&(counter),                                                                \
                        atomic_load_explicit(&(counter), memory_order_relaxed) + (amount),         \
                        memory_order_relaxed)

void progress_init(struct progress *progress, struct health *health, struct recorder *recorder,
                   struct transports *transports, const struct config *config) {
  pthread_mutex_init(&progress->lock, NULL);
  progress->health = health;
  progress->recorder = recorder;
  progress->transports = transports;
  progress->config = config;
  TAILQ_INIT(&progress->collectives);
  TAILQ_INIT(&progress->transfers);
  TAILQ_INIT(&progress->finished);
}

void progress_free(struct progress *progress) {
  executor_free(&progress->executor);
  matcher_free(&progress->matcher);
  pthread_mutex_destroy(&progress->lock);
}

void progress_lock(struct progress *progress) {
  if (pthread_mutex_trylock(&progress->lock) == 0) return;
  progress->contenders++;
  pthread_mutex_lock(&progress->lock);
  progress->contenders--;
}

bool progress_lock_comes_free(struct progress *progress) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec++;
  progress->contenders++;
  bool locked = pthread_mutex_timedlock(&progress->lock, &until) == 0;
  progress->contenders--;
  if (locked) progress_unlock(progress);
  return locked;
}

static void record_start(struct progress *progress, struct operation *operation) {
  struct call_record record;
  operation_record(operation, &record);
  operation->recorded = recorder_note_start(progress->recorder, &record);
}

static void wake_sleepers(struct progress *progress) {
  if (progress->sleepers == 0) return;
  progress->wakeups++;
  syscall(SYS_futex, &progress->wakeups, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void finish(struct progress *progress, struct operation *operation, mcclResult_t result) {
  TAILQ_REMOVE(operation->is_transfer ? &progress->transfers : &progress->collectives, operation,
               queue);
  if (!operation->started) return; /* its stream learns of the failure when it gets there */
  progress->unfinished--;
  operation->result = result;
  struct call_record record;
  operation_record(operation, &record);
  recorder_note_finish(progress->recorder, operation->recorded, &record,
                       operation_payload_bytes(operation),
                       result == mcclSuccess ? NULL : progress->health->failure.text);
  if (operation->on_finish) {
    TAILQ_INSERT_TAIL(&progress->finished, operation, queue);
    return;
  }
  atomic_store_explicit(&operation->finished, 1, memory_order_release);
  wake_sleepers(progress);
}

static bool announce_finished(struct progress *progress) {
  struct operation *operation = TAILQ_FIRST(&progress->finished);
  if (!operation) return false;
  for (; operation; operation = TAILQ_FIRST(&progress->finished)) {
    TAILQ_REMOVE(&progress->finished, operation, queue);
    progress_unlock(progress);
    operation->on_finish(operation);
    progress_lock(progress);
  }
  wake_sleepers(progress);
  return true;
}

/* Until the rank before this one has made the call, only passes that move count towards a trial. */
static bool is_timed_and_unheard(const struct progress *progress) {
  return progress->autotune.timed && !progress->executor.run.previous_checked;
}

static bool advance_collective(struct progress *progress) {
  struct operation *operation = TAILQ_FIRST(&progress->collectives);
  if (!operation || !operation->started) return false;
  struct executor *executor = &progress->executor;
  mcclResult_t result = mcclSuccess;
  bool moved = !progress->running;
  if (!progress->running) {
    progress->running = true;
    record_start(progress, operation);
    for (int i = 0; i < 3; i++)
      atomic_store_explicit(&progress->latest[i], operation->call.signature.header.words[i],
                            memory_order_relaxed);
    atomic_store_explicit(&progress->in_call, true, memory_order_relaxed);
    result = executor_begin(executor, &operation->call);
    if (result == mcclSuccess && executor_has_copy_modes(executor))
      executor_set_copy_mode(executor,
                             autotune_begin(&progress->autotune, &operation->call, clock_now_ns));
  } else if (is_timed_and_unheard(progress)) {
    autotune_note(&progress->autotune, false, clock_now_ns());
  }
  if (result == mcclSuccess) result = executor_advance(executor, &moved);
  progress->collective_moves += moved;
  if (result != mcclSuccess && result != mcclInProgress) {
    health_fail(progress->health, result);
    return true;
  }
  if (executor->run.rounds_landed > 0) {
    semaphore_signal(operation->call.landed, (uint64_t)executor->run.rounds_landed);
    executor->run.rounds_landed = 0;
  }
  if (moved && is_timed_and_unheard(progress))
    autotune_note(&progress->autotune, true, clock_now_ns());
  if (result == mcclInProgress) return moved;
  progress->running = false;
  if (progress->autotune.timed) autotune_end(&progress->autotune, clock_now_ns());
  atomic_store_explicit(&progress->in_call, false, memory_order_relaxed);
  finish(progress, operation, mcclSuccess);
  return true;
}

static bool advance_transfers(struct progress *progress) {
  bool moved = false;
  mcclResult_t result = matcher_advance(&progress->matcher, &moved);
  for (struct transfer *transfer; (transfer = TAILQ_FIRST(&progress->matcher.finished));) {
    TAILQ_REMOVE(&progress->matcher.finished, transfer, queue);
    if (transfer->status) {
      transfer->status->source = transfer->peer;
      transfer->status->tag = transfer->tag;
      transfer->status->count = transfer->bytes >> __builtin_ctzll(type_bytes(transfer->type));
    }
    finish(progress, CONTAINER_OF(transfer, struct operation, transfer), mcclSuccess);
    moved = true;
  }
  if (result != mcclSuccess) health_fail(progress->health, result);
  return moved || result != mcclSuccess;
}

static bool end_everything(struct progress *progress) {
  bool any = !TAILQ_EMPTY(&progress->collectives) || !TAILQ_EMPTY(&progress->transfers);
  executor_abandon(&progress->executor);
  if (!TAILQ_EMPTY(&progress->transfers)) matcher_abandon(&progress->matcher);
  struct operation *operation;
  while ((operation = TAILQ_FIRST(&progress->collectives)))
    finish(progress, operation, progress->health->failure.code);
  while ((operation = TAILQ_FIRST(&progress->transfers)))
    finish(progress, operation, progress->health->failure.code);
  if (any && !progress->health->closed)
    recorder_publish(progress->recorder,
                     &(struct status_snapshot){.failure = &progress->health->failure});
  wake_sleepers(progress);
  return announce_finished(progress) || any;
}

bool progress_has_work(const struct progress *progress) {
  const struct operation *first = TAILQ_FIRST(&progress->collectives);
  return (first && first->started) || !TAILQ_EMPTY(&progress->transfers) ||
         !TAILQ_EMPTY(&progress->finished);
}

bool progress_pass(struct progress *progress) {
  if (health_has_failed(progress->health)) return end_everything(progress);
  bool moved = advance_collective(progress);
  if (!TAILQ_EMPTY(&progress->transfers)) moved |= advance_transfers(progress);
  struct network *network = progress->transports->network;
  if (network) {
    /* Send before looking for packets, and do not look once the work is done. */
    if (moved) network_flush(network);
    if (!moved || progress_has_work(progress)) moved |= network_poll(network);
  }
  return announce_finished(progress) || moved;
}

static void yield_lock(struct progress *progress) {
  progress_unlock(progress);
  int yields = 0;
  do sched_yield();
  while (progress->contenders > 0 && ++yields < HANDOVER_YIELDS);
  progress_lock(progress);
}

static bool may_spin(struct transports *transports, struct backoff *backoff) {
  unsigned spins = transports->network ? SPINS_ON_NETWORK : SPINS_ON_SHARED_MEMORY;
  if (transports->oversubscribed || backoff->idle_since_ns != 0 || ++backoff->idle_passes >= spins)
    return false;
  /* The scheduler may have put the awaited rank on this very core. */
  return backoff->idle_passes != SPINS_BEFORE_SUSPICION || !transports->shm ||
         !shm_shares_core(transports->shm);
}

bool progress_persist(struct progress *progress, struct backoff *backoff, bool moved) {
  if (moved) {
    *backoff = (struct backoff){0};
  } else if (may_spin(progress->transports, backoff)) {
    cpu_relax();
  } else {
    backoff->now_ns = clock_now_ns();
    if (backoff->idle_since_ns == 0) backoff->idle_since_ns = backoff->now_ns;
    if (backoff->now_ns - backoff->idle_since_ns > YIELD_FOR_NS) return false;
    yield_lock(progress);
    return true;
  }
  if (atomic_load_explicit(&progress->contenders, memory_order_relaxed) > 0) yield_lock(progress);
  return true;
}

/* What one caller waits for. */
struct wait {
  const _Atomic uint32_t *word;
  uint32_t old;
  uint64_t deadline_ns;
  bool interruptible;
  uint64_t next_check_ns;
};

static bool is_over(const struct wait *wait) {
  return atomic_load_explicit(wait->word, memory_order_acquire) != wait->old ||
         (wait->deadline_ns != NEVER_NS && clock_now_ns() >= wait->deadline_ns);
}

static void check_interrupt(struct progress *progress, struct wait *wait, uint64_t now_ns) {
  if (!wait->interruptible || !progress->config->interrupted || now_ns < wait->next_check_ns)
    return;
  bool is_first = wait->next_check_ns == 0;
  wait->next_check_ns = now_ns + INTERRUPT_CHECK_NS;
  if (is_first) return;
  progress_unlock(progress);
  if (progress->config->interrupted(progress->config->interrupt_context))
    health_fail(progress->health,
                error_raise(mcclRemoteError, "rank %d was interrupted", progress->health->rank));
  progress_lock(progress);
}

static void drive(struct progress *progress, struct wait *wait) {
  ADD_UNDER_LOCK(progress->drivers, 1);
  ADD_UNDER_LOCK(progress->visits, 1);
  for (struct backoff backoff = {0};;) {
    bool moved = progress_pass(progress);
    if (is_over(wait) || !progress_persist(progress, &backoff, moved)) break;
    if (backoff.now_ns != 0) check_interrupt(progress, wait, backoff.now_ns);
  }
  ADD_UNDER_LOCK(progress->drivers, -1);
}

/* Sleeps until any operation finishes, and no longer than between two checks for an interrupt. */
static void sleep_on_futex(struct progress *progress, struct wait *wait) {
  uint32_t wakeups = progress->wakeups;
  uint64_t until_ns = clock_now_ns() + INTERRUPT_CHECK_NS;
  struct timespec until =
      clock_timespec(until_ns < wait->deadline_ns ? until_ns : wait->deadline_ns);
  progress->sleepers++;
  progress_unlock(progress);
  syscall(SYS_futex, &progress->wakeups, FUTEX_WAIT_BITSET_PRIVATE, wakeups, &until, NULL,
          FUTEX_BITSET_MATCH_ANY);
  progress_lock(progress);
  progress->sleepers--;
  check_interrupt(progress, wait, clock_now_ns());
}

/* Wakes the progress thread if a caller that has stopped driving leaves it anything to do. */
static void hand_over(struct progress *progress) {
  struct network *network = progress->transports->network;
  if (progress->unfinished == 0 && TAILQ_EMPTY(&progress->finished) && !progress->on_sockets &&
      !(network && network_has_backlog(network)))
    return;
  progress->on_sockets = false;
  waker_wake(progress->health->waker);
}

__attribute__((noinline)) static void await(struct progress *progress, struct wait *wait) {
  drive(progress, wait);
  hand_over(progress);
  if (is_over(wait)) return;
  uint64_t span = trace_begin_span();
  while (!is_over(wait)) sleep_on_futex(progress, wait);
  trace_end_span(span, "wait", "wait for peers");
}

static bool issue(struct progress *progress, struct operation *operation) {
  if (!operation->is_transfer)
    operation->call.signature.sequence = (uint32_t)(progress->issued + 1);
  if (progress->finalized || health_has_failed(progress->health)) return false;
  progress->unfinished++;
  if (operation->is_transfer) return true;
  progress->issued++;
  TAILQ_INSERT_TAIL(&progress->collectives, operation, queue);
  return true;
}

static void start(struct progress *progress, struct operation *operation) {
  operation->started = true;
  if (!operation->is_transfer) return;
  TAILQ_INSERT_TAIL(&progress->transfers, operation, queue);
  record_start(progress, operation);
  mcclResult_t result = matcher_post(&progress->matcher, &operation->transfer);
  if (result != mcclSuccess) health_fail(progress->health, result);
}

/* A small call on an otherwise idle host mostly ends within a few passes, which need none of a
 * driver's bookkeeping. Returns whether it has. */
__attribute__((flatten)) static bool try_fast_path(struct progress *progress,
                                                   const struct operation *operation) {
  if (operation->is_transfer || progress->unfinished > 1 || progress->transports->network ||
      progress->transports->oversubscribed)
    return false;
  for (int pass = 0; pass < SPINS_BEFORE_SUSPICION && !health_has_failed(progress->health);
       pass++) {
    advance_collective(progress);
    if (!progress->running || !progress->executor.run.is_short) break;
  }
  return atomic_load_explicit(&operation->finished, memory_order_relaxed);
}

mcclResult_t progress_run(struct progress *progress, struct operation *operation) {

  progress_lock(progress);

  bool issued = issue(progress, operation);
  if (issued) {
    start(progress, operation);
    if (!try_fast_path(progress, operation))
      await(progress, &(struct wait){&operation->finished, 0, NEVER_NS, true, 0});
  }
  mcclResult_t result = issued && operation->result == mcclSuccess
                            ? mcclSuccess
                            : operation_raise(operation, progress->health);
  progress_unlock(progress);
  return result;
}

mcclResult_t progress_issue(struct progress *progress, struct operation *operation) {

  progress_lock(progress);
  bool issued = issue(progress, operation);
  progress_unlock(progress);
  return issued ? mcclSuccess : operation_raise(operation, progress->health);
}

mcclResult_t progress_start(struct progress *progress, struct operation *operation,
                            bool in_background) {

  progress_lock(progress);
  bool failed = health_has_failed(progress->health);
  if (failed) {
    /* Others that are still listed stay for a driver, since their on_finish may need locks. */
    struct operation *listed = TAILQ_FIRST(&progress->collectives);
    while (listed && listed != operation) listed = TAILQ_NEXT(listed, queue);
    if (listed) TAILQ_REMOVE(&progress->collectives, operation, queue);
    progress->unfinished--;
  } else {
    start(progress, operation);
    if (in_background && progress->drivers == 0) waker_wake(progress->health->waker);
  }
  progress_unlock(progress);
  return failed ? operation_raise(operation, progress->health) : mcclSuccess;
}

void progress_drop(struct progress *progress, struct operation *operation,
                   const struct error *cause) {

  health_fail(progress->health,
              error_raise(cause->code, "rank %d dropped %s, because its stream failed: %s",
                          progress->health->rank, operation_format(operation).text, cause->text));
  progress_start(progress, operation, false);
}

void progress_wait(struct progress *progress, const _Atomic uint32_t *word, uint32_t old,
                   uint64_t deadline_ns, bool interruptible) {
  progress_lock(progress);
  await(progress, &(struct wait){word, old, deadline_ns, interruptible, 0});
  progress_unlock(progress);
}

/* A call ends once its data is in the links, so a slow peer can leave some of that unsent. */
static void await_backlog(struct progress *progress, struct wait *wait) {
  wait->deadline_ns = clock_now_ns() + BACKLOG_NS;
  while (progress->health->state == HEALTH_GOOD && progress->transports->network &&
         network_has_backlog(progress->transports->network) && clock_now_ns() < wait->deadline_ns)
    sleep_on_futex(progress, wait);
}

mcclResult_t progress_drain(struct progress *progress, bool finalize) {
  progress_lock(progress);

  progress->finalized |= finalize;
  struct wait wait = {.deadline_ns = NEVER_NS, .interruptible = true};
  uint64_t busy_ns = clock_now_ns();
  while (progress->unfinished > 0 && !health_has_failed(progress->health)) {
    /* The watchdog bounds what has started. This bounds what a stream never gets to. */
    int before = progress->unfinished;
    sleep_on_futex(progress, &wait);
    uint64_t now_ns = clock_now_ns();
    if (progress->unfinished != before || progress_has_work(progress)) busy_ns = now_ns;
    if (now_ns - busy_ns > progress->health->timeout_ns)
      health_fail(progress->health,
                  error_raise(mcclTimeout,
                              "rank %d timed out with %d calls still queued behind other "
                              "commands on their streams",
                              progress->health->rank, progress->unfinished));
  }
  await_backlog(progress, &wait);
  mcclResult_t result =
      health_has_failed(progress->health) ? error_rethrow(&progress->health->failure) : mcclSuccess;
  progress_unlock(progress);
  return result;
}
