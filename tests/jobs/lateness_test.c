/* Ranks that are alive but late, stopped or absent. */
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

#define SHORT_TIMEOUT_SECONDS 0.5
#define PROMPT_SECONDS 2

static void an_absent_rank_is_named_with_the_call_at_the_timeout(struct rank *self) {
  const int absent = 2;
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.commName = "data-parallel";
  OK(rank_join(self, &self->comm, &config));
  for (uint32_t call = 1; call <= 40; call++) OK(checked_all_reduce(self->comm, 10, call));
  double start = seconds_now();
  if (self->index == 0) rank_mark_time(self);
  rank_meet(self);
  if (self->index != absent) {
    OK(mcclCommSetTimeout(self->comm, self->index == 0 ? SHORT_TIMEOUT_SECONDS : 60));
    FAILS(checked_all_reduce(self->comm, (size_t)self->job->variant, 0), mcclTimeout,
          "all_reduce #41", "data-parallel", "rank 2", "MCCL_TIMEOUT");
    CHECK(seconds_now() - start >= SHORT_TIMEOUT_SECONDS);
    CHECK_BELOW(rank_seconds_since_mark(self), SHORT_TIMEOUT_SECONDS + PROMPT_SECONDS);
  }
  rank_meet(self);
}

static void a_stopped_rank_is_named_at_the_timeout(struct rank *self) {
  rank_meet(self);
  if (self->index == 2) rank_stop_after(self, 0, JOB_DEADLINE_SECONDS);
  if (self->index != 2) {
    rank_await_stop(self, 2);
    if (self->index == 0) OK(mcclCommSetTimeout(self->comm, SHORT_TIMEOUT_SECONDS));
    FAILS(mcclBarrier(self->comm, NULL), mcclTimeout, "barrier #1", "rank 2", "stopped");
    if (self->index == 0) rank_resume(self, 2);
  }
  rank_meet(self);
}

static void a_receive_that_nobody_answers_times_out(struct rank *self) {
  int value;
  OK(mcclCommSetTimeout(self->comm, SHORT_TIMEOUT_SECONDS));
  if (self->index == 0)
    FAILS(mcclRecvTagged(&value, 1, mcclInt, 1, 77, NULL, self->comm, NULL), mcclTimeout, "rank 1",
          "77");
  rank_meet(self);
}

static void a_rank_that_never_joins_is_named_at_the_timeout(struct rank *self) {
  mcclUniqueId id = rank_share_id(self);
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.timeoutSeconds = 3;
  if (self->index != 2)
    FAILS(mcclCommInitRankConfig(&self->comm, self->ranks, id, self->index, &config), mcclTimeout,
          "rank 2");
  rank_meet(self);
}

static void a_rank_stopped_for_three_seconds_changes_nothing(struct rank *self) {
  if (self->index == 1) rank_stop_after(self, 0.05, 3);
  double start = seconds_now();
  for (int go_on = 1; go_on;) {
    OK(checked_all_reduce(self->comm, 256 * KI, 1));
    go_on = seconds_now() - start < 3.1;
    OK(mcclBcast(&go_on, 1, mcclInt, 1, self->comm, NULL));
  }
}

/* Rank 1's call ends once its data is in the link, most of it still unsent. */
static void a_rank_that_leaves_first_sends_what_its_calls_have_left(struct rank *self) {
  const size_t count = 256 * KI;
  uint32_t *mine = pattern_create(count, (uint32_t)self->index);
  uint32_t *all = allocate(2 * count, sizeof *all);
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  if (self->index == 1) rank_await_stop(self, 0);
  OK(mcclGather(mine, all, count, mcclUint32, 0, self->comm, stream));
  if (self->index == 0) {
    CHECK_EQUAL(mcclStreamWait(stream, 0.05), mcclInProgress);
    rank_stop_after(self, 0, 2);
  }
  OK(mcclStreamDestroy(stream));
  if (self->index == 0) pattern_check(all + count, count, 1);
  free(all);
  free(mine);
}

/* Two such waits in a row are longer than the timeout, which must start afresh with each call. */
static void a_rank_late_by_most_of_the_timeout_changes_nothing(struct rank *self) {
  OK(mcclCommSetTimeout(self->comm, 6));
  for (int late = 0; late < 2; late++) {
    rank_meet(self);
    if (self->index == late) sleep_seconds(late ? 2.1 : 4);
    OK(checked_all_reduce(self->comm, 256 * KI, 1));
  }
}

static void idle_time_does_not_count_against_the_timeout(struct rank *self) {
  OK(mcclBarrier(self->comm, NULL));
  OK(mcclCommSetTimeout(self->comm, 3));
  sleep_seconds(3.1);
  rank_meet(self);
  if (self->index == 0) sleep_seconds(0.1);
  OK(checked_all_reduce(self->comm, 10, 1));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM_AND_UDP(an_absent_rank_is_named_with_the_call_at_the_timeout, .ranks = 4,
                     .manual_start = true, .variant = 10),
      /* Here rank 0 waits for a neighbour that is itself only waiting. */
      ON_MIX(an_absent_rank_is_named_with_the_call_at_the_timeout, .ranks = 6, .manual_start = true,
             .variant = 100000, .settings = "MCCL_ALGO=ring"),
      ON_SHM_AND_UDP(a_stopped_rank_is_named_at_the_timeout, .ranks = 4),
      ON_SHM_AND_UDP(a_receive_that_nobody_answers_times_out, .ranks = 2),
      ON_SHM(a_rank_that_never_joins_is_named_at_the_timeout, .ranks = 3, .manual_start = true),
      ON_SHM_AND_UDP(a_rank_stopped_for_three_seconds_changes_nothing, .ranks = 3),
      ON_SHM_AND_UDP(a_rank_late_by_most_of_the_timeout_changes_nothing, .ranks = 3),
      ON_UDP(a_rank_that_leaves_first_sends_what_its_calls_have_left, .ranks = 2),
      ON_MIX(idle_time_does_not_count_against_the_timeout, .ranks = 3),
  };
  return RUN_TESTS(tests, argc, argv);
}
