/* Host code in NCCL's names alone. It runs three ranks in one process. */
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if NCCL_VERSION_CODE != NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH) ||                       \
    NCCL_VERSION_CODE / 100 != 230 || NCCL_VERSION(2, 8, 4) != 2804
#error "the version macros are wrong"
#endif

#define CHECK(condition) check(condition, #condition)
#define RUN(call) CHECK((call) == ncclSuccess)

enum { RANKS = 3 };

static void check(int holds, const char *text) {
  if (holds) return;
  fprintf(stderr, "failed: %s: %s\n", text, ncclGetLastError(NULL));
  exit(1);
}

static void check_sum(ncclComm_t *comms, int ranks) {
  cudaStream_t stream = NULL;
  float values[RANKS] = {1, 2, 3};
  RUN(ncclGroupStart());
  for (int rank = 0; rank < ranks; rank++)
    RUN(ncclAllReduce(&values[rank], &values[rank], 1, ncclFloat, ncclSum, comms[rank], stream));
  RUN(ncclGroupEnd());
  for (int rank = 0; rank < ranks; rank++) CHECK((int)values[rank] == ranks * (ranks + 1) / 2);
}

int main(void) {
  int version;
  RUN(ncclGetVersion(&version));
  CHECK(version == NCCL_VERSION_CODE);

  ncclUniqueId id;
  ncclComm_t comms[RANKS], pair[RANKS];
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER, blank;
  CHECK(config.graphStreamOrdering == NCCL_CONFIG_UNDEF_INT && config.commName == NULL);
  config.commName = "ported";
  config.minCTAs = 4;
  memset(&blank, 0, sizeof blank);
  RUN(ncclGetUniqueId(&id));
  CHECK(ncclCommInitRankConfig(comms, RANKS, id, 0, &blank) == ncclInvalidArgument);
  RUN(ncclGroupStart());
  for (int rank = 0; rank < RANKS; rank++)
    RUN(ncclCommInitRankConfig(&comms[rank], RANKS, id, rank, &config));
  RUN(ncclGroupEnd());
  check_sum(comms, RANKS);

  RUN(ncclGroupStart());
  for (int rank = 0; rank < RANKS; rank++)
    RUN(ncclCommSplit(comms[rank], rank < 2 ? 0 : NCCL_SPLIT_NOCOLOR, 0, &pair[rank], NULL));
  RUN(ncclGroupEnd());
  check_sum(pair, 2);

  ncclWindow_t window;
  CHECK(ncclCommWindowRegister(comms[0], &id, sizeof id, &window, NCCL_WIN_DEFAULT) ==
        ncclInvalidUsage);
  CHECK(strstr(ncclGetLastError(comms[0]), "ncclCommWindowRegister") != NULL);

  RUN(ncclCommRevoke(comms[0], NCCL_REVOKE_DEFAULT));
  CHECK(ncclBcast(&version, 1, ncclInt, 0, comms[0], NULL) != ncclSuccess);
  CHECK(strstr(ncclGetLastError(comms[0]), "ported") != NULL);
  for (int rank = 0; rank < RANKS; rank++) {
    RUN(ncclCommDestroy(pair[rank]));
    RUN(ncclCommDestroy(comms[rank]));
  }
  return 0;
}
