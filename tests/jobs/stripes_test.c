/* MCCL_THREADS: large calls that are striped over several threads.
 * Labels: threads
 */
#include <mccl_status.h>
#include <signal.h>
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/trial.h"
#include "tests/support/usage.h"

static void striped_calls_give_the_reference_bits(struct rank *self) {
  for (enum test_collective collective = 0; collective < COLLECTIVES; collective++) {
    bool has_one_block =
        collective == ALL_REDUCE || collective == REDUCE || collective == BROADCAST;
    size_t count = MI / (has_one_block ? 1 : (size_t)self->ranks) + 77;
    if (SANITIZED && collective % 4) continue;
    trial_run(self, &(struct test_call){.collective = collective,
                                        .type = mcclFloat32,
                                        .count = count,
                                        .root = 1,
                                        .in_place = collective % 2,
                                        .seed = collective});
  }
}

static void queued_calls_finish_while_nobody_waits(struct rank *self) {
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  uint32_t *values = pattern_create(2 * MI, (uint32_t)self->index);
  OK(mcclAllReduce(values, values, 2 * MI, mcclUint32, mcclSum, self->comm, stream));
  if (self->index == 0) OK(mcclStreamSynchronize(stream));
  rank_meet(self);
  OK(mcclStreamDestroy(stream));
  pattern_check_sum(values, 2 * MI, 0, self->ranks);
  free(values);
}

static void ask_for_more_on_higher_ranks(struct rank *self) {
  setenv("MCCL_THREADS", TEXT("%d", 3 + self->index), 1);
}

static void the_lowest_setting_counts_and_the_threads_end_with_the_context(struct rank *self) {
  mcclComm_t comm, single;
  const char *setting = TEXT("%s", getenv("MCCL_THREADS"));
  setenv("MCCL_THREADS", "1", 1);
  OK(rank_join(self, &single, NULL));
  OK(checked_all_reduce(single, 4 * MI, 0));
  long with_one = usage_threads();
  OK(mcclCommDestroy(single));
  setenv("MCCL_THREADS", setting, 1);
  OK(rank_join(self, &comm, NULL));
  OK(checked_all_reduce(comm, 4 * MI, 0));
  usage_await_threads(with_one + 2);
  CHECK_EQUAL(usage_threads() - with_one, 2);
  OK(mcclCommDestroy(comm));
  usage_await_threads(with_one - 1);
}

static void ranks_that_cut_a_call_differently_get_a_mismatch(struct rank *self) {
  FAILS(checked_all_reduce(self->comm, self->index ? 4 * MI : 1000, 0), mcclInvalidUsage, "count");
}

static void a_death_ends_every_slice(struct rank *self) {
  if (self->index == 1) rank_signal_after(self, SIGKILL, 0.05);
  mcclResult_t result = mcclSuccess;
  for (int call = 0; call < 100000 && result == mcclSuccess; call++)
    result = checked_all_reduce(self->comm, 2 * MI, 0);
  FAILS(result, mcclRemoteError, "rank 1");
}

static void a_late_rank_is_named(struct rank *self) {
  OK(mcclCommSetTimeout(self->comm, 0.3));
  if (self->index == 0)
    FAILS(checked_all_reduce(self->comm, 2 * MI, 0), mcclTimeout, "rank 1 is late");
  rank_meet(self);
}

static void the_counters_cover_all_stripes(struct rank *self) {
  OK(checked_all_reduce(self->comm, 2 * MI, 0));
  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  OK(mcclCommGetStatus(self->comm, &status));
  CHECK(status.bytesReceived > 2 * MI * sizeof(uint32_t));
}

#define THREE_THREADS .settings = "MCCL_THREADS=3"

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(striped_calls_give_the_reference_bits, .ranks = 3, THREE_THREADS),
      ON_UDP(striped_calls_give_the_reference_bits, .ranks = 3,
             .settings = "MCCL_THREADS=16 MCCL_ALGO=ring"),
      ON_ALL_TRANSPORTS(queued_calls_finish_while_nobody_waits, .ranks = 3, THREE_THREADS),
      ON_SHM_AND_UDP(the_lowest_setting_counts_and_the_threads_end_with_the_context, .ranks = 2,
                     .manual_start = true, .prepare = ask_for_more_on_higher_ranks),
      ON_ALL_TRANSPORTS(ranks_that_cut_a_call_differently_get_a_mismatch, .ranks = 3,
                        THREE_THREADS),
      ON_ALL_TRANSPORTS(a_death_ends_every_slice, .ranks = 3, THREE_THREADS),
      ON_SHM_AND_UDP(a_late_rank_is_named, .ranks = 2, THREE_THREADS),
      ON_UDP(the_counters_cover_all_stripes, .ranks = 2, THREE_THREADS),
  };
  return RUN_TESTS(tests, argc, argv);
}
