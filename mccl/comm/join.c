#include "mccl/comm/join.h"

#include <stdlib.h>
#include <unistd.h>

#include "mccl/comm/comm.h"
#include "mccl/oob/countdown.h"
#include "transport/os/standard_streams.h"

/* All ranks are known to be probing by then, so this is ample for any path that works. */
static const uint64_t REACH_WITHIN_NS = 10 * NS_PER_S;
/* The pause between two checks starts at this length, and grows by a share of the time so far. */
static const uint64_t RECHECK_NS = 100 * NS_PER_US;
enum { RECHECK_SHARE = 256 };

struct joining {
  struct mcclComm *comm;
  struct waiting_hook extra;
  struct settings settings;
};

static mcclResult_t check_waiting(void *context) {
  const struct joining *joining = context;
  const struct mcclComm *comm = joining->comm;
  if (comm->config.interrupted && comm->config.interrupted(comm->config.interrupt_context))
    return error_raise(mcclRemoteError, "start-up was interrupted");
  mcclResult_t result = health_check(&comm->health);
  if (result != mcclSuccess || !joining->extra.check) return result;
  return joining->extra.check(joining->extra.context);
}

/* Makes links to the remote ranks that this one checks, and finds one that has not answered. */
static mcclResult_t find_unreached(struct mcclComm *comm, int *unreached,
                                   struct error_text *reason) {
  struct links *links = &comm->links;
  struct link_source source = links_source(links);
  transport_poll(links->network);
  *unreached = -1;
  for_each_peer(peer, &comm->members.topology) {
    int distance = (peer - comm->rank + comm->ranks) % comm->ranks;
    if (distance > JOIN_CHECKED_EACH_WAY && comm->ranks - distance > JOIN_CHECKED_EACH_WAY)
      continue;
    if (!members_is_remote(&comm->members, peer)) continue;
    if (!source.open(source.context, peer, CHANNEL_COLLECTIVE)) return mcclSystemError;
    if (*unreached < 0 && !links_reach(links, peer, reason)) *unreached = peer;
  }
  links->remote->ops->flush(links->remote);
  progress_thread_hand_over(&comm->context->thread, NULL, URGENCY_HIGH);
  return mcclSuccess;
}

static mcclResult_t check_network(struct joining *joining, struct bootstrap *bootstrap) {
  struct mcclComm *comm = joining->comm;
  uint64_t start_ns = clock_now_ns();
  /* The ranks that have reached their peers wait for this one for the whole timeout. It gives up
   * well before they do, so that they get its error, which names the cause. */
  struct countdown limit =
      countdown_start(earlier(REACH_WITHIN_NS, comm->health.timeout_ns / 3 * 2));
  for (uint64_t hooked_ns = start_ns;;) {
    uint64_t now_ns = clock_now_ns();
    int peer;
    struct error_text reason;
    progress_lock(&comm->progress);
    mcclResult_t result = find_unreached(comm, &peer, &reason);
    progress_unlock(&comm->progress);
    if (result != mcclSuccess || peer < 0) return result;
    if (countdown_left(&limit) == 0)
      return error_raise(mcclRemoteError, "rank %d cannot reach rank %d: %s", comm->rank, peer,
                         reason.text);
    if (now_ns - hooked_ns > WAITING_HOOK_INTERVAL_NS) {
      hooked_ns = now_ns;
      if ((result = check_waiting(joining)) != mcclSuccess) return result;
      if ((result = bootstrap_relay(bootstrap)) != mcclSuccess) return result;
    }
    uint64_t pause_ns = RECHECK_NS + (now_ns - start_ns) / RECHECK_SHARE;
    usleep((useconds_t)(bootstrap_pause_ns(comm->ranks, pause_ns) / NS_PER_US));
  }
}

/* The communicator's ranks are the processes of its new context. */
static mcclResult_t open_first(struct joining *joining, struct bootstrap *bootstrap,
                               const struct membership *membership) {
  struct link_offer own;
  struct link_offer *offers = calloc((size_t)membership->ranks, sizeof *offers);
  if (!offers) return error_no_memory();
  struct context *context;
  mcclResult_t result = context_start(&context, bootstrap, membership, &joining->settings);
  if (result == mcclSuccess) comm_use_context(joining->comm, context);
  if (result == mcclSuccess) result = context_make_offer(context, &own);
  if (result == mcclSuccess) result = bootstrap_all_gather(bootstrap, &own, offers, sizeof own);
  if (result == mcclSuccess)
    result =
        comm_open(joining->comm, membership->rank, membership->ranks, offers, &joining->settings);
  free(offers);
  return result;
}

static mcclResult_t set_up(struct joining *joining, struct bootstrap *bootstrap,
                           const struct membership *membership) {
  struct mcclComm *comm = joining->comm;
  mcclResult_t result = open_first(joining, bootstrap, membership);
  if (result == mcclSuccess && comm->links.network) result = check_network(joining, bootstrap);
  /* No rank starts to work while another could still fail. */
  if (result == mcclSuccess) result = bootstrap_all_gather(bootstrap, NULL, NULL, 0);
  return result;
}

static mcclResult_t rendezvous(struct joining *joining, const struct join_options *options) {
  struct mcclComm *comm = joining->comm;
  struct bootstrap_options start = {.id = options->id,
                                    .rank = options->rank,
                                    .ranks = options->ranks,
                                    .role = options->role,
                                    .is_voted_on = options->is_voted_on,
                                    .settings = &joining->settings,
                                    .timeout_ns = comm->health.timeout_ns,
                                    .waiting = {check_waiting, joining}};
  struct bootstrap *bootstrap;
  struct membership membership;
  mcclResult_t result = bootstrap_join(&start, &bootstrap, &membership);
  if (result != mcclSuccess) return result;
  result = set_up(joining, bootstrap, &membership);
  keys_wipe(&membership.secret, sizeof membership.secret);
  bootstrap_leave(bootstrap, result);
  return result;
}

mcclResult_t join_comm(mcclComm_t *out, const struct join_options *options) {
  struct joining joining = {.extra = options->waiting};
  *out = NULL;
  mcclResult_t result = settings_read(&joining.settings);
  if (result == mcclSuccess)
    result = comm_create(&joining.comm, &options->config, &joining.settings);
  if (result != mcclSuccess) return result;
  standard_streams_reserve();
  result = rendezvous(&joining, options);
  standard_streams_release();
  if (result != mcclSuccess) {
    comm_discard(joining.comm);
    return result;
  }
  comm_publish(joining.comm);
  *out = joining.comm;
  return mcclSuccess;
}

mcclResult_t join_make_child_id(mcclComm_t parent, mcclUniqueId *id) {
  const struct context *context = parent->context;
  struct id_options options = {.settings = &context->settings,
                               .one_machine = context->one_machine,
                               .route = &context->route,
                               .timeout_ns = parent->health.timeout_ns};
  return bootstrap_make_id(id, &options, NULL);
}
