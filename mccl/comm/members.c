#include "mccl/comm/members.h"

#include <stdlib.h>

#include "mccl/base/error.h"
#include "mccl/plan/topology.h"

/* Sets, for each rank, the lowest rank with which it shares memory. */
static void find_leaders(const struct members *members, int ranks, int *leaders) {
  const int *leader_of = members->transports->leaders;
  int lowest_on[MCCL_MAX_RANKS]; /* by the host's lowest process */
  for (int rank = ranks - 1; rank >= 0; rank--)
    lowest_on[leader_of[members->process_of[rank]]] = rank;
  for (int rank = 0; rank < ranks; rank++)
    leaders[rank] = lowest_on[leader_of[members->process_of[rank]]];
}

mcclResult_t members_init(struct members *members, const struct transports *transports, int rank,
                          int ranks, const struct link_offer *offers,
                          const struct settings *settings) {
  members->transports = transports;
  members->process_of = calloc((size_t)ranks, sizeof *members->process_of);
  members->group_id_of = calloc((size_t)ranks, sizeof *members->group_id_of);
  if (!members->process_of || !members->group_id_of) return error_no_memory();
  for (int r = 0; r < ranks; r++) {
    members->process_of[r] = offers[r].process;
    members->group_id_of[r] = offers[r].group_id;
  }
  int *leaders = calloc((size_t)ranks, sizeof *leaders);
  if (leaders) find_leaders(members, ranks, leaders);
  bool has_topology = leaders && topology_init(&members->topology, rank, ranks, leaders);
  free(leaders);
  if (!has_topology) return error_no_memory();
  members->tuning = tuning_compute(&members->topology, settings->algorithm, settings->tile_bytes,
                                   transports->conditions);
  return mcclSuccess;
}

void members_free(struct members *members) {
  topology_free(&members->topology);
  free(members->process_of);
  free(members->group_id_of);
}

struct link_peer members_link_peer(const struct members *members, int rank) {
  const struct topology *topology = &members->topology;
  int process = members->process_of[rank];
  return (struct link_peer){
      .process =
          members_is_remote(members, rank) ? process : members->transports->member_of[process],
      .group_id = members->group_id_of[rank],
      .member = topology->position[rank] - topology->host_start[topology->host_of[rank]]};
}
