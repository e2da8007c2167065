/* Who a communicator's ranks are in its context, and the tuning that follows from where they are.
 * All of it is constant. */
#ifndef MCCL_COMM_MEMBERS_H
#define MCCL_COMM_MEMBERS_H

#include "mccl/context/context.h"
#include "mccl/plan/tuning.h"

struct members {
  const struct transports *transports;
  struct topology topology;
  struct tuning tuning;
  int *process_of;       /* by rank */
  uint32_t *group_id_of; /* by rank */
};

/* `offers` are by rank. The struct starts as zero. Free it also if this fails. */
mcclResult_t members_init(struct members *members, const struct transports *transports, int rank,
                          int ranks, const struct link_offer *offers,
                          const struct settings *settings);
void members_free(struct members *members);

/* The ranks that share memory with this one, including itself. */
static inline struct rank_list members_on_host(const struct members *members) {
  return topology_host(&members->topology, members->topology.host_of[members->topology.rank]);
}

static inline bool members_is_remote(const struct members *members, int rank) {
  return members->topology.host_of[rank] != members->topology.host_of[members->topology.rank];
}

/* How the transport that reaches `rank` names it. */
struct link_peer members_link_peer(const struct members *members, int rank);

#endif
