#include "mccl/comm/progress.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mccl/base/cpus.h"
#include "mccl/comm/comm.h"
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

static void wake_sleepers(struct mcclComm *comm) {
  if (comm->sleepers == 0) return;
  comm->wakeups++;
  syscall(SYS_futex, &comm->wakeups, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static void finish(struct mcclComm *comm, struct operation *operation, mcclResult_t result) {
  TAILQ_REMOVE(operation->is_transfer ? &comm->transfers : &comm->collectives, operation, queue);
  if (!operation->started) return; /* its stream learns of the failure when it gets there */
  comm->unfinished--;
  operation->result = result;
  recorder_note_finish(&comm->recorder, operation);
  if (operation->on_finish) {
    TAILQ_INSERT_TAIL(&comm->finished, operation, queue);
    return;
  }
  atomic_store_explicit(&operation->finished, 1, memory_order_release);
  wake_sleepers(comm);
}

static bool announce_finished(struct mcclComm *comm) {
  struct operation *operation = TAILQ_FIRST(&comm->finished);
  if (!operation) return false;
  for (; operation; operation = TAILQ_FIRST(&comm->finished)) {
    TAILQ_REMOVE(&comm->finished, operation, queue);
    comm_unlock(comm);
    operation->on_finish(operation);
    comm_lock(comm);
  }
  wake_sleepers(comm);
  return true;
}

/* Until the rank before this one has made the call, only passes that move count towards a trial. */
static bool is_timed_and_unheard(const struct mcclComm *comm) {
  return comm->autotune.timed && !comm->executor.run.heard_previous;
}

static bool advance_collective(struct mcclComm *comm) {
  struct operation *operation = TAILQ_FIRST(&comm->collectives);
  if (!operation || !operation->started) return false;
  struct executor *executor = &comm->executor;
  mcclResult_t result = mcclSuccess;
  bool moved = !comm->running;
  if (!comm->running) {
    comm->running = true;
    recorder_note_start(&comm->recorder, operation);
    watchdog_note_call(&comm->watchdog, &operation->call.signature);
    result = executor_begin(executor, &operation->call);
    if (result == mcclSuccess && executor_has_copy_modes(executor))
      executor_set_copy_mode(executor,
                             autotune_begin(&comm->autotune, &operation->call, clock_now_ns));
  } else if (is_timed_and_unheard(comm)) {
    autotune_note(&comm->autotune, false, clock_now_ns());
  }
  if (result == mcclSuccess) result = executor_advance(executor, &moved);
  comm->collective_moves += moved;
  if (result != mcclSuccess && result != mcclInProgress) {
    comm_fail(comm, result);
    return true;
  }
  if (executor->run.rounds_landed > 0) {
    semaphore_signal(operation->call.landed, (uint64_t)executor->run.rounds_landed);
    executor->run.rounds_landed = 0;
  }
  if (moved && is_timed_and_unheard(comm)) autotune_note(&comm->autotune, true, clock_now_ns());
  if (result == mcclInProgress) return moved;
  comm->running = false;
  if (comm->autotune.timed) autotune_end(&comm->autotune, clock_now_ns());
  watchdog_note_return(&comm->watchdog);
  finish(comm, operation, mcclSuccess);
  return true;
}

static bool advance_transfers(struct mcclComm *comm) {
  bool moved = false;
  mcclResult_t result = matcher_advance(&comm->matcher, &moved);
  for (struct transfer *transfer; (transfer = TAILQ_FIRST(&comm->matcher.finished));) {
    TAILQ_REMOVE(&comm->matcher.finished, transfer, queue);
    if (transfer->status) {
      transfer->status->source = transfer->peer;
      transfer->status->tag = transfer->tag;
      transfer->status->count = transfer->bytes >> __builtin_ctzll(type_bytes(transfer->type));
    }
    finish(comm, (struct operation *)((char *)transfer - offsetof(struct operation, transfer)),
           mcclSuccess);
    moved = true;
  }
  if (result != mcclSuccess) comm_fail(comm, result);
  return moved || result != mcclSuccess;
}

static bool end_everything(struct mcclComm *comm) {
  bool any = !TAILQ_EMPTY(&comm->collectives) || !TAILQ_EMPTY(&comm->transfers);
  executor_abandon(&comm->executor);
  if (!TAILQ_EMPTY(&comm->transfers)) matcher_abandon(&comm->matcher);
  struct operation *operation;
  while ((operation = TAILQ_FIRST(&comm->collectives))) finish(comm, operation, comm->failure.code);
  while ((operation = TAILQ_FIRST(&comm->transfers))) finish(comm, operation, comm->failure.code);
  if (any) recorder_refresh(comm);
  wake_sleepers(comm);
  return announce_finished(comm) || any;
}

bool progress_has_work(const struct mcclComm *comm) {
  const struct operation *first = TAILQ_FIRST(&comm->collectives);
  return (first && first->started) || !TAILQ_EMPTY(&comm->transfers) ||
         !TAILQ_EMPTY(&comm->finished);
}

bool progress_pass(struct mcclComm *comm) {
  if (comm_has_failed(comm)) return end_everything(comm);
  bool moved = advance_collective(comm);
  if (!TAILQ_EMPTY(&comm->transfers)) moved |= advance_transfers(comm);
  struct network *network = comm->transports.network;
  if (network) {
    /* Send before looking for packets, and do not look once the work is done. */
    if (moved) network_flush(network);
    if (!moved || progress_has_work(comm)) moved |= network_poll(network);
  }
  return announce_finished(comm) || moved;
}

static void stand_back(struct mcclComm *comm) {
  comm_unlock(comm);
  int yields = 0;
  do sched_yield();
  while (comm->contenders > 0 && ++yields < HANDOVER_YIELDS);
  comm_lock(comm);
}

static bool may_spin(struct transports *transports, struct patience *patience) {
  unsigned spins = transports->network ? SPINS_ON_NETWORK : SPINS_ON_SHARED_MEMORY;
  if (transports->oversubscribed || patience->idle_since_ns != 0 ||
      ++patience->idle_passes >= spins)
    return false;
  /* The scheduler may have put the awaited rank on this very core. */
  return patience->idle_passes != SPINS_BEFORE_SUSPICION || !transports->shm ||
         !shm_shares_core(transports->shm);
}

bool progress_persist(struct mcclComm *comm, struct patience *patience, bool moved) {
  if (moved) {
    *patience = (struct patience){0};
  } else if (may_spin(&comm->transports, patience)) {
    cpu_relax();
  } else {
    patience->now_ns = clock_now_ns();
    if (patience->idle_since_ns == 0) patience->idle_since_ns = patience->now_ns;
    if (patience->now_ns - patience->idle_since_ns > YIELD_FOR_NS) return false;
    stand_back(comm);
    return true;
  }
  if (atomic_load_explicit(&comm->contenders, memory_order_relaxed) > 0) stand_back(comm);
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

static void check_interrupt(struct mcclComm *comm, struct wait *wait, uint64_t now_ns) {
  if (!wait->interruptible || !comm->config.interrupted || now_ns < wait->next_check_ns) return;
  bool is_first = wait->next_check_ns == 0;
  wait->next_check_ns = now_ns + INTERRUPT_CHECK_NS;
  if (is_first) return;
  comm_unlock(comm);
  if (comm->config.interrupted(comm->config.interrupt_context))
    comm_fail(comm, error_raise(mcclRemoteError, "rank %d was interrupted", comm->rank));
  comm_lock(comm);
}

static void drive(struct mcclComm *comm, struct wait *wait) {
  ADD_UNDER_LOCK(comm->drivers, 1);
  ADD_UNDER_LOCK(comm->visits, 1);
  for (struct patience patience = {0};;) {
    bool moved = progress_pass(comm);
    if (is_over(wait) || !progress_persist(comm, &patience, moved)) break;
    if (patience.now_ns != 0) check_interrupt(comm, wait, patience.now_ns);
  }
  ADD_UNDER_LOCK(comm->drivers, -1);
}

/* Sleeps until any operation finishes, and no longer than between two checks for an interrupt. */
static void doze(struct mcclComm *comm, struct wait *wait) {
  uint32_t wakeups = comm->wakeups;
  uint64_t until_ns = clock_now_ns() + INTERRUPT_CHECK_NS;
  struct timespec until =
      clock_timespec(until_ns < wait->deadline_ns ? until_ns : wait->deadline_ns);
  comm->sleepers++;
  comm_unlock(comm);
  syscall(SYS_futex, &comm->wakeups, FUTEX_WAIT_BITSET_PRIVATE, wakeups, &until, NULL,
          FUTEX_BITSET_MATCH_ANY);
  comm_lock(comm);
  comm->sleepers--;
  check_interrupt(comm, wait, clock_now_ns());
}

__attribute__((noinline)) static void await(struct mcclComm *comm, struct wait *wait) {
  drive(comm, wait);
  progress_thread_take_over(comm);
  if (is_over(wait)) return;
  uint64_t span = trace_begin_span();
  while (!is_over(wait)) doze(comm, wait);
  trace_end_span(span, "wait", "wait for peers");
}

static bool issue(struct mcclComm *comm, struct operation *operation) {
  if (!operation->is_transfer) operation->call.signature.sequence = (uint32_t)(comm->issued + 1);
  if (comm->finalized || comm_has_failed(comm)) return false;
  comm->unfinished++;
  if (operation->is_transfer) return true;
  comm->issued++;
  TAILQ_INSERT_TAIL(&comm->collectives, operation, queue);
  return true;
}

static void start(struct mcclComm *comm, struct operation *operation) {
  operation->started = true;
  if (!operation->is_transfer) return;
  TAILQ_INSERT_TAIL(&comm->transfers, operation, queue);
  recorder_note_start(&comm->recorder, operation);
  mcclResult_t result = matcher_post(&comm->matcher, &operation->transfer);
  if (result != mcclSuccess) comm_fail(comm, result);
}

/* A small call on an otherwise idle host mostly ends within a few passes, which need none of a
 * driver's bookkeeping. Returns whether it has. */
__attribute__((flatten)) static bool hurry(struct mcclComm *comm,
                                           const struct operation *operation) {
  if (operation->is_transfer || comm->unfinished > 1 || comm->transports.network ||
      comm->transports.oversubscribed)
    return false;
  for (int pass = 0; pass < SPINS_BEFORE_SUSPICION && !comm_has_failed(comm); pass++) {
    advance_collective(comm);
    if (!comm->running || !comm->executor.run.is_short) break;
  }
  return atomic_load_explicit(&operation->finished, memory_order_relaxed);
}

mcclResult_t progress_run(struct operation *operation) {
  struct mcclComm *comm = operation->comm;
  comm_lock(comm);
  comm->holds++;
  bool issued = issue(comm, operation);
  if (issued) {
    start(comm, operation);
    if (!hurry(comm, operation))
      await(comm, &(struct wait){&operation->finished, 0, NEVER_NS, true, 0});
  }
  mcclResult_t result =
      issued && operation->result == mcclSuccess ? mcclSuccess : operation_raise(operation);
  comm_unlock_and_release(comm);
  return result;
}

mcclResult_t progress_issue(struct operation *operation) {
  struct mcclComm *comm = operation->comm;
  comm_lock(comm);
  bool issued = issue(comm, operation);
  comm_unlock(comm);
  return issued ? mcclSuccess : operation_raise(operation);
}

mcclResult_t progress_start(struct operation *operation, bool in_background) {
  struct mcclComm *comm = operation->comm;
  comm_lock(comm);
  bool failed = comm_has_failed(comm);
  if (failed) {
    /* Others that are still listed stay for a driver, since their on_finish may need locks. */
    struct operation *listed = TAILQ_FIRST(&comm->collectives);
    while (listed && listed != operation) listed = TAILQ_NEXT(listed, queue);
    if (listed) TAILQ_REMOVE(&comm->collectives, operation, queue);
    comm->unfinished--;
  } else {
    start(comm, operation);
    if (in_background && comm->drivers == 0) progress_thread_wake(&comm->background);
  }
  comm_unlock(comm);
  return failed ? operation_raise(operation) : mcclSuccess;
}

void progress_drop(struct operation *operation, const struct error *cause) {
  struct mcclComm *comm = operation->comm;
  comm_fail(comm, error_raise(cause->code, "rank %d dropped %s, because its stream failed: %s",
                              comm->rank, operation_format(operation).text, cause->text));
  progress_start(operation, false);
}

void progress_wait(struct mcclComm *comm, const _Atomic uint32_t *word, uint32_t old,
                   uint64_t deadline_ns, bool interruptible) {
  comm_lock(comm);
  await(comm, &(struct wait){word, old, deadline_ns, interruptible, 0});
  comm_unlock(comm);
}

/* A call ends once its data is in the links, so a slow peer can leave some of that unsent. */
static void await_backlog(struct mcclComm *comm, struct wait *wait) {
  wait->deadline_ns = clock_now_ns() + BACKLOG_NS;
  while (comm->health == COMM_HEALTHY && comm->transports.network &&
         network_has_backlog(comm->transports.network) && clock_now_ns() < wait->deadline_ns)
    doze(comm, wait);
}

mcclResult_t progress_drain(struct mcclComm *comm, bool finalize) {
  comm_lock(comm);
  comm->holds++;
  comm->finalized |= finalize;
  struct wait wait = {.deadline_ns = NEVER_NS, .interruptible = true};
  uint64_t busy_ns = clock_now_ns();
  while (comm->unfinished > 0 && !comm_has_failed(comm)) {
    /* The watchdog bounds what has started. This bounds what a stream never gets to. */
    int before = comm->unfinished;
    doze(comm, &wait);
    uint64_t now_ns = clock_now_ns();
    if (comm->unfinished != before || progress_has_work(comm)) busy_ns = now_ns;
    if (now_ns - busy_ns > comm->timeout_ns)
      comm_fail(comm, error_raise(mcclTimeout,
                                  "rank %d timed out with %d calls still queued behind other "
                                  "commands on their streams",
                                  comm->rank, comm->unfinished));
  }
  await_backlog(comm, &wait);
  mcclResult_t result = comm_has_failed(comm) ? error_rethrow(&comm->failure) : mcclSuccess;
  comm_unlock_and_release(comm);
  return result;
}
