/* Ranks that die, leave or give up: the others learn promptly who it was.
 * Labels: threads
 */
#include <mccl_status.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/bulk.h"
#include "tests/support/calls.h"
#include "tests/support/job.h"

#define PROMPT_SECONDS 2
/* Long enough for the other ranks to be asleep in their calls, as a rule. */
#define SETTLE_SECONDS 0.1

static void check_blames(struct rank *self, mcclResult_t result, int culprit, const char *cause) {
  FAILS(result, mcclRemoteError, TEXT("rank %d ", culprit), cause);
  CHECK_BELOW(rank_seconds_since_mark(self), PROMPT_SECONDS);
}

static void survivors_name_a_rank_killed_in_the_middle_of_a_call(struct rank *self) {
  int victim = (int)self->job->variant;
  OK(mcclBarrier(self->comm, NULL));
  rank_meet(self);
  if (self->index == victim) rank_signal_after(self, SIGKILL, 0.05);
  mcclResult_t result;
  uint32_t call = 0;
  while ((result = checked_all_reduce(self->comm, 256 * KI, call)) == mcclSuccess) call++;
  check_blames(self, result, victim, "died");
  CHECK_SAYS(mcclGetLastError(self->comm), "all_reduce");
}

static void survivors_name_a_rank_killed_before_a_parts_first_call(struct rank *self) {
  mcclComm_t part;
  OK(mcclCommSplit(self->comm, 0, -self->index, &part, NULL));
  rank_meet(self);
  if (self->index == 0) rank_die(self);
  check_blames(self, checked_all_reduce(part, 10, 0), self->ranks - 1, "died");
  OK(mcclCommDestroy(part));
}

static void a_death_reaches_ranks_that_are_idle_or_wait_for_someone_else(struct rank *self) {
  int value;
  rank_meet(self);
  if (self->index == 3) rank_die(self);
  if (self->index == 0) {
    mcclResult_t failure = mcclSuccess;
    for (; failure == mcclSuccess; sleep_seconds(0.001))
      OK(mcclCommGetAsyncError(self->comm, &failure));
    CHECK_SAYS(mcclGetLastError(self->comm), "rank 3 ", "died");
    mcclStatus_t status = MCCL_STATUS_INITIALIZER;
    OK(mcclCommGetStatus(self->comm, &status));
    CHECK_EQUAL(status.deadRank, 3);
    CHECK_BELOW(rank_seconds_since_mark(self), PROMPT_SECONDS);
    return;
  }
  int peer = self->index == 1 ? MCCL_ANY_SOURCE : 0;
  check_blames(self, mcclRecvTagged(&value, 1, mcclInt, peer, 0, NULL, self->comm, NULL), 3,
               "died");
}

static void all_deaths_are_listed_and_no_orderly_exit(struct rank *self) {
  int dead[JOB_MAX_RANKS], count;
  OK(mcclCommGetDeadRanks(self->comm, dead, &count));
  CHECK_EQUAL(count, 0);
  FAILS(mcclCommGetDeadRanks(self->comm, NULL, &count), mcclInvalidArgument, "deadRanks");
  FAILS(mcclCommGetDeadRanks(self->comm, dead, NULL), mcclInvalidArgument, "deadCount");
  rank_meet(self);
  if (self->index == 2) return;
  rank_await_end(self, 2);
  if (self->index != 0) rank_die(self);
  for (; count < 2; sleep_seconds(0.001)) OK(mcclCommGetDeadRanks(self->comm, dead, &count));
  CHECK(count == 2 && dead[0] == 1 && dead[1] == 3);
}

static void a_death_fails_queued_calls(struct rank *self) {
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  for (int call = 0; call < 10 && self->index != 1; call++) OK(mcclBarrier(self->comm, stream));
  rank_meet(self);
  if (self->index == 1) rank_die(self);
  check_blames(self, mcclStreamDestroy(stream), 1, "died");
}

static void destroy_does_not_wait_for_a_rank_that_is_gone(struct rank *self) {
  int value = 0;
  OK(mcclBarrier(self->comm, NULL));
  rank_meet(self);
  if (self->index == 1) rank_die(self);
  mcclSend(&value, 1, mcclInt, 1, self->comm, NULL); /* never acknowledged, if it leaves at all */
  OK(mcclCommDestroy(self->comm));
  self->comm = NULL;
  CHECK_BELOW(rank_seconds_since_mark(self), PROMPT_SECONDS);
}

static void destroy_does_not_wait_for_a_rank_that_is_stopped(struct rank *self) {
  int value = 0;
  OK(mcclBarrier(self->comm, NULL));
  if (self->index == 1) {
    rank_stop_after(self, 0, JOB_DEADLINE_SECONDS);
    rank_await_end(self, 0);
    return;
  }
  rank_await_stop(self, 1);
  OK(mcclSend(&value, 1, mcclInt, 1, self->comm, NULL));
  double start = rank_clock(self);
  OK(mcclCommDestroy(self->comm));
  self->comm = NULL;
  CHECK_BELOW(rank_clock(self) - start, PROMPT_SECONDS);
  rank_resume(self, 1);
}

enum departure { BY_DESTROY, BY_EXIT, BY_ABORT };

static void those_in_a_call_wake_when_a_rank_leaves(struct rank *self) {
  OK(mcclBarrier(self->comm, NULL));
  rank_meet(self);
  if (self->index != 2) {
    check_blames(self, checked_all_reduce(self->comm, 10, 0), 2, "left|abort");
    return;
  }
  sleep_seconds(SETTLE_SECONDS);
  rank_mark_time(self);
  if (self->job->variant == BY_DESTROY) OK(mcclCommDestroy(self->comm));
  if (self->job->variant == BY_ABORT) OK(mcclCommAbort(self->comm));
  if (self->job->variant == BY_EXIT) exit(EXIT_SUCCESS);
  self->comm = NULL;
  CHECK_BELOW(rank_seconds_since_mark(self), PROMPT_SECONDS);
}

static void a_receive_from_a_rank_that_has_left_fails(struct rank *self) {
  int value;
  if (self->index != 0) return;
  rank_await_end(self, 2);
  rank_mark_time(self);
  check_blames(self, mcclRecv(&value, 1, mcclInt, 2, self->comm, NULL), 2, "left");
}

static void a_rank_may_leave_while_others_are_still_starting(struct rank *self) {
  for (int round = 0; round < 2 * self->ranks; round++) {
    mcclComm_t comm;
    OK(rank_join(self, &comm, NULL));
    OK(mcclCommDestroy(comm));
  }
}

static mcclResult_t receive_from_any(struct rank *self, int *value) {
  return mcclRecvTagged(value, 1, mcclInt, MCCL_ANY_SOURCE, 0, NULL, self->comm, NULL);
}

/* The last sender is no neighbour of rank 0, and stays long after the others have gone. */
static void a_receive_from_any_rank_fails_once_all_have_left(struct rank *self) {
  const int last_sender = self->ranks / 2;
  int value = self->index;
  if (self->index == last_sender) {
    sleep_seconds(1);
    OK(mcclSend(&value, 1, mcclInt, 0, self->comm, NULL));
    rank_mark_time(self);
  }
  if (self->index != 0) return;
  OK(receive_from_any(self, &value));
  CHECK_EQUAL(value, last_sender);
  OK(mcclCommSetTimeout(self->comm, 2 * PROMPT_SECONDS));
  FAILS(receive_from_any(self, &value), mcclRemoteError, "every other rank has left",
        "recv from any rank");
  CHECK_BELOW(rank_seconds_since_mark(self), PROMPT_SECONDS);
}

static void a_lone_rank_keeps_waiting_for_its_own_send(struct rank *self) {
  int sent = 7, received = 0;
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  OK(mcclRecvTagged(&received, 1, mcclInt, MCCL_ANY_SOURCE, 0, NULL, self->comm, stream));
  CHECK_EQUAL(mcclStreamWait(stream, 1), mcclInProgress);
  OK(mcclSend(&sent, 1, mcclInt, 0, self->comm, NULL));
  OK(mcclStreamDestroy(stream));
  CHECK_EQUAL(received, sent);
}

static void what_a_rank_sent_before_it_left_is_delivered(struct rank *self) {
  uint32_t values[100];
  if (self->index == 1) {
    pattern_fill(values, 100, 9);
    OK(mcclSend(values, 100, mcclUint32, 0, self->comm, NULL));
    if (self->job->variant == BY_EXIT) exit(EXIT_SUCCESS);
    return;
  }
  rank_await_end(self, 1);
  OK(mcclRecv(values, 100, mcclUint32, 1, self->comm, NULL));
  pattern_check(values, 100, 9);
}

static void *wait_in_vain(void *comm) {
  FAILS(mcclBarrier(comm, NULL), ANY_ERROR, "barrier", "abort|revoke");
  return NULL;
}

static void another_thread_can_end_a_call(struct rank *self) {
  static atomic_bool asleep;
  mcclConfig_t config = config_that_notes_sleep(&asleep);
  OK(rank_join(self, &self->comm, &config));
  rank_meet(self);
  if (self->index == 0) {
    pthread_t thread;
    asleep = false;
    CHECK(pthread_create(&thread, NULL, wait_in_vain, self->comm) == 0);
    await_flag(&asleep);
    rank_mark_time(self);
    bool aborts = self->job->variant == BY_ABORT;
    OK(aborts ? mcclCommAbort(self->comm) : mcclCommRevoke(self->comm, MCCL_REVOKE_DEFAULT));
    pthread_join(thread, NULL);
    if (aborts) self->comm = NULL;
    CHECK_BELOW(rank_seconds_since_mark(self), PROMPT_SECONDS);
  } else if (self->index == 1) {
    check_blames(self, mcclBarrier(self->comm, NULL), 0, "abort|revoke");
  }
  rank_meet(self);
}

/* A rank's buffers are its own again as soon as its call has failed, whoever was reading them. */
static void gather_until_revoked(struct rank *self, uint32_t *mine, uint32_t *all, size_t count) {
  for (uint32_t salt = 0;; salt += JOB_MAX_RANKS) {
    pattern_fill(mine, count, salt + (uint32_t)self->index);
    mcclResult_t result = mcclAllGather(mine, all, count, mcclUint32, self->comm, NULL);
    memset(mine, 0, count * sizeof *mine);
    if (result != mcclSuccess) return;
    for (int rank = 0; rank < self->ranks; rank++)
      pattern_check(all + (size_t)rank * count, count, salt + (uint32_t)rank);
  }
}

static void a_call_that_races_with_a_revoke_is_right_or_fails(struct rank *self) {
  const size_t count = 64 * KI;
  uint32_t *mine = allocate(count, sizeof *mine);
  uint32_t *all = allocate(count * (size_t)self->ranks, sizeof *all);
  bool revokes = self->index == 0;
  for (int round = 0; round < 8; round++) {
    pthread_t thread;
    OK(rank_join(self, &self->comm, NULL));
    rank_meet(self);
    if (revokes) CHECK(pthread_create(&thread, NULL, revoke_soon, self->comm) == 0);
    gather_until_revoked(self, mine, all, count);
    CHECK_SAYS(mcclGetLastError(self->comm), "rank 0 revoked");
    if (revokes) pthread_join(thread, NULL);
    OK(mcclCommDestroy(self->comm));
    self->comm = NULL;
  }
  free(mine);
  free(all);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(survivors_name_a_rank_killed_in_the_middle_of_a_call, .ranks = 4,
                        .variant = 0),
      ON_ALL_TRANSPORTS(survivors_name_a_rank_killed_in_the_middle_of_a_call, .ranks = 4,
                        .variant = 2),
      ON_SHM_AND_UDP(survivors_name_a_rank_killed_before_a_parts_first_call, .ranks = 4),
      ON_SHM_AND_UDP(a_death_reaches_ranks_that_are_idle_or_wait_for_someone_else, .ranks = 7),
      ON_SHM_AND_UDP(all_deaths_are_listed_and_no_orderly_exit, .ranks = 4),
      ON_SHM_AND_UDP(a_death_fails_queued_calls, .ranks = 3),
      ON_SHM_AND_UDP(destroy_does_not_wait_for_a_rank_that_is_gone, .ranks = 2),
      ON_SHM_AND_UDP(destroy_does_not_wait_for_a_rank_that_is_stopped, .ranks = 2),
      ON_SHM_AND_UDP(those_in_a_call_wake_when_a_rank_leaves, .ranks = 4, .variant = BY_DESTROY),
      ON_SHM_AND_UDP(those_in_a_call_wake_when_a_rank_leaves, .ranks = 4, .variant = BY_EXIT),
      ON_SHM_AND_UDP(those_in_a_call_wake_when_a_rank_leaves, .ranks = 4, .variant = BY_ABORT),
      ON_SHM_AND_UDP(a_receive_from_a_rank_that_has_left_fails, .ranks = 4),
      ON_SHM_AND_UDP(a_rank_may_leave_while_others_are_still_starting, .ranks = 4,
                     .manual_start = true),
      ON_SHM(a_receive_from_any_rank_fails_once_all_have_left, .ranks = 2),
      ON_ALL_TRANSPORTS(a_receive_from_any_rank_fails_once_all_have_left, .ranks = 8),
      ON_SHM(a_lone_rank_keeps_waiting_for_its_own_send, .ranks = 1),
      ON_SHM_AND_UDP(what_a_rank_sent_before_it_left_is_delivered, .ranks = 2,
                     .variant = BY_DESTROY),
      ON_SHM_AND_UDP(what_a_rank_sent_before_it_left_is_delivered, .ranks = 2, .variant = BY_EXIT),
      ON_SHM_AND_UDP(another_thread_can_end_a_call, .ranks = 3, .manual_start = true,
                     .variant = BY_ABORT),
      ON_SHM_AND_UDP(another_thread_can_end_a_call, .ranks = 3, .manual_start = true),
      ON_SHM_AND_UDP(a_call_that_races_with_a_revoke_is_right_or_fails, .ranks = 2,
                     .manual_start = true),
  };
  return RUN_TESTS(tests, argc, argv);
}
