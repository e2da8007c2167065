/* Counts the calls that the layer takes and passes on. Any thread may call. */
#ifndef MCCL_MPI_STATISTICS_H
#define MCCL_MPI_STATISTICS_H

#include <stdint.h>

/* Who runs a call: MCCL, or else the MPI, for one of these reasons. */
enum route {
  ROUTE_MCCL,
  ROUTE_NOT_RUNNING,
  ROUTE_GPU,
  ROUTE_TOO_MANY_RANKS,
  ROUTE_ONE_RANK,
  ROUTE_INTERCOMMUNICATOR,
  ROUTE_OUTSIDE_WORLD,
  ROUTE_NON_BLOCKING,
  ROUTE_SCAN,
  ROUTE_USER_OPERATOR,
  ROUTE_LOCATION_OPERATOR,
  ROUTE_ARITHMETIC,
  ROUTE_INVALID_ARGUMENT,
  ROUTE_COUNT
};

void statistics_add(enum route route, uint64_t calls);
/* Writes the counts to MCCL's log, at the level `info`. */
void statistics_log(int world_rank);

#endif
