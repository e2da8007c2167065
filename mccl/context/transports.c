#include "mccl/context/transports.h"

#include <stdlib.h>

#include "mccl/base/error.h"
#include "mccl/context/host_discovery.h"
#include "mccl/plan/topology.h"
#include "transport/os/clock.h"

static mcclResult_t enter_shared_memory(struct transports *transports,
                                        struct host_discovery *discovery,
                                        const struct tuning *tuning) {
  if (discovery->segment < 0) return mcclSuccess;
  struct error_text reason;
  for (int channel = 0; channel < CHANNEL_COUNT; channel++)
    discovery->shm.capacity[channel] = tuning->capacity[channel];
  transports->shm = shm_enter(discovery->segment, discovery->doorbell, &discovery->shm, &reason);
  discovery->segment = discovery->doorbell = -1;
  return transports->shm ? mcclSuccess : error_raise(mcclSystemError, "%s", reason.text);
}

static mcclResult_t join_network(struct transports *transports, struct bootstrap *bootstrap,
                                 const struct membership *membership,
                                 const struct settings *settings, const struct topology *topology,
                                 const struct tuning *tuning) {
  if (settings->transport == TRANSPORT_SHM)
    return error_raise(mcclInvalidUsage,
                       "MCCL_TRANSPORT is shm, but ranks 0 and %d cannot share memory: run them on "
                       "one host as one user, or set MCCL_TRANSPORT=auto",
                       topology_host(topology, 1).ranks[0]);
  static const enum network_kind kinds[] = {[TRANSPORT_AUTO] = NETWORK_AUTO,
                                            [TRANSPORT_UDP] = NETWORK_UDP,
                                            [TRANSPORT_VERBS] = NETWORK_VERBS};
  struct network_options options = {.rank = membership->rank,
                                    .ranks = membership->ranks,
                                    .kind = kinds[settings->transport],
                                    .interfaces = settings->socket_ifname,
                                    .devices = settings->ib_hca,
                                    .gid_index = settings->ib_gid_index,
                                    .verbs = settings->verbs,
                                    .ports = settings->ports,
                                    .route = membership->route,
                                    .one_machine = membership->one_machine,
                                    .cipher = settings->cipher};
  for (int channel = 0; channel < CHANNEL_COUNT; channel++)
    options.capacity[channel] = tuning->capacity[channel];

  struct error_text reason;
  struct net_address mine = {{0}};
  transports->network = network_open(&options, &mine, &reason);
  if (!transports->network) return error_raise(mcclSystemError, "%s", reason.text);
  struct net_address *addresses = calloc((size_t)membership->ranks, sizeof *addresses);
  if (!addresses) return error_no_memory();
  mcclResult_t result = bootstrap_all_gather(bootstrap, &mine, addresses, sizeof mine);
  if (result == mcclSuccess &&
      !network_join(transports->network, &membership->secret, addresses, &reason))
    result = error_raise(mcclSystemError, "%s", reason.text);
  free(addresses);
  return result;
}

static mcclResult_t open_both(struct transports *transports, struct host_discovery *discovery,
                              struct bootstrap *bootstrap, const struct membership *membership,
                              const struct settings *settings) {
  struct topology topology;
  if (!topology_init(&topology, membership->rank, membership->ranks, discovery->leaders))
    return error_no_memory();
  transports->oversubscribed = discovery->oversubscribed;
  transports->oversubscribed_anywhere = discovery->oversubscribed_anywhere;
  transports->leaders = discovery->leaders;
  transports->member_of = discovery->member_of;
  discovery->leaders = discovery->member_of = NULL;
  struct tuning tuning = tuning_compute(&topology, settings->algorithm, settings->tile_bytes,
                                        discovery->oversubscribed_anywhere);
  mcclResult_t result = enter_shared_memory(transports, discovery, &tuning);
  /* Even a lone rank is told if the verbs that it asks for are not there. */
  if (result == mcclSuccess && (topology.hosts > 1 || settings->transport == TRANSPORT_VERBS))
    result = join_network(transports, bootstrap, membership, settings, &topology, &tuning);
  topology_free(&topology);
  return result;
}

mcclResult_t transports_open(struct transports *transports, struct bootstrap *bootstrap,
                             const struct membership *membership, const struct settings *settings) {
  transports->network_lock = FAIR_LOCK_INITIALIZER;
  struct host_discovery discovery;
  mcclResult_t result = host_discovery_run(&discovery, bootstrap, membership, settings);
  if (result == mcclSuccess)
    result = open_both(transports, &discovery, bootstrap, membership, settings);
  host_discovery_free(&discovery);
  return result;
}

void transports_close(struct transports *transports) {
  if (transports->network) network_close(transports->network);
  shm_leave(transports->shm);
  free(transports->leaders);
  free(transports->member_of);
}

static void linger(struct transports *transports, uint64_t deadline_ns) {
  for (;;) {
    network_poll(transports->network);
    struct pollfd fds[NETWORK_MAX_DESCRIPTORS];
    uint64_t wake_ns;
    int count = network_prepare_sleep(transports->network, fds, &wake_ns);
    uint64_t now_ns = clock_now_ns();
    if (network_is_settled(transports->network) || now_ns >= deadline_ns) return;
    if (wake_ns > deadline_ns) wake_ns = deadline_ns;
    struct timespec nap = clock_timespec(wake_ns > now_ns ? wake_ns - now_ns : 0);
    ppoll(fds, (nfds_t)count, &nap, NULL);
  }
}

void transports_leave_network(struct transports *transports, uint64_t deadline_ns) {
  if (!transports->network) return;
  fair_lock_acquire(&transports->network_lock);
  if (deadline_ns != 0) linger(transports, deadline_ns);
  network_close(transports->network);
  transports->network = NULL;
  fair_lock_release(&transports->network_lock);
}
