#include "mccl/comm/comm.h"

#include <stdlib.h>

#include "mccl/base/container_of.h"

static void flood(struct health *health, const struct error *error) {
  struct mcclComm *comm = CONTAINER_OF(health, struct mcclComm, health);
  if (comm->control) control_flood(comm->control, error);
}

static void on_health_change(struct health *health) {
  struct mcclComm *comm = CONTAINER_OF(health, struct mcclComm, health);
  if (!comm->context) return;
  atomic_thread_fence(memory_order_seq_cst);
  wait_set_notify(&comm->context->wait_set);
  progress_thread_watch(&comm->context->thread, &comm->progress.client);
  if (health_has_failed(health))
    progress_thread_hand_over(&comm->context->thread, &comm->progress.client, URGENCY_HIGH);
}

static struct duty_outcome advance(struct mcclComm *comm) {
  struct progress *progress = &comm->progress;
  /* The last caller to stop driving hands over what is left. */
  if (progress->drivers > 0) return (struct duty_outcome){0};
  progress_lock(progress);
  struct duty_outcome outcome = {.moved = progress_pass(progress) != MOVED_NOTHING};
  outcome.goes_on = progress_has_work(progress);
  progress_unlock(progress);
  return outcome;
}

static struct duty_outcome check(struct mcclComm *comm, uint64_t now_ns) {
  struct progress *progress = &comm->progress;
  health_settle(&comm->health, now_ns);
  progress_lock(progress);
  if (!health_has_failed(&comm->health)) watchdog_check(&comm->watchdog, now_ns);
  watchdog_publish_status(&comm->watchdog);
  enum health_state state = comm->health.state;
  bool goes_on = state == HEALTH_FAILING || (state == HEALTH_GOOD && progress->unfinished > 0);
  progress_unlock(progress);
  return (struct duty_outcome){.goes_on = goes_on};
}

static struct duty_outcome serve(struct progress_client *client, enum duty duty, uint64_t now_ns) {
  struct mcclComm *comm = CONTAINER_OF(client, struct mcclComm, progress.client);
  return duty == DUTY_ADVANCE ? advance(comm) : check(comm, now_ns);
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
  if (fair_lock_comes_free(comm->progress.lock)) {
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
                                 .on_change = on_health_change,
                                 .flood = flood,
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
  operators_init(&comm->operators);
  progress_init(&comm->progress, &comm->health, &comm->recorder, &comm->config);
  comm->progress.client.serve = serve;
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
  links_free(&comm->links);
  if (comm->context) context_unref(comm->context);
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
  if (!comm->context) return;
  progress_thread_remove(&comm->context->thread, &comm->progress.client);

  progress_lock(&comm->progress);
  progress_pass(&comm->progress);
  links_close(&comm->links);
  recorder_close(&comm->recorder);
  progress_unlock(&comm->progress);
  context_leave(comm->context, was_healthy ? linger_until_ns : 0);
  stop_control(comm);
}
