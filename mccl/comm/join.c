#include "mccl/comm/join.h"

#include <unistd.h>

#include "mccl/base/process.h"
#include "mccl/comm/comm.h"
#include "transport/os/standard_streams.h"

/* All ranks are known to be probing by then, so this is ample for any path that works. */
static const uint64_t REACH_WITHIN_NS = 10 * NS_PER_S;
static const uint64_t HOOK_EVERY_NS = 50 * NS_PER_MS;

enum {
  CHECKED_EACH_WAY = 16, /* in a large job a rank checks only its neighbours on the ring */
  RECHECK_US = 100,
};

struct joining {
  struct mcclComm *comm;
  struct waiting_hook extra;
};

static mcclResult_t check_waiting(void *context) {
  const struct joining *joining = context;
  const struct mcclComm *comm = joining->comm;
  if (comm->config.interrupted && comm->config.interrupted(comm->config.interrupt_context))
    return error_raise(mcclRemoteError, "start-up was interrupted");
  if (health_has_failed(&comm->health)) return error_rethrow(&comm->health.failure);
  return joining->extra.check ? joining->extra.check(joining->extra.context) : mcclSuccess;
}

/* Makes links to the remote ranks that this one checks, and finds one that has not answered. */
static mcclResult_t find_unreached(struct mcclComm *comm, int *unreached,
                                   struct error_text *reason) {
  struct links *links = &comm->links;
  struct link_source source = links_source(links);
  network_poll(links->network);
  *unreached = -1;
  for_each_peer(peer, &links->topology) {
    int distance = (peer - comm->rank + comm->ranks) % comm->ranks;
    if (distance > CHECKED_EACH_WAY && comm->ranks - distance > CHECKED_EACH_WAY) continue;
    if (!links_is_remote(links, peer)) continue;
    if (!source.open(source.context, peer, CHANNEL_COLLECTIVE)) return mcclSystemError;
    if (*unreached < 0 && !network_reaches(links->network, peer, reason)) *unreached = peer;
  }
  network_flush(links->network);
  progress_thread_hand_over(&comm->context->thread, NULL, URGENCY_HIGH);
  return mcclSuccess;
}

static mcclResult_t check_network(struct joining *joining) {
  struct mcclComm *comm = joining->comm;
  uint64_t start_ns = clock_now_ns();
  uint64_t limit_ns =
      comm->health.timeout_ns < REACH_WITHIN_NS ? comm->health.timeout_ns : REACH_WITHIN_NS;
  for (uint64_t hooked_ns = start_ns;;) {
    uint64_t now_ns = clock_now_ns();
    int peer;
    struct error_text reason;
    progress_lock(&comm->progress);
    mcclResult_t result = find_unreached(comm, &peer, &reason);
    progress_unlock(&comm->progress);
    if (result != mcclSuccess || peer < 0) return result;
    if (now_ns - start_ns > limit_ns)
      return error_raise(mcclRemoteError, "rank %d cannot reach rank %d: %s", comm->rank, peer,
                         reason.text);
    if (now_ns - hooked_ns > HOOK_EVERY_NS) {
      hooked_ns = now_ns;
      if ((result = check_waiting(joining)) != mcclSuccess) return result;
    }
    /* Look less often the longer it takes. */
    usleep(RECHECK_US + (useconds_t)((now_ns - start_ns) / NS_PER_US / 256));
  }
}

static mcclResult_t start_control(struct mcclComm *comm, struct bootstrap *bootstrap,
                                  const struct membership *membership) {
  struct control_group_options options = {
      .rank = comm->rank, .ranks = comm->ranks, .hooks = watchdog_hooks(&comm->watchdog)};
  struct control_group *control = NULL;
  mcclResult_t result = watchdog_init(&comm->watchdog, &comm->progress, comm->ranks);
  if (result == mcclSuccess)
    result = control_start(bootstrap, membership, &comm->settings, &comm->control_plane);
  if (result == mcclSuccess) result = control_group_open(comm->control_plane, &options, &control);
  if (result != mcclSuccess) control_stop(comm->control_plane);
  pthread_mutex_lock(&comm->health.lock);
  if (result == mcclSuccess) comm->control = comm->watchdog.control = control;
  pthread_mutex_unlock(&comm->health.lock);
  return result;
}

static mcclResult_t open_recorder(struct mcclComm *comm, const struct membership *membership) {
  struct recorder_options options = {.rank = comm->rank,
                                     .ranks = comm->ranks,
                                     .name = comm->config.name,
                                     .trace_path = comm->settings.trace};
  keys_expand(&options.id, sizeof options.id, &membership->secret, "mccl public name", NULL, 0);
  return recorder_open(&comm->recorder, &options);
}

static mcclResult_t set_up(struct joining *joining, struct bootstrap *bootstrap,
                           const struct membership *membership) {
  struct mcclComm *comm = joining->comm;
  comm->rank = comm->health.rank = membership->rank;
  comm->ranks = membership->ranks;
  comm->one_machine = membership->one_machine;
  comm->route = membership->route;
  struct context *context;
  mcclResult_t result = context_start(&context, bootstrap, membership, &comm->settings);
  if (result != mcclSuccess) return result;
  pthread_mutex_lock(&comm->health.lock);
  comm->context = comm->progress.context = context;
  pthread_mutex_unlock(&comm->health.lock);
  comm->progress.links = &comm->links;
  result = links_open(&comm->links, &context->transports, comm->rank, comm->ranks, &comm->settings);
  if (result == mcclSuccess)
    result = progress_attach(&comm->progress, context, &comm->links, comm->settings.copy_mode);
  if (result == mcclSuccess) result = open_recorder(comm, membership);
  if (result == mcclSuccess) result = start_control(comm, bootstrap, membership);

  if (result == mcclSuccess && comm->links.network) result = check_network(joining);
  /* No rank starts to work while another could still fail. */
  if (result == mcclSuccess) result = bootstrap_all_gather(bootstrap, NULL, NULL, 0);
  return result;
}

static mcclResult_t meet(struct joining *joining, const struct join_options *options) {
  struct mcclComm *comm = joining->comm;
  struct bootstrap_options meeting = {.id = options->id,
                                      .rank = options->rank,
                                      .ranks = options->ranks,
                                      .settings = &comm->settings,
                                      .timeout_ns = comm->health.timeout_ns,
                                      .waiting = {check_waiting, joining}};
  struct bootstrap *bootstrap;
  struct membership membership;
  mcclResult_t result = bootstrap_join(&meeting, &bootstrap, &membership);
  if (result != mcclSuccess) return result;
  result = set_up(joining, bootstrap, &membership);
  keys_wipe(&membership.secret, sizeof membership.secret);
  bootstrap_leave(bootstrap, result);
  return result;
}

static void note_peer(struct mcclComm *comm, int peer) {
  const struct network *network = comm->links.network;
  bool remote = links_is_remote(&comm->links, peer);
  recorder_count_peer(&comm->recorder, remote ? network_kind_name(network, peer) : "shm");
  if (log_is_on(LOG_LEVEL_INFO))
    log_line(LOG_LEVEL_INFO, "rank %d reaches rank %d by %s", comm->rank, peer,
             remote ? network_describe_route(network, peer).text : "shm");
}

mcclResult_t join_comm(mcclComm_t *out, const struct join_options *options) {
  struct joining joining = {.extra = options->waiting};
  *out = NULL;
  mcclResult_t result = comm_create(&joining.comm, &options->config);
  if (result != mcclSuccess) return result;
  struct mcclComm *comm = joining.comm;
  standard_streams_reserve();
  struct error outcome = error_capture(meet(&joining, options));
  standard_streams_release();
  if (outcome.code != mcclSuccess) {
    comm_close(comm, 0);
    comm_unref(comm);
    return error_rethrow(&outcome);
  }
  log_line(LOG_LEVEL_INFO, "rank %d of %d has joined; hosts: %d", comm->rank, comm->ranks,
           comm->links.topology.hosts);
  progress_lock(&comm->progress);
  for_each_peer(peer, &comm->links.topology) note_peer(comm, peer);
  progress_unlock(&comm->progress);
  process_add_exit_hook(&comm->exit_hook);
  *out = comm;
  return mcclSuccess;
}

mcclResult_t join_make_child_id(mcclComm_t parent, mcclUniqueId *id) {
  standard_streams_reserve();
  mcclResult_t result = bootstrap_make_id(id, &parent->settings, parent->one_machine,
                                          &parent->route, parent->health.timeout_ns);
  standard_streams_release();
  return result;
}
