/* The ways to make a communicator, and their independence.
 * Labels: threads
 */
#include <pthread.h>
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/trial.h"

static void check_place(mcclComm_t comm, int expected_rank, int expected_ranks) {
  int rank, ranks;
  OK(mcclCommUserRank(comm, &rank));
  OK(mcclCommCount(comm, &ranks));
  CHECK_EQUAL(rank, expected_rank);
  CHECK_EQUAL(ranks, expected_ranks);
}

/* `members` are the old ranks, in their new order. Their bits show that they kept their hosts. */
static void check_members(const struct rank *self, mcclComm_t comm, const int *members, int count) {
  struct rank part = {.comm = comm, .ranks = count};
  for (int rank = 0; rank < count; rank++) {
    part.hosts[rank] = self->hosts[members[rank]];
    if (members[rank] == self->index) part.index = rank;
  }
  check_place(comm, part.index, count);
  int gathered[JOB_MAX_RANKS];
  OK(mcclAllGather(&self->index, gathered, 1, mcclInt, comm, NULL));
  for (int rank = 0; rank < count; rank++) CHECK_EQUAL(gathered[rank], members[rank]);
  trial_run(&part, &(struct test_call){.type = mcclFloat32, .count = 5000});
}

static void a_split_orders_by_key_and_then_by_old_rank(struct rank *self) {
  static const int colours[] = {9, MCCL_SPLIT_NOCOLOR, 9, 9, INT_MAX, 9};
  static const int keys[] = {5, 0, -3, 5, 0, INT_MIN};
  mcclComm_t part = self->comm;
  OK(mcclCommSplit(self->comm, colours[self->index], keys[self->index], &part, NULL));
  if (self->index == 1)
    CHECK(part == NULL);
  else if (self->index == 4)
    check_members(self, part, (int[]){4}, 1);
  else
    check_members(self, part, (int[]){5, 2, 0, 3}, 4);
  OK(checked_all_reduce(self->comm, 100, 0));
  if (part) OK(mcclCommDestroy(part));
}

static void a_part_outlives_its_parent_and_splits_again(struct rank *self) {
  for (int ranks = self->ranks / 2, rank = self->index; ranks >= 1; ranks /= 2) {
    mcclComm_t part;
    OK(mcclCommSplit(self->comm, rank % 2, 0, &part, NULL));
    OK(mcclCommDestroy(self->comm));
    self->comm = part;
    rank /= 2;
    check_place(part, rank, ranks);
    OK(checked_all_reduce(part, 10 * KI, 1));
  }
}

static void a_failure_stays_in_its_own_communicator(struct rank *self) {
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.commName = "tensor-parallel";
  mcclComm_t part;
  OK(mcclCommSplit(self->comm, self->index % 2, 0, &part, &config));
  rank_meet(self);
  if (self->index % 2)
    FAILS(checked_all_reduce(part, (size_t)self->index, 0), mcclInvalidUsage, "tensor-parallel");
  rank_meet(self);
  if (self->index % 2 == 0) OK(checked_all_reduce(part, 10, 0));
  OK(mcclCommDestroy(part));
  OK(checked_all_reduce(self->comm, 10, 0));
}

static void *work_on(void *comm) {
  for (uint32_t call = 0; call < 40; call++)
    OK(checked_all_reduce(comm, 1 + 20 * call * call, call));
  OK(mcclCommDestroy(comm));
  return NULL;
}

static void work_in_threads(mcclComm_t *comms, int count) {
  pthread_t threads[JOB_MAX_RANKS];
  for (int i = 0; i < count; i++) CHECK(pthread_create(&threads[i], NULL, work_on, comms[i]) == 0);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void threads_use_their_own_communicators_at_once(struct rank *self) {
  mcclComm_t comms[3];
  for (size_t i = 0; i < LENGTH(comms); i++) OK(mcclCommSplit(self->comm, 0, 0, &comms[i], NULL));
  work_in_threads(comms, LENGTH(comms));
}

static void threads_of_one_process_are_ranks(struct rank *self) {
  (void)self;
  mcclComm_t comms[4];
  OK(mcclCommInitAll(comms, 4, NULL));
  for (int rank = 0; rank < 4; rank++) check_place(comms[rank], rank, 4);
  work_in_threads(comms, 4);
}

/* The way in which single-threaded NCCL programs drive several devices. */
static void one_thread_drives_all_ranks_through_groups(struct rank *self) {
  enum { RANKS = 4, COUNT = 200000 };
  mcclComm_t comms[RANKS], parts[RANKS];
  mcclUniqueId id = rank_share_id(self);
  OK(mcclGroupStart());
  for (int rank = 0; rank < RANKS; rank++) OK(mcclCommInitRank(&comms[rank], RANKS, id, rank));
  OK(mcclGroupEnd());
  OK(mcclGroupStart());
  for (int rank = 0; rank < RANKS; rank++)
    OK(mcclCommSplit(comms[rank], rank / 2, 0, &parts[rank], NULL));
  OK(mcclGroupEnd());

  uint32_t *values[RANKS];
  OK(mcclGroupStart());
  for (int rank = 0; rank < RANKS; rank++) {
    values[rank] = pattern_create(COUNT, (uint32_t)rank);
    OK(mcclAllReduce(values[rank], values[rank], COUNT, mcclUint32, mcclSum, comms[rank], NULL));
    OK(mcclBarrier(parts[rank], NULL));
  }
  OK(mcclGroupEnd());
  for (int rank = 0; rank < RANKS; rank++) {
    pattern_check_sum(values[rank], COUNT, 0, RANKS);
    check_place(parts[rank], rank % 2, 2);
    OK(mcclCommDestroy(comms[rank]));
    OK(mcclCommDestroy(parts[rank]));
    free(values[rank]);
  }
}

static void finalize_finishes_queued_calls_and_refuses_new_ones(struct rank *self) {
  mcclStream_t stream;
  int value = 1;
  OK(mcclStreamCreate(&stream));
  OK(mcclAllReduce(&value, &value, 1, mcclInt, mcclSum, self->comm, stream));
  OK(mcclCommFinalize(self->comm));
  CHECK_EQUAL(value, self->ranks);
  FAILS(mcclBarrier(self->comm, NULL), mcclInvalidUsage, "inalize");
  FAILS(mcclSend(&value, 1, mcclInt, 0, self->comm, NULL), mcclInvalidUsage, "inalize");
  OK(mcclStreamDestroy(stream));
}

static void the_variables_serve_again_even_with_a_slow_rank(struct rank *self) {
  for (int round = 0; round < 2 * self->ranks; round++) {
    mcclComm_t comm;
    OK(mcclCommInitFromEnv(&comm, NULL));
    CHECK(mcclGetLastError(comm)[0] == '\0');
    check_place(comm, self->index, self->ranks);
    OK(checked_all_reduce(comm, 20 * KI, (uint32_t)round));
    if (round % self->ranks == self->index) sleep_seconds(0.05);
    OK(mcclCommDestroy(comm));
  }
}

static void *revoke_it(void *comm) {
  OK(mcclCommRevoke(comm, MCCL_REVOKE_DEFAULT));
  return NULL;
}

/* The revoking thread may still be in its call when the one that it woke frees the communicator. */
static void a_thread_woken_by_a_revoke_can_destroy_at_once(struct rank *self) {
  (void)self;
  for (int round = 0; round < 20; round++) {
    mcclComm_t comm;
    pthread_t thread;
    OK(mcclCommInitAll(&comm, 1, NULL));
    CHECK(pthread_create(&thread, NULL, revoke_it, comm) == 0);
    FAILS(mcclRecv(&round, 1, mcclInt, 0, comm, NULL), mcclRemoteError, "revoked");
    OK(mcclCommDestroy(comm));
    pthread_join(thread, NULL);
  }
}

static void *abort_once_finalized(void *comm) {
  while (mcclBarrier(comm, NULL) == mcclSuccess) sleep_seconds(0.001);
  OK(mcclCommAbort(comm));
  return NULL;
}

static void an_abort_ends_a_destroy_that_waits(struct rank *self) {
  mcclStream_t stream;
  pthread_t thread;
  int never;
  OK(mcclStreamCreate(&stream));
  OK(mcclRecv(&never, 1, mcclInt, 0, self->comm, stream));
  CHECK(pthread_create(&thread, NULL, abort_once_finalized, self->comm) == 0);
  OK(mcclCommDestroy(self->comm));
  self->comm = NULL;
  pthread_join(thread, NULL);
  FAILS(mcclStreamDestroy(stream), mcclRemoteError, "aborted");
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(a_split_orders_by_key_and_then_by_old_rank, .ranks = 6),
      ON_ALL_TRANSPORTS(a_part_outlives_its_parent_and_splits_again, .ranks = 8),
      ON_SHM_AND_UDP(a_failure_stays_in_its_own_communicator, .ranks = 4),
      ON_ALL_TRANSPORTS(threads_use_their_own_communicators_at_once, .ranks = 3),
      ON_SHM_AND_UDP(threads_of_one_process_are_ranks, .ranks = 1, .manual_start = true),
      ON_SHM_AND_UDP(one_thread_drives_all_ranks_through_groups, .ranks = 1, .manual_start = true),
      ON_SHM_AND_UDP(finalize_finishes_queued_calls_and_refuses_new_ones, .ranks = 2),
      ON_SHM_AND_UDP(the_variables_serve_again_even_with_a_slow_rank, .ranks = 3, FROM_VARIABLES),
      ON_SHM(a_thread_woken_by_a_revoke_can_destroy_at_once, .ranks = 1, .manual_start = true),
      ON_SHM(an_abort_ends_a_destroy_that_waits, .ranks = 1),
  };
  return RUN_TESTS(tests, argc, argv);
}
