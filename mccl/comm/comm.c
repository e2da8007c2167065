#include "mccl/comm/comm.h"

#include <stdlib.h>

#include "mccl/base/process.h"
#include "mccl/comm/progress.h"
#include "transport/os/clock.h"

/* A rank that has made its last call may vanish without a goodbye, as Python's workers do. The
 * others get this long to finish that call. */
static const uint64_t GRACE_NS = 100 * NS_PER_MS;

/* Far longer than any thread that is running keeps the lock from one that asks. */
enum { EXIT_PATIENCE_S = 1 };

mcclResult_t comm_create(struct mcclComm **out, const struct config *config) {
  struct mcclComm *comm = calloc(1, sizeof *comm);
  if (!comm) return error_no_memory();
  mcclResult_t result = settings_read(&comm->settings);
  if (result == mcclSuccess) result = progress_thread_init(&comm->background);
  if (result != mcclSuccess) {
    free(comm);
    return result;
  }
  comm->generation = process_enter();
  comm->config = *config;
  comm->timeout_ns = config->timeout_ns ? config->timeout_ns : comm->settings.timeout_ns;
  comm->holds = 1;
  pthread_mutex_init(&comm->lock, NULL);
  pthread_mutex_init(&comm->failure_lock, NULL);
  TAILQ_INIT(&comm->collectives);
  TAILQ_INIT(&comm->transfers);
  TAILQ_INIT(&comm->finished);
  *out = comm;
  return mcclSuccess;
}

mcclResult_t comm_check(const struct mcclComm *comm) {
  if (!comm) return error_raise(mcclInvalidArgument, "comm is NULL");
  return process_check(comm->generation, "communicator");
}

void comm_lock(struct mcclComm *comm) {
  if (pthread_mutex_trylock(&comm->lock) == 0) return;
  comm->contenders++;
  pthread_mutex_lock(&comm->lock);
  comm->contenders--;
}

void comm_ref(struct mcclComm *comm) {
  comm_lock(comm);
  comm->holds++;
  comm_unlock(comm);
}

void comm_unref(struct mcclComm *comm) {
  comm_lock(comm);
  comm_unlock_and_release(comm);
}

void comm_unlock_and_release(struct mcclComm *comm) {
  bool last = --comm->holds == 0;
  comm_unlock(comm);
  if (!last) return;
  executor_free(&comm->executor);
  matcher_free(&comm->matcher);
  operators_free(&comm->operators);
  recorder_free(&comm->recorder);
  watchdog_free(&comm->watchdog);
  progress_thread_free(&comm->background);
  pthread_mutex_destroy(&comm->lock);
  pthread_mutex_destroy(&comm->failure_lock);
  free(comm);
}

static void record_failure(struct mcclComm *comm, const struct error *error,
                           enum comm_health health, bool flood) {
  pthread_mutex_lock(&comm->failure_lock);
  if (comm->health == COMM_HEALTHY) {
    comm->failure = *error;
    comm->fails_at_ns = clock_now_ns() + GRACE_NS;
    if (flood && comm->control) control_flood(comm->control, error);
    if (!comm->closed) log_line(LOG_LEVEL_WARN, "rank %d: %s", comm->rank, error->text);
  }
  if (health > comm->health) comm->health = health;
  pthread_mutex_unlock(&comm->failure_lock);
  progress_thread_wake(&comm->background);
}

void comm_fail(struct mcclComm *comm, mcclResult_t code) {
  struct error error = error_capture(code);
  record_failure(comm, &error, COMM_FAILED, true);
}

void comm_learn_failure(struct mcclComm *comm, const struct error *error) {
  record_failure(comm, error, error->code == mcclRemoteError ? COMM_FAILING : COMM_FAILED, false);
}

uint64_t comm_settle_failure(struct mcclComm *comm, uint64_t now_ns) {
  if (comm->health != COMM_FAILING) return NEVER_NS;
  if (now_ns < comm->fails_at_ns) return comm->fails_at_ns;
  record_failure(comm, &comm->failure, COMM_FAILED, false);
  return NEVER_NS;
}

static void stop_control(struct mcclComm *comm) {
  pthread_mutex_lock(&comm->failure_lock);
  struct control *control = comm->control;
  comm->control = NULL;
  pthread_mutex_unlock(&comm->failure_lock);
  if (control) control_stop(control);
}

void comm_close(struct mcclComm *comm, uint64_t linger_until_ns) {
  if (atomic_exchange(&comm->closed, true)) return;
  bool was_healthy = comm->health == COMM_HEALTHY;
  const struct error closed = {mcclInvalidUsage, "the communicator has been closed"};
  record_failure(comm, &closed, COMM_FAILED, false);
  progress_thread_stop(&comm->background);

  comm_lock(comm);
  progress_pass(comm);
  if (was_healthy) transports_linger(&comm->transports, linger_until_ns);
  transports_close(&comm->transports);
  recorder_close(&comm->recorder);
  comm_unlock(comm);
  stop_control(comm);
}

static bool lock_comes_free(struct mcclComm *comm) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec += EXIT_PATIENCE_S;
  comm->contenders++;
  bool locked = pthread_mutex_timedlock(&comm->lock, &until) == 0;
  comm->contenders--;
  if (locked) comm_unlock(comm);
  return locked;
}

void comm_close_at_exit(struct mcclComm *comm, uint64_t linger_until_ns) {
  if (lock_comes_free(comm)) {
    comm_close(comm, linger_until_ns);
    return;
  }
  /* A signal's handler has called exit on top of the lock's holder, so the links must be left. */
  comm_fail(comm,
            error_raise(mcclRemoteError, "rank %d exited in the middle of a call", comm->rank));
  stop_control(comm);
}
