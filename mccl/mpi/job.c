/* Starts MCCL inside MPI_Init, and ends it inside MPI_Finalize. */
#include <math.h>
#include <mccl.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "mccl/mpi/connect.h"
#include "mccl/mpi/datatype.h"
#include "mccl/mpi/handshake.h"
#include "mccl/mpi/libraries.h"
#include "mccl/mpi/packing.h"
#include "mccl/mpi/progress.h"

static mcclComm_t parent;
static bool has_private_objects;
static int world_rank;

/* As for all of MCCL's settings, spaces and quotes alone count as unset. */
static bool is_set(const char *setting) {
  const char *value = getenv(setting);
  return value && value[strspn(value, " \t\r\n\"'")] != '\0';
}

static void warn_if_secret_is_exposed(int world_ranks) {
  MPI_Comm host;
  int host_ranks;
  PMPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  PMPI_Comm_size(host, &host_ranks);
  PMPI_Comm_free(&host);
  if (world_rank != 0 || host_ranks == world_ranks || is_set("MCCL_KEY_FILE")) return;
  mcclLog(mcclLogAlways,
          "this job spans hosts and MCCL_KEY_FILE is not set, so its keys are only as private as "
          "the MPI's messages, which are not encrypted. Make a key with `mccl keygen FILE`, copy "
          "it to every host, and set MCCL_KEY_FILE=FILE");
}

static void start_mccl(struct call *call, int world_ranks) {
  struct {
    mcclResult_t result;
    mcclUniqueId id;
  } invitation = {0};
  if (world_rank == 0) call_check(call, invitation.result = mcclGetUniqueId(&invitation.id));
  PMPI_Bcast(&invitation, sizeof invitation, MPI_BYTE, 0, MPI_COMM_WORLD);
  if (invitation.result != mcclSuccess) {
    call_fail(call, "rank 0 could not start MCCL");
    return;
  }
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.commName = "MPI layer";
  config.collectivesBypassGroups = true;
  progress_attach_to_start_up(&config);
  call_check(call,
             mcclCommInitRankConfig(&parent, world_ranks, invitation.id, world_rank, &config));
  explicit_bzero(&invitation, sizeof invitation);
  if (!call_goes_on(call)) return;
  /* An MPI program may compute for hours before it joins a collective. */
  if (!is_set("MCCL_TIMEOUT")) {
    mcclCommSetTimeout(parent, INFINITY);
    mcclLog(mcclLogInfo, "MCCL_TIMEOUT is not set, so MPI collectives wait without a deadline");
  }
  progress_attach(parent);
  connect_start(parent);
}

static int stop(MPI_Comm comm, int key, void *attribute, void *state) {
  (void)comm, (void)key, (void)attribute, (void)state;
  /* Ranks that still wait for this one in a collective now learn that it has left. */
  communicator_stop();
  statistics_log(world_rank);
  if (parent) {
    /* Other ranks may still need this one's last data resent, or set up communicators. If the
     * barrier fails, the call that the failure concerns has reported it. */
    mcclCommSetTimeout(parent, INFINITY);
    mcclBarrier(parent, NULL);
    mcclCommDestroy(parent);
  }
  if (has_private_objects) {
    datatype_stop();
    packing_stop();
    progress_stop();
  }
  return MPI_SUCCESS;
}

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, the oldest last. So the layer
 * ends after the program's own callbacks, in whichever language the program makes that call. */
static void stop_at_finalize(void) {
  int key;
  PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, stop, &key, NULL);
  PMPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
  PMPI_Comm_free_keyval(&key);
}

static enum route choose_route(struct call *call, int world_ranks) {
  if (world_ranks == 1) return ROUTE_ONE_RANK;
  if (world_ranks > MCCL_MAX_RANKS) return ROUTE_TOO_MANY_RANKS;
  enum { SUPPORTS_GPUS = 1, HAS_GPU_RUNTIME = 2 };
  unsigned flags = handshake_run(call, (libraries_mpi_supports_gpus() ? SUPPORTS_GPUS : 0) |
                                           (libraries_have_gpu_runtime() ? HAS_GPU_RUNTIME : 0));
  if (!call_goes_on(call)) return ROUTE_NOT_RUNNING;
  return flags == (SUPPORTS_GPUS | HAS_GPU_RUNTIME) ? ROUTE_GPU : ROUTE_MCCL;
}

static int start(const char *function) {
  int world_ranks;
  PMPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
  PMPI_Comm_size(MPI_COMM_WORLD, &world_ranks);
  if (world_ranks == 1) libraries_require_same_launcher();
  struct call call = {
      .function = function, .comm = MPI_COMM_WORLD, .rank = world_rank, .ranks = world_ranks};
  enum route route = choose_route(&call, world_ranks);
  if (route == ROUTE_MCCL) {
    progress_start();
    packing_start();
    datatype_start();
    has_private_objects = true;
    warn_if_secret_is_exposed(world_ranks);
    start_mccl(&call, world_ranks);
  }
  stop_at_finalize();
  if (!call_goes_on(&call)) return call.code;
  communicator_start(route);
  /* MCCL can then name a rank that never makes its first call. */
  call_begin(&call, function, MPI_COMM_WORLD);
  connect_if_needed(&call);
  return call.code;
}

int MPI_Init(int *argc, char ***argv) {
  libraries_require_same_mpi();
  int code = PMPI_Init(argc, argv);
  return code == MPI_SUCCESS ? start(__func__) : code;
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
  libraries_require_same_mpi();
  int code = PMPI_Init_thread(argc, argv, required, provided);
  return code == MPI_SUCCESS ? start(__func__) : code;
}
