#include "mccl/plan/topology.h"

#include <stdlib.h>

bool topology_init(struct topology *topology, int rank, int ranks, const int *leaders) {
  int *host_of = calloc(4 * (size_t)ranks + 1, sizeof *host_of);
  if (!host_of) return false;
  int *by_host = host_of + ranks;
  int *position = by_host + ranks;
  int *host_start = position + ranks;

  int hosts = 0;
  for (int r = 0; r < ranks; r++) {
    host_of[r] = leaders[r] == r ? hosts++ : host_of[leaders[r]];
    position[r] = host_start[host_of[r] + 1]++;
  }
  for (int host = 0; host < hosts; host++) host_start[host + 1] += host_start[host];
  for (int r = 0; r < ranks; r++) {
    position[r] += host_start[host_of[r]];
    by_host[position[r]] = r;
  }
  *topology = (struct topology){.rank = rank,
                                .ranks = ranks,
                                .owners = ranks,
                                .hosts = hosts,
                                .host_of = host_of,
                                .by_host = by_host,
                                .host_start = host_start,
                                .position = position};
  return true;
}

void topology_free(struct topology *topology) { free((void *)topology->host_of); }
