#include "mccl/mpi/connect.h"

#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "mccl/mpi/progress.h"

/* A wait for the other members polls the MPI without a pause for this long. */
static const double POLL_SECONDS = 0.002;
enum { PAUSE_MICROSECONDS = 100 };
/* Members that are waiting notice within this time that one of them has given up. */
static const double ANSWER_SECONDS = 2;

static mcclComm_t parent;
static double timeout_seconds;

void connect_start(mcclComm_t comm) {
  parent = comm;
  mcclCommGetTimeout(parent, &timeout_seconds);
}

/* The members take the largest of each field, which also yields the lowest id of their spares. */
struct proposal {
  int64_t new_id; /* from the first member */
  int64_t spare_id, negated_spare_id;
};

/* Returns an id above 0 that no other process makes. */
static int64_t make_id(void) {
  static _Atomic int64_t made;
  int rank, ranks;
  mcclCommUserRank(parent, &rank);
  mcclCommCount(parent, &ranks);
  return ++made * ranks + rank;
}

/* Returns the lowest member that takes no part in an agreement on the parent, or -1. */
static int find_absent_member(const struct communicator *communicator) {
  int absent[MCCL_MAX_RANKS], count;
  mcclCommRevoke(parent, MCCL_REVOKE_DEFAULT);
  mcclCommSetTimeout(parent, ANSWER_SECONDS);
  if (mcclCommAgreeOnFailed(parent, absent, &count) != mcclSuccess) return -1;
  for (int rank = 0; rank < communicator->ranks; rank++)
    for (int i = 0; i < count; i++)
      if (absent[i] == communicator->world_ranks[rank]) return rank;
  return -1;
}

static void give_up(struct call *call) {
  int absent = find_absent_member(call->communicator);
  if (absent < 0)
    call_fail(call, "cannot set up the communicator: %s", mcclGetLastError(parent));
  else
    call_fail(call,
              "rank %d (rank %d of MPI_COMM_WORLD) has died, or has not made the communicator's "
              "first collective call within MCCL_TIMEOUT",
              absent, call->communicator->world_ranks[absent]);
}

static bool has_parent_failed(void) {
  mcclResult_t failure = mcclSuccess;
  mcclCommGetAsyncError(parent, &failure);
  return failure != mcclSuccess;
}

/* Only the MPI can match up the calls of threads that set up several communicators at once. */
static bool agree(struct call *call, struct proposal *proposal) {
  /* A collective cannot be cancelled, so its buffer must outlive a call that gives up. */
  struct proposal *buffer = malloc(sizeof *buffer);
  if (!buffer) {
    call_fail(call, "out of memory");
    return false;
  }
  *buffer = *proposal;
  MPI_Request request;
  call->code = PMPI_Iallreduce(MPI_IN_PLACE, buffer, sizeof *buffer / sizeof(int64_t), MPI_INT64_T,
                               MPI_MAX, call->comm, &request);
  double start = PMPI_Wtime();
  for (int done = 0; call->code == MPI_SUCCESS;) {
    call->code = PMPI_Test(&request, &done, MPI_STATUS_IGNORE);
    if (done) break;
    double waited = PMPI_Wtime() - start;
    if (waited > timeout_seconds || has_parent_failed()) return false;
    if (waited > POLL_SECONDS)
      usleep(PAUSE_MICROSECONDS);
    else
      sched_yield();
  }
  *proposal = *buffer;
  free(buffer);
  return call->code == MPI_SUCCESS;
}

static void create(struct call *call, int64_t id) {
  struct communicator *communicator = call->communicator;
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.timeoutSeconds = timeout_seconds;
  config.collectivesBypassGroups = true;
  /* Other communicators are reused, so a name of theirs would soon be wrong. */
  if (call->comm == MPI_COMM_WORLD) config.commName = "MPI_COMM_WORLD";
  communicator->id = (uint64_t)id;
  call_check(call, mcclCommCreateGroup(parent, communicator->world_ranks, communicator->ranks,
                                       (int)(id % INT_MAX), &communicator->mccl, &config));
  if (call_goes_on(call)) progress_attach(communicator->mccl);
}

__attribute__((noinline)) void connect_communicator(struct call *call) {
  struct communicator *communicator = call->communicator;
  mcclComm_t spare = communicator_take_spare(communicator);
  int64_t spare_id = spare ? (int64_t)communicator->id : 0;
  struct proposal proposal = {call->rank == 0 ? make_id() : 0, spare_id, -spare_id};
  bool agreed = agree(call, &proposal);
  if (agreed && spare && proposal.spare_id == -proposal.negated_spare_id) {
    communicator->mccl = spare;
    return;
  }
  mcclCommDestroy(spare);
  if (agreed)
    create(call, proposal.new_id);
  else if (call_goes_on(call))
    give_up(call);
}
