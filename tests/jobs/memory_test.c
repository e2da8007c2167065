/* Buffers that peers on the host read where they lie: from mcclMemAlloc, and ordinary large ones.
 */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"
#include "tests/support/usage.h"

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

static void check_all_reduce(struct rank *self, uint32_t *values, uint32_t salt) {
  pattern_fill(values, COUNT, salt + (uint32_t)self->index);
  OK(mcclAllReduce(values, values, COUNT, mcclUint32, mcclSum, self->comm, NULL));
  pattern_check_sum(values, COUNT, salt, self->ranks);
}

static void every_way_of_a_trial_gives_the_sum(struct rank *self) {
  uint32_t *values = shareable(COUNT * sizeof *values);
  for (uint32_t call = 0; call < 8; call++) check_all_reduce(self, values, call);
}

static void choose_a_way_by_rank(struct rank *self) {
  static const char *const ways[] = {"copy", "bypass", "lend"};
  setenv("MCCL_SHM_WAY", ways[self->index % LENGTH(ways)], 1);
}

static void freed_memory_comes_back_zeroed(struct rank *self) {
  for (int round = 0; round < 3; round++) {
    uint32_t *values = shareable(COUNT * sizeof *values);
    CHECK_EQUAL((uintptr_t)values % 4096, 0);
    CHECK_EQUAL(values[0] | values[COUNT - 1], 0);
    check_all_reduce(self, values, (uint32_t)round);
    OK(mcclMemFree(values));
  }
}

/* Each buffer lies beyond what the peers have mapped so far. */
static void peers_map_little_more_than_is_in_use(struct rank *self) {
  enum { BUFFERS = 8, SLACK_MIB = 512 };
  uint32_t *buffers[BUFFERS];
  for (int i = 0; i < BUFFERS; i++) buffers[i] = shareable(COUNT * sizeof(uint32_t));
  double before = usage_address_space_mib();
  for (uint32_t call = 0; call < 2 * BUFFERS; call++)
    check_all_reduce(self, buffers[call % BUFFERS], call);
  CHECK_BELOW(usage_address_space_mib() - before, SLACK_MIB);
}

/* The buffer lies so far into each rank's memory that not all peers can be mapped. */
static void the_program_keeps_half_of_its_address_space(struct rank *self) {
  enum { LIMIT_MIB = 512 };
  if (SANITIZED) return;   /* sanitizers need terabytes of address space */
  mallopt(M_ARENA_MAX, 1); /* or any thread's first malloc reserves 64 MiB */
  CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){LIMIT_MIB * MI, LIMIT_MIB * MI}) == 0);
  OK(rank_join(self, &self->comm, NULL));
  double before = usage_address_space_mib();
  void *filler = shareable(LIMIT_MIB / 8 * MI);
  uint32_t *values = shareable(COUNT * sizeof *values);
  OK(mcclMemFree(filler));
  for (uint32_t call = 0; call < 3; call++) check_all_reduce(self, values, call);
  CHECK_BELOW(usage_address_space_mib() - before, LIMIT_MIB / 2.0);
  FAILS(mcclMemAlloc(&filler, LIMIT_MIB / 4 * MI), mcclSystemError, "do not fit", "ulimit -v");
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
static void a_rank_that_exits_with_a_zero_copy_send_pending_is_named(struct rank *self) {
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

static void lock_all_memory(int flags) {
  if (SANITIZED) job_skip("sanitizers ignore mlockall");
  if (mlockall(flags) != 0) job_skip("no right to lock memory");
}

/* The limit on the address space keeps a failure from filling the machine. */
static void under_mlockall_a_page_costs_about_a_page(struct rank *self) {
  bool locks_first = self->job->variant;
  const rlim_t space = 2000 * MI;
  if (locks_first || SANITIZED) lock_all_memory(MCL_CURRENT | MCL_FUTURE);
  CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){space, space}) == 0);
  double before = usage_resident_mib();
  OK(mcclMemFree(shareable(64 * MI)));
  char *page = shareable(4096);
  if (!locks_first) lock_all_memory(MCL_CURRENT);
  CHECK_BELOW(usage_resident_mib() - before, locks_first ? 1 : 32);
  unsigned char resident = 0;
  CHECK(mincore(page, 1, &resident) == 0 && resident);
  CHECK(madvise(page, 1, MADV_DONTNEED) != 0); /* which the kernel refuses for a locked page */
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(shareable_buffers_give_the_same_bits, .ranks = 4),
      ON_SHM(shareable_buffers_give_the_same_bits, .ranks = 2),
      ON_SHM(shareable_buffers_give_the_same_bits, .ranks = 3, .variant = 1),
      ON_SHM(shareable_buffers_give_the_same_bits, .ranks = 3, .settings = "MCCL_ALGO=ring"),
      ON_SHM(freed_memory_comes_back_zeroed, .ranks = 3),
      ON_SHM(peers_map_little_more_than_is_in_use, .ranks = 4),
      ON_SHM(the_program_keeps_half_of_its_address_space, .ranks = 4, .manual_start = true),
      ON_SHM(under_mlockall_a_page_costs_about_a_page, .ranks = 1, .manual_start = true),
      ON_SHM(under_mlockall_a_page_costs_about_a_page, .ranks = 1, .manual_start = true,
             .variant = 1),
      ON_SHM(bad_requests_are_refused, .ranks = 1, .manual_start = true),
      ON_SHM(a_buffer_taken_back_is_never_a_result, .ranks = 2, .settings = "MCCL_SHM_WAY=lend"),
      ON_SHM(a_buffer_taken_back_is_never_a_result, .ranks = 2, .variant = 1),
      ON_SHM(shareable_buffers_give_the_same_bits, .ranks = 4, .variant = 1,
             .prepare = choose_a_way_by_rank),
      ON_SHM(every_way_of_a_trial_gives_the_sum, .ranks = 2, .settings = "MCCL_SHM_WAY=auto"),
      ON_SHM(a_rank_that_exits_with_a_zero_copy_send_pending_is_named, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
