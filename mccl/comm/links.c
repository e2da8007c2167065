#include "mccl/comm/links.h"

#include "mccl/base/error.h"
#include "mccl/plan/topology.h"

mcclResult_t links_open(struct links *links, struct transports *transports, int rank, int ranks,
                        const struct settings *settings) {
  links->transports = transports;
  if (!topology_init(&links->topology, rank, ranks, transports->leaders)) return error_no_memory();
  links->tuning = tuning_compute(&links->topology, settings->algorithm, settings->tile_bytes,
                                 transports->oversubscribed_anywhere);
  links->network = transports->network;
  links->shm = transports->shm;
  return mcclSuccess;
}

void links_close(struct links *links) {
  links->network = NULL;
  links->shm = NULL;
}

void links_free(struct links *links) { topology_free(&links->topology); }

static struct link *open_link(void *context, int peer, enum link_channel channel) {
  struct links *links = context;
  struct error_text reason;
  struct link *link =
      links_is_remote(links, peer)
          ? network_link(links->network, peer, channel, &reason)
          : shm_link(links->shm, links->transports->member_of[peer], channel, &reason);
  if (!link)
    error_raise(mcclSystemError, "rank %d has no link to rank %d: %s", links->topology.rank, peer,
                reason.text);
  return link;
}

struct link_source links_source(struct links *links) {
  bool one_host = links->shm && links->topology.hosts == 1;
  return (struct link_source){open_link, links,
                              one_host ? shm_zero_copy_aborted(links->shm) : NULL};
}
