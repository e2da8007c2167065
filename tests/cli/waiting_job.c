/* waiting_job NAME: some calls of each kind, then an all-reduce that rank 0 joins only once its
 * standard input has ended. */
#include <mccl.h>
#include <stdio.h>
#include <stdlib.h>

static void check(mcclResult_t result) {
  if (result == mcclSuccess) return;
  fprintf(stderr, "%s\n", mcclGetLastError(NULL));
  exit(EXIT_FAILURE);
}

static void set_to_one(void *value) { *(int *)value = 1; }

int main(int argc, char **argv) {
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.commName = argv[argc - 1];
  mcclComm_t comm = NULL;
  mcclStream_t stream = NULL;
  int rank = 0;
  int value = 0;
  check(mcclCommInitFromEnv(&comm, &config));
  check(mcclCommUserRank(comm, &rank));
  check(mcclStreamCreate(&stream));
  check(mcclLaunchHostFunc(stream, set_to_one, &value));
  check(mcclBarrier(comm, stream));
  check(mcclStreamDestroy(stream));
  check(rank == 0 ? mcclSend(&value, 1, mcclInt32, 1, comm, NULL)
                  : mcclRecv(&value, 1, mcclInt32, 0, comm, NULL));
  while (rank == 0 && getchar() != EOF) continue;
  check(mcclAllReduce(&value, &value, 1, mcclInt32, mcclSum, comm, NULL));
  check(mcclCommDestroy(comm));
  return value == 2 ? EXIT_SUCCESS : EXIT_FAILURE;
}
