#include "mccl/context/transports.h"

#include <stdlib.h>

#include "mccl/base/error.h"
#include "mccl/context/host_discovery.h"
#include "transport/os/clock.h"

static mcclResult_t enter_shared_memory(struct transports *transports,
                                        struct host_discovery *discovery) {
  if (discovery->segment < 0) return mcclSuccess;
  struct error_text reason;
  transports->shm = shm_enter(discovery->segment, discovery->doorbell, &discovery->shm, &reason);
  discovery->segment = discovery->doorbell = -1;
  return transports->shm ? mcclSuccess : error_raise(mcclSystemError, "%s", reason.text);
}

struct network_options transports_network_options(const struct transports *transports,
                                                  const struct membership *membership,
                                                  const struct settings *settings, int stripe) {
  static const enum network_kind kinds[] = {[TRANSPORT_AUTO] = NETWORK_AUTO,
                                            [TRANSPORT_UDP] = NETWORK_UDP,
                                            [TRANSPORT_VERBS] = NETWORK_VERBS,
                                            [TRANSPORT_TCP] = NETWORK_TCP};
  return (struct network_options){
      .rank = membership->rank,
      .ranks = membership->ranks,
      .kind = kinds[settings->transport],
      .interfaces = settings->socket_ifname,
      .devices = settings->ib_hca,
      .gid_index = settings->ib_gid_index,
      .verbs = settings->verbs,
      .ports = settings->ports,
      .route = membership->route,
      .one_machine = membership->one_machine,
      .tcp_port = transports->signalling->tcp_port,
      .server = {membership->server_rank, membership->server_dialled, membership->server_address},
      .owner = signalling_owner(transports->signalling, stripe),
      .cipher = settings->cipher,
      .stripe = (uint32_t)stripe,
      .other_stripes = (uint32_t)transports->threads - 1,
      .window_bytes = settings->window_bytes};
}

mcclResult_t transports_join(struct network *network, const struct net_address *own,
                             struct bootstrap *bootstrap, const struct membership *membership) {
  struct net_address *addresses = calloc((size_t)membership->ranks, sizeof *addresses);
  if (!addresses) return error_no_memory();
  struct error_text reason;
  mcclResult_t result = bootstrap_all_gather(bootstrap, own, addresses, sizeof *own);
  if (result == mcclSuccess && !network_join(network, &membership->secret, addresses, &reason))
    result = error_raise(mcclSystemError, "%s", reason.text);
  free(addresses);
  return result;
}

static mcclResult_t open_network(struct transports *transports, struct bootstrap *bootstrap,
                                 const struct membership *membership,
                                 const struct settings *settings) {
  struct network_options options = transports_network_options(transports, membership, settings, 0);
  struct error_text reason;
  struct net_address own = {{0}};
  transports->network = network_open(&options, &own, &reason);
  if (!transports->network) return error_raise(mcclSystemError, "%s", reason.text);
  return transports_join(transports->network, &own, bootstrap, membership);
}

/* Returns the lowest process that shares no memory with process 0, or 0 if there is none. */
static int first_remote_process(const struct transports *transports, int processes) {
  for (int process = 0; process < processes; process++)
    if (transports->leaders[process] != 0) return process;
  return 0;
}

static mcclResult_t open_both(struct transports *transports, struct host_discovery *discovery,
                              struct bootstrap *bootstrap, const struct membership *membership,
                              const struct settings *settings) {
  transports->oversubscribed = discovery->oversubscribed;
  transports->conditions = discovery->conditions;
  transports->threads = discovery->threads;
  transports->leaders = discovery->leaders;
  transports->member_of = discovery->member_of;
  discovery->leaders = discovery->member_of = NULL;
  int remote = first_remote_process(transports, membership->ranks);
  if (remote && settings->transport == TRANSPORT_SHM)
    return error_raise(mcclInvalidUsage,
                       "MCCL_TRANSPORT is shm, but ranks 0 and %d cannot share memory: run them on "
                       "one host as one user, or set MCCL_TRANSPORT=auto",
                       remote);
  mcclResult_t result = enter_shared_memory(transports, discovery);
  /* Even a lone rank is told if the verbs that it asks for are not there. */
  if (result == mcclSuccess && (remote || settings->transport == TRANSPORT_VERBS))
    result = open_network(transports, bootstrap, membership, settings);
  return result;
}

mcclResult_t transports_open(struct transports *transports, struct signalling *signalling,
                             struct bootstrap *bootstrap, const struct membership *membership,
                             const struct settings *settings) {
  transports->signalling = signalling;
  transports->network_lock = FAIR_LOCK_INITIALIZER;
  struct host_discovery discovery;
  mcclResult_t result = host_discovery_run(&discovery, bootstrap, membership, settings);
  if (result == mcclSuccess)
    result = open_both(transports, &discovery, bootstrap, membership, settings);
  host_discovery_free(&discovery);
  return result;
}

void transports_close(struct transports *transports) {
  if (transports->network) transport_close(network_transport(transports->network));
  if (transports->shm) transport_close(shm_transport(transports->shm));
  free(transports->leaders);
  free(transports->member_of);
}

void transports_linger(struct network *network, uint64_t deadline_ns) {
  struct transport *transport = network_transport(network);
  for (;;) {
    transport_poll(transport);
    transport_send_delayed(transport);
    struct pollfd fds[TRANSPORT_MAX_DESCRIPTORS];
    uint64_t wake_ns;
    int count = transport->ops->prepare_sleep(transport, fds, &wake_ns);
    uint64_t now_ns = clock_now_ns();
    if (transport->ops->is_settled(transport) || now_ns >= deadline_ns) return;
    if (wake_ns > deadline_ns) wake_ns = deadline_ns;
    struct timespec nap = clock_timespec(wake_ns > now_ns ? wake_ns - now_ns : 0);
    ppoll(fds, (nfds_t)count, &nap, NULL);
  }
}

void transports_leave_network(struct transports *transports, uint64_t deadline_ns) {
  if (!transports->network) return;
  fair_lock_acquire(&transports->network_lock);
  if (deadline_ns != 0) transports_linger(transports->network, deadline_ns);
  transport_close(network_transport(transports->network));
  transports->network = NULL;
  fair_lock_release(&transports->network_lock);
}
