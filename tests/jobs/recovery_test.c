/* mcclCommAgreeOnFailed and mcclCommShrink.
 * Labels: threads
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

#include "tests/support/bulk.h"
#include "tests/support/calls.h"
#include "tests/support/job.h"

enum { COUNT = 5000 };

static void work_until_failure(struct rank *self) {
  for (uint32_t salt = 0; checked_all_reduce(self->comm, COUNT, salt) == mcclSuccess;) salt++;
}

static void expect_failed(struct rank *self, int count, const int *expected) {
  int failed[JOB_MAX_RANKS], found;
  OK(mcclCommAgreeOnFailed(self->comm, failed, &found));
  CHECK_EQUAL(found, count);
  for (int i = 0; i < count; i++) CHECK_EQUAL(failed[i], expected[i]);
}

static void replace_comm(struct rank *self, int *excluded, int count, int flags) {
  mcclComm_t child;
  OK(mcclCommShrink(self->comm, excluded, count, &child, NULL, flags));
  OK(mcclCommDestroy(self->comm));
  self->comm = child;
}

static void survivors_go_on_in_their_old_order(struct rank *self) {
  int victim = (int)self->job->variant;
  rank_meet(self);
  if (self->index == victim) rank_signal_after(self, SIGKILL, 0.02);
  work_until_failure(self);
  expect_failed(self, 1, &victim);
  replace_comm(self, &victim, 1, MCCL_SHRINK_DEFAULT);
  expect_working(self->comm, self->index - (self->index > victim), self->ranks - 1, COUNT);
}

static void the_last_rank_standing_goes_on_alone(struct rank *self) {
  for (int victim = 0; victim < self->ranks - 1; victim++) {
    rank_meet(self);
    if (self->index == victim) rank_die(self);
    expect_failed(self, 1, (int[]){0});
    replace_comm(self, (int[]){0}, 1, MCCL_SHRINK_ABORT);
    expect_working(self->comm, self->index - victim - 1, self->ranks - victim - 1, COUNT);
  }
}

/* The second to die is the one that would coordinate, and run the new rendezvous server. */
static void a_second_death_is_left_out_only_on_request(struct rank *self) {
  rank_meet(self);
  if (self->index == 0) rank_die(self);
  int first = 0;
  expect_failed(self, 1, &first);
  if (self->index == 1) {
    sleep_seconds(0.05);
    rank_die(self);
  }
  mcclComm_t child;
  FAILS(mcclCommShrink(self->comm, &first, 1, &child, NULL, MCCL_SHRINK_DEFAULT), mcclRemoteError,
        "rank 1 died", "MCCL_SHRINK_ABORT");
  CHECK(!child);
  expect_failed(self, 2, (int[]){0, 1});
  replace_comm(self, &first, 1, MCCL_SHRINK_ABORT);
  expect_working(self->comm, self->index - 2, self->ranks - 2, COUNT);
}

static void a_healthy_communicator_stays_usable_and_shrinks_again(struct rank *self) {
  expect_failed(self, 0, NULL);
  for (int turn = 0; turn < 2 * self->ranks; turn++) {
    int excluded = turn % self->ranks;
    mcclComm_t child = NULL;
    if (self->index != excluded) {
      OK(mcclCommShrink(self->comm, &excluded, 1, &child, NULL, MCCL_SHRINK_DEFAULT));
      expect_working(child, self->index - (self->index > excluded), self->ranks - 1, COUNT);
    }
    OK(checked_all_reduce(self->comm, COUNT, 1));
    OK(mcclCommDestroy(child));
  }
}

static void a_rank_that_left_counts_as_failed(struct rank *self) {
  if (self->index == 2) return;
  expect_failed(self, 1, (int[]){2});
}

/* With a variant it is stopped; otherwise it only does not call. */
static void a_late_rank_is_left_out_and_told_so(struct rank *self) {
  atomic_int *recovered = self->shared;
  OK(mcclCommSetTimeout(self->comm, 3));
  rank_meet(self);
  if (self->index == 0) {
    if (self->job->variant) rank_stop_after(self, 0, JOB_DEADLINE_SECONDS);
    while (*recovered < self->ranks - 1) sleep_seconds(0.01);
    int failed[JOB_MAX_RANKS], count;
    FAILS(mcclCommAgreeOnFailed(self->comm, failed, &count), mcclTimeout, "rank 0 came too late");
    return;
  }
  if (self->job->variant) rank_await_stop(self, 0);
  expect_failed(self, 1, (int[]){0});
  OK(mcclCommSetTimeout(self->comm, 0));
  replace_comm(self, (int[]){0}, 1, MCCL_SHRINK_ABORT);
  expect_working(self->comm, self->index - 1, self->ranks - 1, COUNT);
  if (++*recovered == self->ranks - 1) rank_resume(self, 0);
}

static void different_lists_do_not_split_the_job(struct rank *self) {
  OK(mcclCommSetTimeout(self->comm, 0.5));
  mcclComm_t child;
  int excluded = 1;
  FAILS(mcclCommShrink(self->comm, &excluded, self->index == 0, &child, NULL, MCCL_SHRINK_ABORT),
        mcclTimeout, "another list|too late");
  rank_meet(self);
}

static void half_of_the_ranks_are_no_majority(struct rank *self) {
  int others[] = {self->index < 2 ? 2 : 0, self->index < 2 ? 3 : 1};
  mcclComm_t child;
  FAILS(mcclCommShrink(self->comm, others, 2, &child, NULL, MCCL_SHRINK_MAJORITY), mcclRemoteError,
        "no majority", "2 of 4 ranks");
  CHECK(!child);
  OK(checked_all_reduce(self->comm, COUNT, 1));
  rank_meet(self);
  if (self->index == 3) return;
  replace_comm(self, (int[]){3}, 1, MCCL_SHRINK_MAJORITY);
  expect_working(self->comm, self->index, 3, COUNT);
}

static void a_death_during_the_shrink_can_cost_the_majority(struct rank *self) {
  rank_meet(self);
  if (self->index == 1) sleep_seconds(0.05);
  if (self->index < 2) rank_die(self);
  mcclComm_t child;
  int flags = MCCL_SHRINK_ABORT | MCCL_SHRINK_MAJORITY;
  FAILS(mcclCommShrink(self->comm, (int[]){0}, 1, &child, NULL, flags), mcclRemoteError,
        "no majority", "ranks 2, 3");
}

static void a_rank_gives_its_vote_to_one_majority(struct rank *self) {
  mcclComm_t child = NULL;
  if (self->index != 2)
    OK(mcclCommShrink(self->comm, (int[]){2}, 1, &child, NULL, MCCL_SHRINK_MAJORITY));
  OK(mcclCommDestroy(child));
  if (self->index == 1)
    FAILS(mcclCommShrink(self->comm, (int[]){0}, 1, &child, NULL, MCCL_SHRINK_MAJORITY),
          mcclRemoteError, "no majority", "earlier shrink");
  rank_meet(self);
}

static atomic_bool asleep;

static void *abort_once_asleep(void *comm) {
  await_flag(&asleep);
  OK(mcclCommAbort(comm));
  return NULL;
}

static void an_abort_ends_the_wait_for_agreement(struct rank *self) {
  mcclConfig_t config = config_that_notes_sleep(&asleep);
  OK(rank_join(self, &self->comm, &config));
  rank_meet(self);
  asleep = false;
  if (self->index == 0) {
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, abort_once_asleep, self->comm), 0);
    int failed[JOB_MAX_RANKS], count;
    FAILS(mcclCommAgreeOnFailed(self->comm, failed, &count), mcclInvalidUsage, "left");
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
    self->comm = NULL;
  }
  rank_meet(self);
}

static void bad_arguments_leave_the_communicator_usable(struct rank *self) {
  mcclComm_t comm = self->comm, child;
  const mcclResult_t refused = mcclInvalidArgument;
  const int flags = MCCL_SHRINK_ABORT;
  int value;
  FAILS(mcclCommAgreeOnFailed(NULL, &value, &value), refused, "comm");
  FAILS(mcclCommAgreeOnFailed(comm, NULL, &value), refused, "failedRanks");
  FAILS(mcclCommAgreeOnFailed(comm, &value, NULL), refused, "failedCount");
  FAILS(mcclCommShrink(comm, NULL, 0, NULL, NULL, flags), refused, "newcomm");
  FAILS(mcclCommShrink(comm, NULL, 1, &child, NULL, flags), refused, "excludeRanksList");
  FAILS(mcclCommShrink(comm, NULL, -1, &child, NULL, flags), refused, "excludeRanksCount");
  FAILS(mcclCommShrink(comm, (int[]){2}, 1, &child, NULL, flags), refused, "excludeRanksList");
  FAILS(mcclCommShrink(comm, &self->index, 1, &child, NULL, flags), refused, "its own");
  FAILS(mcclCommShrink(comm, NULL, 0, &child, NULL, 2), refused, "shrinkFlags");
  OK(checked_all_reduce(comm, COUNT, 1));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(survivors_go_on_in_their_old_order, .ranks = 4, .variant = 0),
      ON_MIX(survivors_go_on_in_their_old_order, .ranks = 6, .variant = 3, .network.rails = 1),
      ON_UDP(survivors_go_on_in_their_old_order, .ranks = 4, .variant = 0, .network.rails = 2,
             .settings = "MCCL_PORT_RANGE=47000-47009"),
      ON_SHM(the_last_rank_standing_goes_on_alone, .ranks = 4),
      ON_SHM_AND_UDP(a_second_death_is_left_out_only_on_request, .ranks = 4),
      ON_MIX(a_healthy_communicator_stays_usable_and_shrinks_again, .ranks = 4),
      ON_SHM(a_rank_that_left_counts_as_failed, .ranks = 5),
      ON_SHM(a_late_rank_is_left_out_and_told_so, .ranks = 3, .variant = false),
      ON_SHM(a_late_rank_is_left_out_and_told_so, .ranks = 3, .variant = true),
      ON_SHM(different_lists_do_not_split_the_job, .ranks = 3),
      ON_SHM(half_of_the_ranks_are_no_majority, .ranks = 4),
      ON_SHM(a_death_during_the_shrink_can_cost_the_majority, .ranks = 4),
      ON_SHM(a_rank_gives_its_vote_to_one_majority, .ranks = 3),
      ON_SHM(an_abort_ends_the_wait_for_agreement, .ranks = 2, .manual_start = true),
      ON_SHM(bad_arguments_leave_the_communicator_usable, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
