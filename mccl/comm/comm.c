#include "mccl/comm/comm.h"

#include <stdlib.h>

#include "mccl/base/container_of.h"

static void flood(struct health *health, const struct error *error) {
  struct mcclComm *comm = CONTAINER_OF(health, struct mcclComm, health);
  if (comm->control) control_flood(comm->control, error);
}

static void stop_control(struct mcclComm *comm) {
  pthread_mutex_lock(&comm->health.lock);
  struct control_group *control = comm->control;
  comm->control = NULL;
  pthread_mutex_unlock(&comm->health.lock);
  if (!control) return;
  control_group_close(control);
  control_stop(comm->control_plane);
}

static void close_at_exit(struct exit_hook *hook, uint64_t linger_until_ns) {
  struct mcclComm *comm = CONTAINER_OF(hook, struct mcclComm, exit_hook);
  if (progress_lock_comes_free(&comm->progress)) {
    comm_close(comm, linger_until_ns);
    return;
  }
  /* A signal handler has called exit on the thread that holds the lock, so the links may be in the
   * middle of a change and must not be touched. */
  health_fail(&comm->health,
              error_raise(mcclRemoteError, "rank %d exited in the middle of a call", comm->rank));
  stop_control(comm);
}

mcclResult_t comm_create(struct mcclComm **out, const struct config *config) {
  struct mcclComm *comm = calloc(1, sizeof *comm);
  if (!comm) return error_no_memory();
  mcclResult_t result = settings_read(&comm->settings);
  if (result == mcclSuccess) result = waker_init(&comm->waker);
  if (result != mcclSuccess) {
    free(comm);
    return result;
  }
  comm->generation = process_generation();
  comm->config = *config;
  comm->references = 1;
  comm->exit_hook.run = close_at_exit;
  comm->health = (struct health){.timeout_ns = config->timeout_ns ? config->timeout_ns
                                                                  : comm->settings.timeout_ns,
                                 .name = comm->config.name,
                                 .waker = &comm->waker,
                                 .flood = flood,
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
  operators_init(&comm->operators);
  progress_init(&comm->progress, &comm->health, &comm->recorder, &comm->transports, &comm->config);
  *out = comm;
  return mcclSuccess;
}

mcclResult_t comm_check(const struct mcclComm *comm) {
  if (!comm) return error_raise(mcclInvalidArgument, "comm is NULL");
  return process_check(comm->generation, "communicator");
}

void comm_unref(struct mcclComm *comm) {
  if (--comm->references > 0) return;
  watchdog_free(&comm->watchdog);
  progress_free(&comm->progress);
  operators_free(&comm->operators);
  recorder_free(&comm->recorder);
  waker_free(&comm->waker);
  free(comm);
}

struct config comm_inherited_config(const struct mcclComm *comm) {
  struct config config = comm->config;
  config.timeout_ns = comm->health.timeout_ns;
  return config;
}

void comm_close(struct mcclComm *comm, uint64_t linger_until_ns) {
  bool was_healthy = comm->health.state == HEALTH_GOOD;
  if (!health_close(&comm->health)) return;
  progress_thread_stop(&comm->thread);

  progress_lock(&comm->progress);
  progress_pass(&comm->progress);
  if (was_healthy) transports_linger(&comm->transports, linger_until_ns);
  transports_close(&comm->transports);
  recorder_close(&comm->recorder);
  progress_unlock(&comm->progress);
  stop_control(comm);
}
