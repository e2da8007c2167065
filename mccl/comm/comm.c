#include "mccl/comm/comm.h"

#include <stdlib.h>

#include "mccl/base/container_of.h"
#include "mccl/comm/status.h"

/* An odd multiplier, so that the public ids of one context's communicators differ in their leading
 * digits too. */
static const uint64_t ID_SPREAD = 0x9e3779b97f4a7c15;

static void flood(struct health *health, const struct error *error) {
  struct mcclComm *comm = CONTAINER_OF(health, struct mcclComm, health);
  if (comm->control) control_flood(comm->control, error);
}

static void on_health_change(struct health *health) {
  struct mcclComm *comm = CONTAINER_OF(health, struct mcclComm, health);
  /* The watchdog is opened last. Until then the progress thread must not serve the communicator. */
  if (!comm->watchdog.peers) return;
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
  status_publish(&comm->watchdog, links_claim_listing(progress->links, now_ns));
  if (progress->unfinished == 0) progress_free_buffers(progress);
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
  control_group_close(control);
}

static void close_at_exit(struct exit_hook *hook, uint64_t linger_until_ns) {
  struct mcclComm *comm = CONTAINER_OF(hook, struct mcclComm, exit_hook);
  struct context *context = comm->context;
  if (!context->is_abandoned && fair_lock_comes_free(comm->progress.lock)) {
    comm_close(comm, linger_until_ns);
    return;
  }
  /* A signal handler has called exit on the thread that holds the lock, so the links may be in the
   * middle of a change and must not be touched. */
  health_fail(&comm->health,
              error_raise(mcclRemoteError, "rank %d exited in the middle of a call", comm->rank));
  context->is_abandoned = true;
  stop_control(comm);
  if (health_close(&comm->health)) context_leave(context, 0);
}

mcclResult_t comm_create(struct mcclComm **out, const struct config *config,
                         const struct settings *settings) {
  struct mcclComm *comm = calloc(1, sizeof *comm);
  if (!comm) return error_no_memory();
  comm->default_timeout_ns = settings->timeout_ns;
  comm->generation = process_generation();
  comm->config = *config;
  comm->references = 1;
  comm->exit_hook.run = close_at_exit;
  comm->health =
      (struct health){.timeout_ns = config->timeout_ns ? config->timeout_ns : settings->timeout_ns,
                      .name = comm->config.name,
                      .host_timeout_ns = settings->host_timeout_ns,
                      .on_change = on_health_change,
                      .flood = flood,
                      .lock = PTHREAD_MUTEX_INITIALIZER};
  operators_init(&comm->operators);
  pthread_mutex_init(&comm->growth.lock, NULL);
  progress_init(&comm->progress, &comm->health, &comm->recorder, &comm->links, &comm->config);
  comm->progress.client.serve = serve;
  *out = comm;
  return mcclSuccess;
}

static mcclResult_t open_links(struct mcclComm *comm, const struct link_offer *offers,
                               const struct settings *settings) {
  struct context *context = comm->context;
  struct members *members = &comm->members;
  struct rank_list on_host = members_on_host(members);
  if (on_host.count == 1 || on_host.ranks[0] != comm->rank)
    context_withdraw_offer(context, &offers[comm->rank]);
  const uint64_t *regions = offers[on_host.ranks[0]].regions;
  if (members->topology.hosts > 1) comm->progress.lock = &context->transports.network_lock;
  progress_lock(&comm->progress);
  mcclResult_t result =
      links_open(&comm->links, members, &members->tuning, context->transports.network, regions[0]);
  if (result == mcclSuccess)
    result = progress_attach(&comm->progress, regions, settings->copy_mode);
  progress_unlock(&comm->progress);
  return result;
}

/* `id` tells this communicator from all others of its context, and is the same on all its ranks. */
static mcclResult_t open_control(struct mcclComm *comm, uint64_t id) {
  mcclResult_t result = watchdog_init(&comm->watchdog, &comm->progress, comm->ranks);
  if (result != mcclSuccess) return result;
  struct control_group_options options = {.id = id,
                                          .rank = comm->rank,
                                          .ranks = comm->ranks,
                                          .process_of = comm->members.process_of,
                                          .group_id_of = comm->members.group_id_of,
                                          .hooks = watchdog_hooks(&comm->watchdog)};
  struct control_group *control = NULL;
  result = control_group_open(comm->context->control, &options, &control);
  pthread_mutex_lock(&comm->health.lock);
  comm->control = comm->watchdog.control = control;
  pthread_mutex_unlock(&comm->health.lock);
  return result;
}

mcclResult_t comm_open(struct mcclComm *comm, int rank, int ranks, const struct link_offer *offers,
                       const struct settings *settings) {
  comm->rank = comm->health.rank = rank;
  comm->ranks = ranks;
  struct context *context = comm->context;
  uint64_t id = (uint64_t)offers[0].process << 32 | offers[0].group_id;
  struct recorder_options recording = {.file = &context->pages,
                                       .id = context->public_id ^ id * ID_SPREAD,
                                       .rank = rank,
                                       .ranks = ranks,
                                       .name = comm->config.name,
                                       .trace_path = settings->trace};
  mcclResult_t result =
      members_init(&comm->members, &context->transports, rank, ranks, offers, settings);
  if (result == mcclSuccess) result = open_links(comm, offers, settings);
  if (result == mcclSuccess) result = recorder_open(&comm->recorder, &recording);
  return result == mcclSuccess ? open_control(comm, id) : result;
}

static void log_peer(struct mcclComm *comm, int peer) {
  int process = comm->members.process_of[peer];
  bool remote = members_is_remote(&comm->members, peer);
  if (log_is_on(LOG_LEVEL_INFO))
    log_line(LOG_LEVEL_INFO, "rank %d reaches rank %d by %s", comm->rank, peer,
             remote ? network_describe_route(comm->context->transports.network, process).text
                    : "shm");
}

void comm_publish(struct mcclComm *comm) {
  log_line(LOG_LEVEL_INFO, "rank %d of %d has joined; hosts: %d; threads for a large call: %d",
           comm->rank, comm->ranks, comm->members.topology.hosts, comm->progress.slices.count + 1);
  progress_lock(&comm->progress);
  for_each_peer(peer, &comm->members.topology) log_peer(comm, peer);
  recorder_set_peers(&comm->recorder, links_count_peers(&comm->links));
  progress_unlock(&comm->progress);
  process_add_exit_hook(&comm->exit_hook);
}

void comm_discard(struct mcclComm *comm) {
  struct error cause = error_capture(mcclInternalError);
  comm_close(comm, 0);
  comm_unref(comm);
  error_rethrow(&cause);
}

mcclResult_t comm_check(const struct mcclComm *comm) {
  if (!comm) return error_raise(mcclInvalidArgument, "comm is NULL");
  return process_check(comm->generation, "communicator");
}

bool comm_is_valid(const struct mcclComm *comm) {
  return comm && process_has_generation(comm->generation);
}

void comm_unref(struct mcclComm *comm) {
  if (--comm->references > 0) return;
  watchdog_free(&comm->watchdog);
  progress_free(&comm->progress);
  operators_free(&comm->operators);
  recorder_free(&comm->recorder);
  members_free(&comm->members);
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
  bool used_network = comm->links.network != NULL;
  slice_runners_close(&comm->progress.slices, !was_healthy);
  links_close(&comm->links, !was_healthy);
  recorder_close(&comm->recorder);
  /* Callers on the context's other communicators, or its progress thread, send what is left. */
  if (used_network) wait_set_notify(&comm->context->wait_set);
  progress_unlock(&comm->progress);
  if (used_network) progress_thread_hand_over(&comm->context->thread, NULL, URGENCY_LOW);
  stop_control(comm);
  context_leave(comm->context, linger_until_ns);
}
