/* One timing loop for MCCL and for any MPI, so that both are measured on the same work.
 *
 *   cc -O2 collective_bench.c -lmccl              ranks come from the environment
 *   mpicc -O2 -DUSE_MPI collective_bench.c
 *   collective_bench OP BYTES...
 *
 * Prints "OP BYTES MICROSECONDS" for each size: the median of the batches, each batch timed on its
 * slowest rank. BYTES is the larger of a rank's two buffers. Buffers are float32 from the ordinary
 * heap, out of place, and results are checked on fresh data before and after the timing. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum op { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, OP_COUNT };
static const char *const op_names[OP_COUNT] = {"all_reduce", "all_gather", "reduce_scatter",
                                               "all_to_all"};
enum { BATCHES = 7, PAGE = 4096 };
static const double BATCH_SECONDS = 0.02;
static int rank, nranks;

#ifdef USE_MPI
#include <mpi.h>

static void join(void) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &nranks);
}

static void leave(void) { MPI_Finalize(); }

static double slowest(double seconds) {
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

static void run(enum op op, const float *in, float *out, size_t count) {
  int share = (int)(count / nranks);
  MPI_Comm world = MPI_COMM_WORLD;
  switch (op) {
  case ALL_REDUCE: MPI_Allreduce(in, out, (int)count, MPI_FLOAT, MPI_SUM, world); break;
  case ALL_GATHER: MPI_Allgather(in, share, MPI_FLOAT, out, share, MPI_FLOAT, world); break;
  case REDUCE_SCATTER: MPI_Reduce_scatter_block(in, out, share, MPI_FLOAT, MPI_SUM, world); break;
  default: MPI_Alltoall(in, share, MPI_FLOAT, out, share, MPI_FLOAT, world);
  }
}
#else
#include <mccl.h>

static mcclComm_t comm;

static void require(mcclResult_t result) {
  if (result == mcclSuccess) return;
  fprintf(stderr, "%s: %s\n", mcclGetErrorString(result), mcclGetLastError(comm));
  exit(1);
}

static void join(void) {
  require(mcclCommInitFromEnv(&comm, NULL));
  require(mcclCommUserRank(comm, &rank));
  require(mcclCommCount(comm, &nranks));
}

static void leave(void) { require(mcclCommDestroy(comm)); }

static double slowest(double seconds) {
  require(mcclAllReduce(&seconds, &seconds, 1, mcclFloat64, mcclMax, comm, NULL));
  return seconds;
}

static void run(enum op op, const float *in, float *out, size_t count) {
  size_t share = count / nranks;
  switch (op) {
  case ALL_REDUCE: require(mcclAllReduce(in, out, count, mcclFloat32, mcclSum, comm, NULL)); break;
  case ALL_GATHER: require(mcclAllGather(in, out, share, mcclFloat32, comm, NULL)); break;
  case REDUCE_SCATTER:
    require(mcclReduceScatter(in, out, share, mcclFloat32, mcclSum, comm, NULL));
    break;
  default: require(mcclAlltoAll(in, out, share, mcclFloat32, comm, NULL));
  }
}
#endif

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}

/* Small integers, so that every order of summation gives the same float. */
static float input(int owner, size_t i, unsigned salt) {
  return (float)((((unsigned)i + salt) * 2654435761U + (unsigned)owner * 0x9e3779b9U) >> 20);
}

static float expected(enum op op, size_t i, size_t share, unsigned salt) {
  if (op == ALL_GATHER) return input((int)(i / share), i % share, salt);
  if (op == ALL_TO_ALL) return input((int)(i / share), rank * share + i % share, salt);
  float sum = 0;
  for (int r = 0; r < nranks; r++) sum += input(r, op == ALL_REDUCE ? i : rank * share + i, salt);
  return sum;
}

static void verify(enum op op, float *in, float *out, size_t count, unsigned salt) {
  size_t share = count / nranks;
  for (size_t i = 0; i < count; i++) {
    in[i] = input(rank, i, salt);
    out[i] = -1;
  }
  run(op, in, out, count);
  for (size_t i = 0; i < (op == REDUCE_SCATTER ? share : count); i++) {
    if (out[i] == expected(op, i, share, salt)) continue;
    fprintf(stderr, "%s: rank %d has a wrong value at element %zu\n", op_names[op], rank, i);
    exit(1);
  }
}

static double time_batch(enum op op, const float *in, float *out, size_t count, long calls) {
  slowest(0);
  double start = now();
  for (long i = 0; i < calls; i++) run(op, in, out, count);
  return slowest(now() - start);
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double measure(enum op op, size_t bytes) {
  size_t count = bytes / sizeof(float);
  if (op != ALL_REDUCE) count = (count + nranks - 1) / nranks * nranks;
  size_t padded_bytes = (count * sizeof(float) / PAGE + 1) * PAGE;
  float *in = aligned_alloc(PAGE, padded_bytes), *out = aligned_alloc(PAGE, padded_bytes);
  if (!in || !out) {
    perror("aligned_alloc");
    exit(1);
  }

  verify(op, in, out, count, 1);
  long calls = 1;
  while (time_batch(op, in, out, count, calls) < BATCH_SECONDS) calls *= 2;
  double seconds[BATCHES];
  for (int i = 0; i < BATCHES; i++)
    seconds[i] = time_batch(op, in, out, count, calls) / (double)calls;
  verify(op, in, out, count, 2);

  free(in);
  free(out);
  qsort(seconds, BATCHES, sizeof *seconds, ascending);
  return seconds[BATCHES / 2];
}

int main(int argc, char **argv) {
  enum op op = 0;
  while (argc > 2 && op < OP_COUNT && strcmp(argv[1], op_names[op]) != 0) op++;
  if (argc <= 2 || op == OP_COUNT) {
    fprintf(stderr, "usage: %s all_reduce|all_gather|reduce_scatter|all_to_all BYTES...\n", *argv);
    return 2;
  }
  join();
  for (int i = 2; i < argc; i++) {
    size_t bytes = strtoull(argv[i], NULL, 10);
    double seconds = measure(op, bytes);
    if (rank == 0) printf("%s %zu %.3f\n", op_names[op], bytes, seconds * 1e6);
    fflush(stdout);
  }
  leave();
  return 0;
}
