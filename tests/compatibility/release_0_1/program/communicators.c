/* Making, splitting, failing and shrinking communicators. */
#include "program.h"

/* Rank 0 makes an id, and all ranks of `comm` return it. */
static mcclUniqueId share_id(mcclComm_t comm, int rank) {
  mcclUniqueId *id = guarded(&(mcclUniqueId){0}, sizeof *id);
  if (rank == 0) OK(mcclGetUniqueId(id));
  OK(mcclBcast(id->internal, MCCL_UNIQUE_ID_BYTES, mcclChar, 0, comm, NULL));
  return *id;
}

static void check_and_destroy(mcclComm_t comm, int rank, int ranks) {
  int found_rank = -1;
  int found_ranks = -1;
  int sum = 1;
  OK(mcclCommUserRank(comm, &found_rank));
  OK(mcclCommCount(comm, &found_ranks));
  OK(mcclAllReduce(&sum, &sum, 1, mcclInt, mcclSum, comm, NULL));
  EXPECT(found_rank == rank && found_ranks == ranks && sum == ranks);
  OK(mcclCommDestroy(comm));
}

static int read_flag(void *flag) { return *(int *)flag; }

static void use_every_config_field(mcclComm_t comm, int rank) {
  int interrupt = 0;
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  EXPECT(config.size == sizeof config && config.magic == MCCL_CONFIG_MAGIC && config.version > 0);
  config.commName = "configured";
  config.timeoutSeconds = WAIT_SECONDS;
  config.interrupted = read_flag;
  config.interruptContext = &interrupt;
  config.blocking = config.cgaClusterSize = config.minCTAs = config.maxCTAs = MCCL_CONFIG_UNDEF_INT;
  config.splitShare = config.shrinkShare = config.trafficClass = config.collnetEnable = 1;
  config.CTAPolicy = config.nvlsCTAs = config.nChannelsPerNetPeer = config.nvlinkCentricSched = 1;
  config.netName = MCCL_CONFIG_UNDEF_PTR;
  mcclComm_t made;
  OK(mcclCommInitRankConfig(&made, RANKS, share_id(comm, rank), rank,
                            guarded(&config, sizeof config)));
  OK(mcclBarrier(comm, NULL));

  /* No other rank makes this call, so only the callback can end it in time. */
  interrupt = rank == 0;
  if (rank == 0) EXPECT(mcclBarrier(made, NULL) == mcclRemoteError);
  OK(mcclBarrier(comm, NULL));
  OK(mcclCommAbort(made));
}

static void use_ranks_in_one_process(void) {
  mcclComm_t comms[2];
  int values[2] = {3, 4};
  OK(mcclCommInitAll(comms, 2, NULL));
  OK(mcclGroupStart());
  for (int i = 0; i < 2; i++)
    OK(mcclAllReduce(&values[i], &values[i], 1, mcclInt, mcclSum, comms[i], NULL));
  OK(mcclGroupEnd());
  EXPECT_ARRAY(values, int, 7, 7);

  OK(mcclCommSetTimeout(comms[0], 0.05));
  EXPECT(mcclBarrier(comms[0], NULL) == mcclTimeout);
  for (int i = 0; i < 2; i++) OK(mcclCommAbort(comms[i]));
}

void use_communicators(mcclComm_t comm, int rank) {
  mcclComm_t made;
  OK(mcclCommInitRank(&made, RANKS, share_id(comm, rank), RANKS - 1 - rank));
  check_and_destroy(made, RANKS - 1 - rank, RANKS);

  OK(mcclCommSplit(comm, rank == 1 ? MCCL_SPLIT_NOCOLOR : 5, -rank, &made, NULL));
  if (rank == 1)
    EXPECT(made == MCCL_COMM_NULL);
  else
    check_and_destroy(made, rank == 0, 2);

  void *handle = NULL;
  OK(mcclCommRegister(comm, &rank, sizeof rank, &handle));
  OK(mcclCommDeregister(comm, handle));

  use_every_config_field(comm, rank);
  if (rank == 0) use_ranks_in_one_process();
}

void use_recovery(mcclComm_t comm, int rank) {
  mcclComm_t parent;
  mcclComm_t smaller;
  mcclResult_t failure = mcclInternalError;
  OK(mcclCommSplit(comm, 0, 0, &parent, NULL));
  OK(mcclCommGetAsyncError(parent, &failure));
  OK(failure);
  if (rank != 0) {
    OK(mcclCommShrink(parent, (int[]){0}, 1, &smaller, NULL, MCCL_SHRINK_DEFAULT));
    check_and_destroy(smaller, rank - 1, RANKS - 1);
  }
  OK(mcclBarrier(comm, NULL));

  if (rank == 1) {
    OK(mcclCommRevoke(parent, MCCL_REVOKE_DEFAULT));
  } else {
    EXPECT(mcclBarrier(parent, NULL) == mcclRemoteError);
    OK(mcclCommGetAsyncError(parent, &failure));
    EXPECT(failure == mcclRemoteError && strstr(mcclGetLastError(parent), "rank 1"));
    int failed[RANKS];
    int count = 0;
    OK(mcclCommAgreeOnFailed(parent, failed, &count));
    EXPECT(count == 1 && failed[0] == 1);
    OK(mcclCommShrink(parent, failed, count, &smaller, NULL, MCCL_SHRINK_ABORT));
    check_and_destroy(smaller, rank / 2, RANKS - 1);
  }
  OK(mcclCommDestroy(parent));
}
