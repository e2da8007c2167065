/* Without an argument, this checks the whole API. With one, it makes a few calls and then an
 * all-reduce that rank 0 joins only when its standard input ends, for `mccl smi` and the trace. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "program.h"

void expect(bool holds, const char *text, const char *file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: expected %s; the last error is: %s\n", file, line, text,
          mcclGetLastError(NULL));
  exit(EXIT_FAILURE);
}

void *guarded(const void *value, size_t bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(bytes <= page && pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
  return memcpy(pages + page - bytes, value, bytes);
}

static void do_nothing(void *argument) { (void)argument; }

static void wait_for_rank_0(mcclComm_t comm, int rank) {
  mcclStream_t stream;
  int sent = 1;
  int value = 0;
  OK(mcclStreamCreate(&stream));
  OK(mcclLaunchHostFunc(stream, do_nothing, NULL));
  OK(mcclMemcpyAsync(&value, &sent, sizeof value, stream));
  OK(mcclBarrier(comm, stream));
  OK(mcclStreamDestroy(stream));
  if (rank == 0) OK(mcclSend(&value, 1, mcclInt32, 1, comm, NULL));
  if (rank == 1) OK(mcclRecv(&value, 1, mcclInt32, 0, comm, NULL));
  while (rank == 0 && getchar() != EOF) continue;
  OK(mcclAllReduce(&value, &value, 1, mcclInt32, mcclSum, comm, NULL));
}

int main(int argc, char **argv) {
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.commName = argc > 1 ? argv[1] : "release 0.1";
  mcclComm_t comm = MCCL_COMM_NULL;
  int rank = -1;
  OK(mcclCommInitFromEnv(&comm, guarded(&config, sizeof config)));
  OK(mcclCommUserRank(comm, &rank));
  if (argc > 1) {
    wait_for_rank_0(comm, rank);
  } else {
    use_library();
    use_communicators(comm, rank);
    use_recovery(comm, rank);
    use_reductions(comm, rank);
    use_collectives(comm, rank);
    use_point_to_point(comm, rank);
    use_streams(comm, rank);
    use_mx(comm, rank);
    use_tiles(comm, rank);
    use_status(comm, rank);
  }
  OK(mcclCommFinalize(comm));
  OK(mcclCommDestroy(comm));
  printf("rank %d passed\n", rank);
  return EXIT_SUCCESS;
}
