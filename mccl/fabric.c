#include "mccl/fabric.h"

#include <stdlib.h>

#include "mccl/census.h"
#include "mccl/error.h"
#include "mccl/shape.h"
#include "transport/clock.h"

static mcclResult_t enter_shared_memory(struct fabric *fabric, struct census *census) {
  if (census->segment < 0) return mcclSuccess;
  struct reason reason;
  for (int channel = 0; channel < CHANNEL_COUNT; channel++)
    census->shm.capacity[channel] = fabric->tuning.capacity[channel];
  fabric->shm = shm_enter(census->segment, census->doorbell, &census->shm, &reason);
  census->segment = census->doorbell = -1;
  return fabric->shm ? mcclSuccess : error_raise(mcclSystemError, "%s", reason.text);
}

static mcclResult_t join_network(struct fabric *fabric, struct bootstrap *bootstrap,
                                 const struct membership *membership,
                                 const struct settings *settings) {
  if (settings->transport == TRANSPORT_SHM)
    return error_raise(mcclInvalidUsage,
                       "MCCL_TRANSPORT is shm, but ranks 0 and %d cannot share memory: run them on "
                       "one host as one user, or set MCCL_TRANSPORT=auto",
                       shape_host(&fabric->shape, 1).ranks[0]);
  static const enum network_kind kinds[] = {[TRANSPORT_AUTO] = NETWORK_AUTO,
                                            [TRANSPORT_UDP] = NETWORK_UDP,
                                            [TRANSPORT_VERBS] = NETWORK_VERBS};
  struct network_options options = {.rank = membership->rank,
                                    .ranks = membership->ranks,
                                    .kind = kinds[settings->transport],
                                    .interfaces = settings->socket_ifname,
                                    .devices = settings->ib_hca,
                                    .gid_index = settings->ib_gid_index,
                                    .ports = settings->ports,
                                    .route = membership->route,
                                    .one_machine = membership->one_machine,
                                    .cipher = settings->cipher};
  for (int channel = 0; channel < CHANNEL_COUNT; channel++)
    options.capacity[channel] = fabric->tuning.capacity[channel];

  struct reason reason;
  struct network_card mine = {{0}};
  fabric->network = network_open(&options, &mine, &reason);
  if (!fabric->network) return error_raise(mcclSystemError, "%s", reason.text);
  struct network_card *cards = calloc((size_t)membership->ranks, sizeof *cards);
  if (!cards) return error_no_memory();
  mcclResult_t result = bootstrap_all_gather(bootstrap, &mine, cards, sizeof mine);
  if (result == mcclSuccess && !network_join(fabric->network, &membership->secret, cards, &reason))
    result = error_raise(mcclSystemError, "%s", reason.text);
  free(cards);
  return result;
}

static mcclResult_t settle_on(struct fabric *fabric, struct census *census,
                              const struct membership *membership,
                              const struct settings *settings) {
  if (!shape_init(&fabric->shape, membership->rank, membership->ranks, census->leaders))
    return error_no_memory();
  fabric->crowded = census->crowded;
  fabric->member_of = census->member_of;
  census->member_of = NULL;
  fabric->tuning = tuning_settle(&fabric->shape, settings->algorithm, settings->tile_bytes,
                                 census->crowded_anywhere);
  return enter_shared_memory(fabric, census);
}

mcclResult_t fabric_open(struct fabric *fabric, struct bootstrap *bootstrap,
                         const struct membership *membership, const struct settings *settings) {
  struct census census;
  mcclResult_t result = census_take(&census, bootstrap, membership, settings);
  if (result == mcclSuccess) result = settle_on(fabric, &census, membership, settings);
  census_free(&census);
  /* Even a lone rank is told if the verbs that it asks for are not there. */
  if (result == mcclSuccess && (fabric->shape.hosts > 1 || settings->transport == TRANSPORT_VERBS))
    result = join_network(fabric, bootstrap, membership, settings);
  return result;
}

void fabric_close(struct fabric *fabric) {
  if (fabric->network) network_close(fabric->network);
  shm_leave(fabric->shm);
  shape_free(&fabric->shape);
  free(fabric->member_of);
  *fabric = (struct fabric){0};
}

static struct link *open_link(void *context, int peer, enum link_channel channel) {
  struct fabric *fabric = context;
  struct reason reason;
  struct link *link = fabric_is_remote(fabric, peer)
                          ? network_link(fabric->network, peer, channel, &reason)
                          : shm_link(fabric->shm, fabric->member_of[peer], channel, &reason);
  if (!link)
    error_raise(mcclSystemError, "rank %d has no link to rank %d: %s", fabric->shape.rank, peer,
                reason.text);
  return link;
}

struct link_source fabric_link_source(struct fabric *fabric) {
  bool one_host = fabric->shm && fabric->shape.hosts == 1;
  return (struct link_source){open_link, fabric, one_host ? shm_loans_broken(fabric->shm) : NULL};
}

void fabric_linger(struct fabric *fabric, uint64_t deadline_ns) {
  if (!fabric->network) return;
  for (;;) {
    network_poll(fabric->network);
    struct pollfd fds[NETWORK_MAX_DESCRIPTORS];
    uint64_t wake_ns;
    int count = network_prepare_sleep(fabric->network, fds, &wake_ns);
    uint64_t now_ns = clock_now_ns();
    if (network_is_settled(fabric->network) || now_ns >= deadline_ns) return;
    if (wake_ns > deadline_ns) wake_ns = deadline_ns;
    struct timespec nap = clock_timespec(wake_ns > now_ns ? wake_ns - now_ns : 0);
    ppoll(fds, (nfds_t)count, &nap, NULL);
  }
}
