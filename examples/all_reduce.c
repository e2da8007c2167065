/* Every rank contributes its number, and all get the sum:
 *
 *   mccl run -n 4 build/bin/all_reduce
 */
#include <mccl.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1024 };

static void check(mcclResult_t result) {
  if (result == mcclSuccess) return;
  fprintf(stderr, "%s\n", mcclGetLastError(NULL));
  exit(EXIT_FAILURE);
}

int main(void) {
  mcclComm_t comm = NULL;
  int rank = 0;
  int ranks = 0;
  check(mcclCommInitFromEnv(&comm, NULL));
  check(mcclCommUserRank(comm, &rank));
  check(mcclCommCount(comm, &ranks));

  float values[COUNT];
  for (int i = 0; i < COUNT; i++) values[i] = (float)(rank + 1);

  /* In place. With a NULL stream, the call finishes before it returns. */
  check(mcclAllReduce(values, values, COUNT, mcclFloat32, mcclSum, comm, NULL));
  printf("rank %d of %d: the sum is %.0f\n", rank, ranks, values[0]);

  check(mcclCommDestroy(comm));
  return EXIT_SUCCESS;
}
