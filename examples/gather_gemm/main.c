/* A GEMM that hides its all-gather, after Maia 100's.
 *
 * Each rank starts with a column shard of X, and owns a column panel of W and of Y. In phase 0 it
 * multiplies its own shard while the next is on its way; in phase p it multiplies that of rank
 * r + p. One stream transfers and another computes, and two semaphores keep them in step:
 *
 *   transfer:  wait(vacant)  send and receive  signal(landed)
 *   compute:   wait(landed)  multiply          signal(vacant)
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "problem.h"
#include "report.h"

enum { BUFFERS = 2 }; /* One is filled while the other is multiplied. */

/* The relative error that the rounding of float32 sums may cause. */
static const double TOLERANCE = 1e-4;

struct gemm {
  struct problem problem;
  mcclComm_t comm;
  mcclSemaphore_t vacant, landed; /* each counts buffers */
  void *outgoing;                 /* this rank's shard, in the wire format */
  void *buffers[BUFFERS];
  float *decoded;
  struct phase *phases;
};

struct phase {
  struct gemm *gemm;
  int number;
  int owner;    /* of the shard that it multiplies */
  void *buffer; /* where that shard is received */
};

static void check(mcclResult_t result) {
  if (result == mcclSuccess) return;
  fprintf(stderr, "gather_gemm: %s\n", mcclGetLastError(NULL));
  exit(EXIT_FAILURE);
}

static size_t wire_bytes(const struct problem *problem, int owner) {
  size_t count = problem_shard_size(problem, owner);
  size_t bytes = count * sizeof(float);
  if (problem->options.wire) check(mcclMxEncodedBytes(count, problem->options.wire, &bytes));
  return bytes;
}

static void quantize(void *argument) {
  struct gemm *gemm = argument;
  struct problem *problem = &gemm->problem;
  check(mcclMxQuantize(problem->x, gemm->outgoing, problem_shard_size(problem, problem->rank),
                       mcclFloat32, problem->options.wire));
}

static void multiply(void *argument) {
  const struct phase *phase = argument;
  struct problem *problem = &phase->gemm->problem;
  const float *shard = phase->number == 0 ? problem->x : phase->buffer;
  if (phase->number > 0 && problem->options.wire) {
    check(mcclMxDequantize(shard, phase->gemm->decoded, problem_shard_size(problem, phase->owner),
                           mcclFloat32, problem->options.wire));
    shard = phase->gemm->decoded;
  }
  problem_multiply(problem, shard, phase->owner, phase->number == 0,
                   phase->number == problem->ranks - 1);
}

static void queue_exchange(struct gemm *gemm, const struct phase *phase, mcclStream_t stream) {
  const struct problem *problem = &gemm->problem;
  int destination = (problem->rank - phase->number + problem->ranks) % problem->ranks;
  if (phase->number == 1 && problem->options.wire)
    check(mcclLaunchHostFunc(stream, quantize, gemm));
  check(mcclGroupStart());
  check(mcclSend(gemm->outgoing, wire_bytes(problem, problem->rank), mcclUint8, destination,
                 gemm->comm, stream));
  check(mcclRecv(phase->buffer, wire_bytes(problem, phase->owner), mcclUint8, phase->owner,
                 gemm->comm, stream));
  check(mcclGroupEnd());
}

/* On two streams the transfers hide behind the arithmetic. On one, the two take turns. */
static void queue_gemm(struct gemm *gemm, mcclStream_t transfer, mcclStream_t compute) {
  check(mcclLaunchHostFunc(compute, multiply, &gemm->phases[0]));
  for (int p = 1; p < gemm->problem.ranks; p++) {
    check(mcclStreamWaitSemaphore(transfer, gemm->vacant, 1));
    queue_exchange(gemm, &gemm->phases[p], transfer);
    check(mcclStreamSignalSemaphore(transfer, gemm->landed, 1));

    check(mcclStreamWaitSemaphore(compute, gemm->landed, 1));
    check(mcclLaunchHostFunc(compute, multiply, &gemm->phases[p]));
    check(mcclStreamSignalSemaphore(compute, gemm->vacant, 1));
  }
}

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* The seconds that the slowest rank takes. */
static double measure(struct gemm *gemm, enum run run) {
  mcclStream_t transfer;
  mcclStream_t compute;
  check(mcclStreamCreate(&transfer));
  check(mcclStreamCreate(&compute));
  check(mcclBarrier(gemm->comm, NULL));
  double start = seconds_now();
  for (int p = 0; p < gemm->problem.ranks; p++) {
    if (run == GATHER_ONLY && p > 0) queue_exchange(gemm, &gemm->phases[p], transfer);
    if (run == COMPUTE_ONLY) check(mcclLaunchHostFunc(compute, multiply, &gemm->phases[p]));
  }
  if (run == SERIAL) queue_gemm(gemm, compute, compute);
  if (run == OVERLAPPED) queue_gemm(gemm, transfer, compute);
  /* Wait for the compute stream first, since a thread that waits for transfers uses a core to drive
   * them. */
  check(mcclStreamDestroy(compute));
  check(mcclStreamDestroy(transfer));
  double seconds = seconds_now() - start;
  check(mcclAllReduce(&seconds, &seconds, 1, mcclFloat64, mcclMax, gemm->comm, NULL));
  return seconds;
}

static void set_up(struct gemm *gemm, const struct options *options) {
  int rank;
  int ranks;
  check(mcclCommInitFromEnv(&gemm->comm, NULL));
  check(mcclCommUserRank(gemm->comm, &rank));
  check(mcclCommCount(gemm->comm, &ranks));
  check(mcclSemaphoreCreate(&gemm->vacant, BUFFERS));
  check(mcclSemaphoreCreate(&gemm->landed, 0));
  struct problem *problem = &gemm->problem;
  *problem = problem_create(options, rank, ranks);

  int widest = ranks - 1;
  for (int i = 0; i < BUFFERS; i++) gemm->buffers[i] = allocate(wire_bytes(problem, widest));
  gemm->outgoing = options->wire ? allocate(wire_bytes(problem, rank)) : problem->x;
  gemm->decoded = allocate(options->wire ? problem_shard_size(problem, widest) * sizeof(float) : 0);
  gemm->phases = allocate((size_t)ranks * sizeof *gemm->phases);
  for (int p = 0; p < ranks; p++)
    gemm->phases[p] = (struct phase){gemm, p, (rank + p) % ranks, gemm->buffers[p % BUFFERS]};
}

static void tear_down(struct gemm *gemm) {
  check(mcclSemaphoreDestroy(gemm->vacant));
  check(mcclSemaphoreDestroy(gemm->landed));
  check(mcclCommDestroy(gemm->comm));
  for (int i = 0; i < BUFFERS; i++) free(gemm->buffers[i]);
  if (gemm->outgoing != gemm->problem.x) free(gemm->outgoing);
  free(gemm->decoded);
  free(gemm->phases);
  problem_destroy(&gemm->problem);
}

/* Applies the wire format's rounding to a shard. No value of X exceeds 1, so a change above the
 * format's error bound is a bug, and is left out so that the check fails. */
static void round_trip(const struct problem *problem, float *shard, int owner) {
  const struct options *options = &problem->options;
  if (!options->wire) return;
  size_t count = problem_shard_size(problem, owner);
  void *encoded = allocate(wire_bytes(problem, owner));
  float *decoded = allocate(count * sizeof *decoded);
  check(mcclMxQuantize(shard, encoded, count, mcclFloat32, options->wire));
  check(mcclMxDequantize(encoded, decoded, count, mcclFloat32, options->wire));
  for (size_t i = 0; i < count; i++)
    if (fabsf(decoded[i] - shard[i]) <= options->wire_info.errorBound) shard[i] = decoded[i];
  free(encoded);
  free(decoded);
}

int main(int argc, char **argv) {
  struct options options = options_parse(argc, argv);
  struct gemm gemm;
  set_up(&gemm, &options);
  /* The variants take turns, so that a change in the host's speed affects them alike. The first
   * transfers and the first product set up connections and workspace, and are not counted. */
  struct timings timings;
  measure(&gemm, GATHER_ONLY);
  multiply(&gemm.phases[0]);
  for (int round = 0; round < options.rounds; round++)
    for (enum run run = 0; run < RUNS; run++) timings.seconds[run][round] = measure(&gemm, run);

  struct deviation sums = problem_check(&gemm.problem, round_trip);
  check(mcclAllReduce(&sums, &sums, sizeof sums / sizeof(double), mcclFloat64, mcclSum, gemm.comm,
                      NULL));
  /* The activation can make the result almost zero, so the error is compared with the magnitude
   * before it. */
  bool correct = sqrt(sums.unexplained) <= TOLERANCE * sqrt(sums.before_activation);
  double error = sqrt(sums.error / (sums.result > 0 ? sums.result : 1));
  if (gemm.problem.rank == 0 && correct) report(&gemm.problem, &timings, error);
  if (gemm.problem.rank == 0 && !correct)
    fprintf(stderr, "gather_gemm: wrong result: the relative error is %.1e\n", error);
  tear_down(&gemm);
  return correct ? EXIT_SUCCESS : EXIT_FAILURE;
}
