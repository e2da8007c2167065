#include "mccl/mpi/statistics.h"

#include <inttypes.h>
#include <mccl.h>
#include <stdatomic.h>
#include <stdio.h>

static const char *const reasons[ROUTE_COUNT] = {
    [ROUTE_NOT_RUNNING] = "MCCL did not start",
    [ROUTE_GPU] = "the MPI supports GPUs, and a rank has loaded a GPU runtime",
    [ROUTE_TOO_MANY_RANKS] = "the job has more ranks than MCCL allows",
    [ROUTE_ONE_RANK] = "the communicator has only one rank",
    [ROUTE_INTERCOMMUNICATOR] = "MCCL has no intercommunicators",
    [ROUTE_OUTSIDE_WORLD] = "the communicator has processes outside MPI_COMM_WORLD",
    [ROUTE_NON_BLOCKING] = "they are non-blocking",
    [ROUTE_SCAN] = "MCCL has no scan",
    [ROUTE_USER_OPERATOR] = "they have a user-defined operator",
    [ROUTE_LOCATION_OPERATOR] = "MCCL has neither MPI_MINLOC nor MPI_MAXLOC",
    [ROUTE_ARITHMETIC] = "MCCL lacks that operator for that type, as for long double",
    [ROUTE_INVALID_ARGUMENT] = "an argument is invalid",
};

static _Atomic uint64_t counts[ROUTE_COUNT];

void statistics_add(enum route route, uint64_t calls) {
  atomic_fetch_add_explicit(&counts[route], calls, memory_order_relaxed);
}

void statistics_log(int world_rank) {
  uint64_t passed = 0;
  for (int route = ROUTE_MCCL + 1; route < ROUTE_COUNT; route++) passed += counts[route];
  char line[256];
  snprintf(line, sizeof line,
           "MPI rank %d: MCCL took %" PRIu64 " collective calls, and passed on %" PRIu64,
           world_rank, (uint64_t)counts[ROUTE_MCCL], passed);
  mcclLog(mcclLogInfo, line);
  for (int route = ROUTE_MCCL + 1; route < ROUTE_COUNT; route++) {
    if (counts[route] == 0) continue;
    snprintf(line, sizeof line, "MPI rank %d: %" PRIu64 " passed on because %s", world_rank,
             (uint64_t)counts[route], reasons[route]);
    mcclLog(mcclLogInfo, line);
  }
}
