#include "mccl/comm/links.h"

#include <string.h>

#include "mccl/base/error.h"

/* Listing the paths visits every rank while it holds the network's lock. So beyond 256 ranks, not
 * every check does it. */
static const uint64_t listing_interval_per_rank_ns = CHECK_INTERVAL_NS / 256;

mcclResult_t links_open(struct links *links, const struct members *members,
                        const struct tuning *tuning, struct network *network, uint64_t region) {
  links->members = members;
  struct link_peer own = members_link_peer(members, members->topology.rank);
  struct link_group_options options = {.id = own.group_id,
                                       .member = own.member,
                                       .members = members_on_host(members).count,
                                       .region = region};
  memcpy(options.capacity, tuning->capacity, sizeof options.capacity);
  struct error_text reason;
  if (options.members > 1) {
    struct transport *shm = shm_transport(members->transports->shm);
    links->local = shm->ops->open_group(shm, &options, &reason);
    if (!links->local) return error_raise(mcclSystemError, "%s", reason.text);
  }
  if (members->topology.hosts == 1) return mcclSuccess;
  struct transport *transport = network_transport(network);
  links->remote = transport->ops->open_group(transport, &options, &reason);
  if (!links->remote) return error_raise(mcclSystemError, "%s", reason.text);
  links->network = transport;
  return mcclSuccess;
}

void links_close(struct links *links, bool reset) {
  if (links->local) links->local->ops->close_group(links->local, reset);
  if (links->remote) links->remote->ops->close_group(links->remote, reset);
  links->local = links->remote = NULL;
  links->network = NULL;
}

static struct link *open_link(void *context, int peer, enum link_channel channel) {
  struct links *links = context;
  const struct members *members = links->members;
  struct link_group *group = members_is_remote(members, peer) ? links->remote : links->local;
  struct error_text reason;
  struct link *link =
      group->ops->open_link(group, members_link_peer(members, peer), channel, &reason);
  if (!link)
    error_raise(mcclSystemError, "rank %d has no link to rank %d: %s", members->topology.rank, peer,
                reason.text);
  return link;
}

struct link_source links_source(struct links *links) {
  bool one_host = links->local && !links->remote;
  return (struct link_source){open_link, links,
                              one_host ? shm_zero_copy_aborted(links->local) : NULL};
}

bool links_reach(const struct links *links, int rank, struct error_text *reason) {
  return !members_is_remote(links->members, rank) ||
         links->network->ops->reaches(links->network, links->members->process_of[rank], reason);
}

struct peer_counts links_count_peers(const struct links *links) {
  const struct members *members = links->members;
  struct peer_counts counts = {0};
  for_each_peer(peer, &members->topology) {
    const char *kind =
        members_is_remote(members, peer)
            ? links->network->ops->kind_name(links->network, members->process_of[peer])
            : "shm";
    counts.shm += strcmp(kind, "shm") == 0;
    counts.udp += strcmp(kind, "udp") == 0;
    counts.tcp += strcmp(kind, "tcp") == 0;
    counts.verbs += strcmp(kind, "verbs") == 0;
  }
  return counts;
}

static void list_path(struct path_list *list, int peer, const struct path_report *report) {
  uint32_t slot = list->count;
  if (slot == MCCL_STATUS_PATHS) {
    slot = 0;
    for (uint32_t i = 1; i < list->count; i++)
      if (list->reports[i].resolved_packets < list->reports[slot].resolved_packets) slot = i;
    if (report->resolved_packets <= list->reports[slot].resolved_packets) return;
  } else {
    list->count++;
  }
  list->peers[slot] = peer;
  list->reports[slot] = *report;
}

struct path_list links_list_paths(const struct links *links) {
  const struct members *members = links->members;
  struct path_list list = {0};
  for_each_peer(peer, &members->topology) {
    if (!members_is_remote(members, peer)) continue;
    struct path_report reports[MAX_PORTS];
    unsigned count = network_report_paths(links->network, members->process_of[peer], reports);
    for (unsigned i = 0; i < count; i++) list_path(&list, peer, &reports[i]);
  }
  return list;
}

bool links_claim_listing(struct links *links, uint64_t now_ns) {
  if (now_ns < links->next_listing_ns) return false;
  links->next_listing_ns =
      now_ns + (uint64_t)links->members->topology.ranks * listing_interval_per_rank_ns;
  return true;
}
