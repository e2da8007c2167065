/* This is a dissemination barrier of point-to-point messages. A collective of the MPI could not be
 * used: it would match the first collective of a rank without the layer, and both ranks would go on
 * with each other's data. */
#include "mccl/mpi/handshake.h"

#include <stdio.h>
#include <unistd.h>

/* Ranks leave the MPI's start-up together, so one that stays away this long lacks the layer. */
static const double WARN_AFTER_SECONDS = 10, GIVE_UP_AFTER_SECONDS = 120;
enum { PAUSE_MICROSECONDS = 100 };
/* Every MPI allows this tag, and few programs use it. */
enum { TAG = 28003 };

static void describe_absence(char *text, size_t capacity, int rank) {
  char who[32] = "some rank";
  if (rank != MPI_UNDEFINED) snprintf(who, sizeof who, "rank %d", rank);
  snprintf(text, capacity,
           "%s does not seem to have loaded libmccl_mpi.so. Have the launcher pass LD_PRELOAD to "
           "every host, as `mpirun -x LD_PRELOAD` does, and install the layer at that path on each",
           who);
}

/* `suspect` is the rank that alone can hold up the requests, or MPI_UNDEFINED. */
static void wait_for_both(struct call *call, MPI_Request requests[2], int suspect, double start) {
  char text[256];
  describe_absence(text, sizeof text, suspect);
  bool must_warn = suspect != MPI_UNDEFINED;
  for (int done = 0; call_goes_on(call); usleep(PAUSE_MICROSECONDS)) {
    MPI_Status statuses[2];
    call->code = PMPI_Testall(2, requests, &done, statuses);
    if (done) return;
    double waited = PMPI_Wtime() - start;
    if (waited > GIVE_UP_AFTER_SECONDS) call_fail(call, "%s", text);
    if (waited > WARN_AFTER_SECONDS && must_warn) {
      char line[sizeof text + 64];
      snprintf(line, sizeof line, "%s is still waiting: %s", call->function, text);
      mcclLog(mcclLogAlways, line);
      must_warn = false;
    }
  }
}

unsigned handshake_run(struct call *call, unsigned flags) {
  /* The requests stay pending if the call fails. */
  static unsigned known, received;
  known = flags;
  double start = PMPI_Wtime();
  for (int distance = 1; distance < call->ranks && call_goes_on(call); distance *= 2) {
    int from = (call->rank + call->ranks - distance) % call->ranks;
    int to = (call->rank + distance) % call->ranks;
    MPI_Request requests[2];
    PMPI_Irecv(&received, 1, MPI_UNSIGNED, from, TAG, call->comm, &requests[0]);
    PMPI_Isend(&known, 1, MPI_UNSIGNED, to, TAG, call->comm, &requests[1]);
    wait_for_both(call, requests, distance == 1 ? from : MPI_UNDEFINED, start);
    known |= received;
  }
  return known;
}
