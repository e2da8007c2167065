/* Buffers that peers on the host read where they lie: from mcclMemAlloc, and ordinary large ones.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

static const size_t COUNT = 300 * KI + 5;

static void *shareable(size_t bytes) {
  void *memory = NULL;
  OK(mcclMemAlloc(&memory, bytes));
  return memory;
}

static void fill_with_fractions(float *values, size_t count, int rank) {
  for (size_t i = 0; i < count; i++)
    values[i] = 1.0F / (float)(1 + (i * 7 + (size_t)rank * 13) % 1009);
}

static void run_all(struct rank *self, float *input, float *output) {
  size_t share = COUNT / (size_t)self->ranks;
  fill_with_fractions(input, COUNT, self->index);
  OK(mcclAllReduce(input, output, COUNT, mcclFloat32, mcclSum, self->comm, NULL));
  OK(mcclAlltoAll(input, output + COUNT, share, mcclFloat32, self->comm, NULL));
  OK(mcclAllGather(input, output + 2 * COUNT, share, mcclFloat32, self->comm, NULL));
  OK(mcclReduceScatter(input, output + 3 * COUNT, share, mcclFloat32, mcclSum, self->comm, NULL));
  OK(mcclAlltoAll(input, input, share, mcclFloat32, self->comm, NULL));
  OK(mcclAllReduce(input, input, COUNT, mcclFloat32, mcclAvg, self->comm, NULL));
}

/* In the second variant, only the odd ranks use it. */
static void shareable_buffers_give_the_same_bits(struct rank *self) {
  size_t bytes = 5 * COUNT * sizeof(float);
  float *plain = allocate(1, bytes);
  float *spare = allocate(1, bytes);
  float *shared = shareable(bytes);
  float *second = self->job->variant && self->index % 2 == 0 ? spare : shared;
  run_all(self, plain, plain + COUNT);
  run_all(self, second, second + COUNT);
  CHECK(memcmp(plain, second, bytes) == 0);
  OK(mcclMemFree(shared));
  free(spare);
  free(plain);
}

static void freed_memory_comes_back_zeroed(struct rank *self) {
  for (int round = 0; round < 3; round++) {
    uint32_t *values = shareable(COUNT * sizeof *values);
    CHECK_EQUAL((uintptr_t)values % 4096, 0);
    CHECK_EQUAL(values[0] | values[COUNT - 1], 0);
    pattern_fill(values, COUNT, (uint32_t)(round + self->index));
    OK(mcclAllReduce(values, values, COUNT, mcclUint32, mcclSum, self->comm, NULL));
    pattern_check_sum(values, COUNT, (uint32_t)round, self->ranks);
    OK(mcclMemFree(values));
  }
}

static void bad_requests_are_refused(struct rank *self) {
  (void)self;
  void *memory = shareable(1);
  FAILS(mcclMemAlloc(NULL, 1), mcclInvalidArgument, "ptr is NULL");
  void *more;
  FAILS(mcclMemAlloc(&more, SIZE_MAX), mcclInvalidArgument, "too large");
  FAILS(mcclMemAlloc(&more, (size_t)1 << 50), mcclSystemError, "do not fit");
  FAILS(mcclMemFree((char *)memory + 1), mcclInvalidArgument, "did not come from mcclMemAlloc");
  pid_t child = fork();
  if (child == 0) _exit(mcclMemFree(memory) != mcclInvalidArgument);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK_EQUAL(status, 0);
  OK(mcclMemFree(memory));
  FAILS(mcclMemFree(memory), mcclInvalidArgument, "freed already");
  OK(mcclMemFree(NULL));
}

/* Rank 0 offers its buffer, gives up, and reuses the buffer before rank 1 has read it. */
static void a_buffer_taken_back_is_never_a_result(struct rank *self) {
  size_t count = 8 * KI;
  uint32_t *values =
      self->job->variant ? shareable(count * sizeof *values) : pattern_create(count, 0);
  pattern_fill(values, count, 1);
  if (self->index == 0) {
    mcclStream_t stream;
    OK(mcclStreamCreate(&stream));
    OK(mcclBroadcast(values, values, count, mcclUint32, 0, self->comm, stream));
    CHECK_EQUAL(mcclStreamWait(stream, 0.05), mcclInProgress);
    OK(mcclCommRevoke(self->comm, 0));
    FAILS(mcclStreamDestroy(stream), mcclRemoteError, "revoked");
    pattern_fill(values, count, 2);
  }
  rank_meet(self);
  if (self->index == 1)
    FAILS(mcclBroadcast(NULL, values, count, mcclUint32, 0, self->comm, NULL), mcclRemoteError,
          "rank 0 revoked");
  rank_meet(self);
  if (!self->job->variant) free(values);
}

/* Rank 1 has mapped the buffer, so it can still read all of it, and waits for no link. */
static void a_rank_that_exits_with_a_buffer_lent_is_named(struct rank *self) {
  size_t count = 8 * KI;
  uint32_t *values = shareable(count * sizeof *values);
  OK(mcclBcast(values, count, mcclUint32, 0, self->comm, NULL));
  if (self->index == 0) {
    static mcclStream_t stream;
    OK(mcclStreamCreate(&stream));
    OK(mcclBcast(values, count, mcclUint32, 0, self->comm, stream));
    CHECK_EQUAL(mcclStreamWait(stream, 0.05), mcclInProgress);
    exit(EXIT_SUCCESS);
  }
  rank_await_end(self, 0);
  OK(mcclCommSetTimeout(self->comm, 5));
  FAILS(mcclBcast(values, count, mcclUint32, 0, self->comm, NULL), mcclRemoteError,
        "rank 0 has left");
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_EVERY_FABRIC(shareable_buffers_give_the_same_bits, .ranks = 4),
      ON_SHM(shareable_buffers_give_the_same_bits, .ranks = 2),
      ON_SHM(shareable_buffers_give_the_same_bits, .ranks = 3, .variant = 1),
      ON_SHM(shareable_buffers_give_the_same_bits, .ranks = 3, .settings = "MCCL_ALGO=ring"),
      ON_SHM(freed_memory_comes_back_zeroed, .ranks = 3),
      ON_SHM(bad_requests_are_refused, .ranks = 1, .manual_start = true),
      ON_SHM(a_buffer_taken_back_is_never_a_result, .ranks = 2),
      ON_SHM(a_buffer_taken_back_is_never_a_result, .ranks = 2, .variant = 1),
      ON_SHM(a_rank_that_exits_with_a_buffer_lent_is_named, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
