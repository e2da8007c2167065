/* A short call that has been made before takes a faster path, which must keep every promise.
 * Labels: threads */
#include <mccl_status.h>
#include <pthread.h>
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/calls.h"
#include "tests/support/trial.h"

enum { COUNT = 6 };

/* There are enough calls for the links to make their reply buffers, and a late rank makes the
 * others leave the fast path in the middle of a call. */
static void repeated_calls_are_right_whoever_is_late(struct rank *self) {
  static const size_t counts[] = {0, 2, 300, 5000};
  for (enum test_collective collective = 0; collective < COLLECTIVES; collective++) {
    for (size_t size = 0; size < sizeof counts / sizeof *counts; size++) {
      for (int turn = 0; turn < 12; turn++) {
        if (turn % 4 == 3 && turn / 4 == self->index) sleep_seconds(0.002);
        trial_run(self, &(struct test_call){collective, mcclBfloat16, mcclAvg,
                                            .count = counts[size], .in_place = turn % 3 == 1,
                                            .offset = turn % 5, .seed = (uint64_t)turn});
      }
    }
  }
}

static void choose_copy_mode_by_rank(struct rank *self) {
  static const char *const modes[] = {"auto", "zero_copy", "auto", "streaming"};
  setenv("MCCL_SHM_COPY_MODE", modes[self->index % LENGTH(modes)], 1);
}

static void sum_and_gather(struct rank *self, uint32_t *buffer, size_t count, uint32_t salt,
                           bool in_place) {
  uint32_t *own_block = buffer + count * (size_t)self->index;
  uint32_t *input = in_place ? own_block : buffer + count * (size_t)self->ranks;
  pattern_fill(input, count, salt + (uint32_t)self->index);
  OK(mcclAllGather(input, buffer, count, mcclUint32, self->comm, NULL));
  for (int rank = 0; rank < self->ranks; rank++)
    pattern_check(buffer + count * (size_t)rank, count, salt + (uint32_t)rank);
  OK(mcclAllReduce(input, own_block, count, mcclUint32, mcclSum, self->comm, NULL));
  pattern_check_sum(own_block, count, salt, self->ranks);
}

/* From 8 KiB on, a rank's buffer and copy mode decide whether a call is short for it. So one link
 * carries reply buffers and zero-copy messages in any order. */
static void a_call_may_be_short_for_only_some_ranks(struct rank *self) {
  static const size_t counts[] = {100, 2 * KI, 5001, 8 * KI};
  size_t bytes = 8 * KI * (size_t)(self->ranks + 1) * sizeof(uint32_t);
  void *buffers[2] = {allocate(bytes, 1)};
  OK(mcclMemAlloc(&buffers[1], bytes));
  for (uint32_t turn = 0; turn < 512; turn++)
    sum_and_gather(self, buffers[turn >> self->index & 1], counts[turn / 16 % LENGTH(counts)], turn,
                   turn % 3 == 0);
  free(buffers[0]);
  OK(mcclMemFree(buffers[1]));
}

static void another_thread_can_end_a_run_of_known_calls(struct rank *self) {
  OK(checked_all_reduce(self->comm, 100, 0));
  rank_meet(self);
  pthread_t thread;
  if (self->index == 0) CHECK_EQUAL(pthread_create(&thread, NULL, revoke_soon, self->comm), 0);
  mcclResult_t result = mcclSuccess;
  for (uint32_t turn = 0; result == mcclSuccess; turn++)
    result = checked_all_reduce(self->comm, 100, turn);
  FAILS(result, mcclRemoteError, "rank 0 revoked");
  if (self->index == 0) pthread_join(thread, NULL);
  rank_meet(self);
}

static void sum_ones(struct rank *self, size_t count) {
  int32_t input[COUNT] = {1, 1, 1, 1, 1, 1}, output[COUNT] = {0};
  OK(mcclAllReduce(input, output, count, mcclInt32, mcclSum, self->comm, NULL));
  CHECK_EQUAL(output[count - 1], self->job->ranks);
}

static void arguments_are_checked_every_time(struct rank *self) {
  int32_t values[2 * COUNT] = {0};
  mcclComm_t comm = self->comm;
  for (int turn = 0; turn < 3; turn++) {
    OK(mcclAllReduce(values, values, COUNT, mcclInt32, mcclSum, comm, NULL));
    FAILS(mcclAllReduce(values, values + 1, COUNT, mcclInt32, mcclSum, comm, NULL),
          mcclInvalidArgument, "overlap");
    FAILS(mcclAllReduce(NULL, values, COUNT, mcclInt32, mcclSum, comm, NULL), mcclInvalidArgument,
          "sendbuff");
    FAILS(mcclAllReduce(values, NULL, COUNT, mcclInt32, mcclSum, comm, NULL), mcclInvalidArgument,
          "recvbuff");
    FAILS(mcclAllReduce(values, values, COUNT, (mcclDataType_t)(mcclInt32 + 256), mcclSum, comm,
                        NULL),
          mcclInvalidArgument, "datatype");
    FAILS(mcclAllReduce(values, values, COUNT, mcclInt32, (mcclRedOp_t)(mcclSum + 256), comm, NULL),
          mcclInvalidArgument, "op");
  }
  OK(mcclCommFinalize(comm));
  FAILS(mcclAllReduce(values, values, COUNT, mcclInt32, mcclSum, comm, NULL), mcclInvalidUsage,
        "finalized");
}

static void a_known_call_waits_for_its_group_to_end(struct rank *self) {
  sum_ones(self, COUNT);
  int32_t input[COUNT] = {0}, output[COUNT] = {0};
  OK(mcclGroupStart());
  OK(mcclAllReduce(input, output, COUNT, mcclInt32, mcclSum, self->comm, NULL));
  input[0] = 7;
  OK(mcclGroupEnd());
  CHECK_EQUAL(output[0], 7 * self->job->ranks);
}

static void two_known_calls_do_not_match_each_other(struct rank *self) {
  for (int turn = 0; turn < 4; turn++) sum_ones(self, COUNT - turn % 2);
  int32_t input[COUNT] = {0}, output[COUNT];
  FAILS(mcclAllReduce(input, output, COUNT - (size_t)self->index, mcclInt32, mcclSum, self->comm,
                      NULL),
        mcclInvalidUsage, "#5", "count 5", "count 6");
}

static void repeated_calls_are_in_the_status(struct rank *self) {
  for (int turn = 0; turn < 100; turn++) sum_ones(self, COUNT);
  mcclStatus_t status = {.size = sizeof status};
  OK(mcclCommGetStatus(self->comm, &status));
  CHECK_EQUAL(status.calls, 100);
  CHECK_EQUAL(status.payloadBytes, 100 * COUNT * sizeof(int32_t));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM(repeated_calls_are_right_whoever_is_late, .ranks = 2),
      ON_SHM(repeated_calls_are_right_whoever_is_late, .ranks = 3),
      ON_SHM(repeated_calls_are_right_whoever_is_late, .ranks = 3, .settings = "MCCL_ALGO=ring"),
      ON_SHM(a_call_may_be_short_for_only_some_ranks, .ranks = 2),
      ON_SHM(a_call_may_be_short_for_only_some_ranks, .ranks = 4,
             .prepare = choose_copy_mode_by_rank),
      ON_SHM(a_call_may_be_short_for_only_some_ranks, .ranks = 3, .settings = "MCCL_ALGO=ring"),
      ON_SHM(another_thread_can_end_a_run_of_known_calls, .ranks = 2),
      ON_SHM(arguments_are_checked_every_time, .ranks = 2),
      ON_SHM(a_known_call_waits_for_its_group_to_end, .ranks = 2),
      ON_SHM(two_known_calls_do_not_match_each_other, .ranks = 2),
      ON_SHM(repeated_calls_are_in_the_status, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
