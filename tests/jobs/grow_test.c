/* mcclCommGetUniqueId and mcclCommGrow. Unless a test says otherwise, the job's first OLD ranks
 * make the parent, and the rest are new.
 * Labels: threads
 */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"
#include "tests/support/usage.h"

enum { COUNT = 5000, OLD = 2 };

#define GROWING(count) .ranks = (count), .manual_start = true

struct shared {
  mcclUniqueId id;
  atomic_int successes;
};

static bool is_old(const struct rank *self) { return self->index < OLD; }

static void make_parent(struct rank *self) {
  mcclUniqueId id = rank_share_id(self);
  if (is_old(self)) OK(mcclCommInitRank(&self->comm, OLD, id, self->index));
}

/* All ranks call. */
static mcclUniqueId share_id(struct rank *self, int maker) {
  struct shared *shared = self->shared;
  rank_meet(self);
  if (self->index == maker) OK(mcclCommGetUniqueId(self->comm, &shared->id));
  rank_meet(self);
  return shared->id;
}

static mcclConfig_t with_timeout(double seconds) {
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.timeoutSeconds = seconds;
  return config;
}

/* For a call that must fail. */
static mcclResult_t try_grow(struct rank *self, int ranks, const mcclUniqueId *id, int new_rank,
                             double seconds) {
  mcclComm_t child = self->comm;
  mcclConfig_t config = with_timeout(seconds);
  mcclResult_t result =
      mcclCommGrow(self->comm, ranks, id, self->comm ? -1 : new_rank, &child, &config);
  CHECK(!child);
  return result;
}

/* All ranks call, and the first `ranks` take part. */
static void grow_to(struct rank *self, int ranks, int maker) {
  mcclUniqueId id = share_id(self, maker);
  mcclComm_t parent = self->comm;
  if (self->index >= ranks) return;
  bool passes_id = !parent || self->index == maker;
  OK(mcclCommGrow(parent, ranks, passes_id ? &id : NULL, parent ? -1 : self->index, &self->comm,
                  NULL));
  expect_working(self->comm, self->index, ranks, COUNT);
  if (parent) OK(checked_all_reduce(parent, COUNT, 1));
  OK(mcclCommDestroy(parent));
}

static void expect_no_harm(struct rank *self) {
  if (self->comm) expect_working(self->comm, self->index, OLD, COUNT);
  grow_to(self, OLD + 1, 0);
}

static void new_ranks_follow_the_old_ones(struct rank *self) {
  make_parent(self);
  grow_to(self, self->ranks, (int)self->job->variant);
}

static void one_rank_grows_step_by_step(struct rank *self) {
  if (self->index == 0) OK(mcclCommInitAll(&self->comm, 1, NULL));
  for (int ranks = 2; ranks <= self->ranks; ranks++) grow_to(self, ranks, ranks - 2);
}

/* Ranks 0 to 3 split in two, and each half takes in one of ranks 4 and 5. */
static void the_halves_of_a_split_grow_at_once(struct rank *self) {
  mcclUniqueId *ids = self->shared, id = rank_share_id(self);
  mcclComm_t half = NULL, larger;
  int color = self->index % 2;
  if (self->index < 4) {
    OK(mcclCommInitRank(&self->comm, 4, id, self->index));
    OK(mcclCommSplit(self->comm, color, self->index, &half, NULL));
  }
  if (self->index < 2) OK(mcclCommGetUniqueId(half, &ids[color]));
  rank_meet(self);
  OK(mcclCommGrow(half, 3, &ids[color], half ? -1 : 2, &larger, NULL));
  expect_working(larger, self->index / 2, 3, COUNT);
  if (half) expect_working(half, self->index / 2, 2, COUNT);
  if (half) expect_working(self->comm, self->index, 4, COUNT);
  OK(mcclCommDestroy(half));
  OK(mcclCommDestroy(larger));
}

static void one_thread_grows_old_and_new_ranks_in_a_group(struct rank *self) {
  (void)self;
  mcclComm_t parents[4] = {0}, children[4];
  mcclUniqueId id;
  int values[4] = {1, 2, 3, 4};
  OK(mcclCommInitAll(parents, OLD, NULL));
  OK(mcclCommGetUniqueId(parents[1], &id));
  OK(mcclGroupStart());
  for (int rank = 0; rank < 4; rank++)
    OK(mcclCommGrow(parents[rank], 4, rank ? &id : NULL, rank < OLD ? -1 : rank, &children[rank],
                    NULL));
  memset(&id, 0, sizeof id);
  OK(mcclGroupEnd());
  OK(mcclGroupStart());
  for (int rank = 0; rank < 4; rank++)
    OK(mcclAllReduce(&values[rank], &values[rank], 1, mcclInt32, mcclSum, children[rank], NULL));
  OK(mcclGroupEnd());
  for (int rank = 0; rank < 4; rank++) {
    CHECK_EQUAL(values[rank], 10);
    OK(mcclCommDestroy(parents[rank]));
    OK(mcclCommDestroy(children[rank]));
  }
}

static void bad_arguments_are_refused_and_leave_the_id_valid(struct rank *self) {
  make_parent(self);
  mcclUniqueId id = share_id(self, 0), other;
  mcclComm_t child;
  if (self->index == 0) FAILS(mcclCommGetUniqueId(self->comm, &other), mcclInvalidUsage, "unused");
  FAILS(mcclCommGetUniqueId(NULL, &other), mcclInvalidArgument, "comm is NULL");
  FAILS(mcclCommGrow(self->comm, 3, &id, -1, NULL, NULL), mcclInvalidArgument, "newcomm");
  FAILS(try_grow(self, MCCL_MAX_RANKS + 1, &id, 2, 0), mcclInvalidArgument, "nRanks is 4097");
  if (is_old(self)) {
    FAILS(mcclCommGetUniqueId(self->comm, NULL), mcclInvalidArgument, "uniqueId");
    FAILS(mcclCommGrow(self->comm, 3, &id, self->index, &child, NULL), mcclInvalidArgument, "-1");
    FAILS(try_grow(self, OLD, &id, 0, 0), mcclInvalidArgument, "nRanks is 2", "from 3");
  } else {
    FAILS(try_grow(self, 3, NULL, 2, 0), mcclInvalidArgument, "both NULL");
    FAILS(try_grow(self, 3, &id, -1, 0), mcclInvalidArgument, "rank is -1");
    FAILS(try_grow(self, 3, &id, 0, 0), mcclInvalidArgument, "rank is 0");
    FAILS(try_grow(self, 3, &id, 3, 0), mcclInvalidArgument, "rank is 3");
    FAILS(try_grow(self, 3, &(mcclUniqueId){0}, 2, 0), mcclInvalidArgument, "did not come from");
  }
  OK(mcclCommGrow(self->comm, 3, &id, is_old(self) ? -1 : 2, &child, NULL));
  expect_working(child, self->index, 3, COUNT);
  OK(mcclCommDestroy(child));
}

/* The new ranks fail long before the old ones call. */
static void a_wrong_size_of_a_new_rank_is_told_to_all(struct rank *self) {
  make_parent(self);
  mcclUniqueId id = share_id(self, 0);
  if (is_old(self)) sleep_seconds(1.3);
  FAILS(try_grow(self, self->index == 3 ? 5 : 4, &id, self->index, 0), mcclInvalidUsage,
        "a size of 5 ranks", "a size of 4 ranks");
  expect_no_harm(self);
}

static void a_wrong_size_of_an_old_rank_is_told_to_all(struct rank *self) {
  make_parent(self);
  mcclUniqueId id = share_id(self, 0);
  int ranks = self->index == 1 ? (int)self->job->variant : 3;
  if (is_old(self)) sleep_seconds(0.1);
  FAILS(try_grow(self, ranks, &id, 2, 0), ANY_ERROR, "differ in their size|nRanks is|been used");
  expect_no_harm(self);
}

/* The size is 5, so that the grow cannot be complete before the second claim. */
static void a_rank_claimed_twice_is_told_to_all(struct rank *self) {
  make_parent(self);
  mcclUniqueId id = share_id(self, 0);
  int claimed = (int)self->job->variant;
  if (!is_old(self))
    FAILS(try_grow(self, 5, &id, claimed, 0), mcclInvalidUsage,
          TEXT("two processes claim rank %d", claimed));
  rank_meet(self);
  if (is_old(self))
    FAILS(try_grow(self, 5, &id, 0, 0), mcclInvalidUsage,
          TEXT("two processes claim rank %d", claimed));
  expect_no_harm(self);
}

static void the_old_ranks_must_pass_exactly_one_id(struct rank *self) {
  make_parent(self);
  mcclUniqueId id;
  if (is_old(self)) {
    FAILS(try_grow(self, 3, NULL, 0, 0), mcclInvalidUsage, "no old rank passed an id");
    OK(mcclCommGetUniqueId(self->comm, &id));
    FAILS(try_grow(self, 3, &id, 0, 0), mcclInvalidUsage, "their id");
    memset(&id, 'x', sizeof id);
    FAILS(try_grow(self, 3, self->index ? &id : NULL, 0, 0), mcclInvalidArgument, "unique id");
  }
  expect_no_harm(self);
}

static void ids_of_the_two_kinds_do_not_mix(struct rank *self) {
  make_parent(self);
  mcclUniqueId id = rank_share_id(self);
  if (self->index == 2)
    FAILS(try_grow(self, 3, &id, 2, 0), mcclInvalidUsage, "make it with mcclCommGetUniqueId");
  id = share_id(self, 0);
  FAILS(is_old(self) ? try_grow(self, 3, &id, 0, 0) : mcclCommInitRank(&self->comm, 3, id, 2),
        mcclInvalidUsage, "call mcclCommGrow");
  expect_no_harm(self);
}

static void an_id_works_once(struct rank *self) {
  make_parent(self);
  mcclUniqueId id = share_id(self, 0);
  mcclComm_t child;
  OK(mcclCommGrow(self->comm, 3, &id, is_old(self) ? -1 : 2, &child, NULL));
  FAILS(try_grow(self, 3, &id, 2, 0), mcclRemoteError, "been used");
  expect_working(child, self->index, 3, COUNT);
  OK(mcclCommDestroy(child));
  expect_no_harm(self);
}

static void an_old_id_is_not_taken_for_another_key_when_its_port_is_used_again(struct rank *self) {
  make_parent(self);
  mcclUniqueId old_id = share_id(self, 0);
  if (is_old(self)) FAILS(try_grow(self, 3, NULL, 0, 0), mcclInvalidUsage, "no old rank");
  mcclUniqueId id = share_id(self, 0);
  if (!is_old(self))
    FAILS(try_grow(self, 3, &old_id, 2, 0), mcclRemoteError, "another job", "been used");
  rank_meet(self);
  if (is_old(self)) FAILS(try_grow(self, 3, &id, 0, 3), mcclTimeout, "with another id");
  expect_no_harm(self);
}

static void an_id_expires(struct rank *self) {
  make_parent(self);
  if (self->index == 0) OK(mcclCommSetTimeout(self->comm, 0.1));
  long threads = usage_threads();
  mcclUniqueId id = share_id(self, 0);
  if (self->index == 0) OK(mcclCommSetTimeout(self->comm, 0));
  sleep_seconds(0.5);
  if (self->index == 0) usage_await_threads(threads);
  rank_meet(self);
  if (is_old(self) == self->job->variant)
    FAILS(try_grow(self, 3, &id, 2, 0), mcclRemoteError, "expired");
  expect_no_harm(self);
}

static void an_id_ends_with_its_communicator(struct rank *self) {
  make_parent(self);
  mcclUniqueId id = share_id(self, 0);
  if (is_old(self)) sleep_seconds(0.1);
  OK(mcclCommDestroy(self->comm));
  self->comm = NULL;
  if (!is_old(self)) FAILS(try_grow(self, 3, &id, 2, 0), mcclRemoteError, "has ended|expired");
  rank_meet(self);
}

static void a_new_rank_needs_the_key(struct rank *self) {
  rank_set_file(self, "MCCL_KEY_FILE", TESTNET_KEY);
  make_parent(self);
  mcclUniqueId id = share_id(self, 0);
  if (!is_old(self)) {
    unsetenv("MCCL_KEY_FILE");
    FAILS(try_grow(self, 3, &id, 2, 0), mcclInvalidUsage, "key");
    rank_set_file(self, "MCCL_KEY_FILE", TESTNET_KEY);
  }
  rank_meet(self);
  if (is_old(self))
    FAILS(try_grow(self, 3, &id, 0, 3), mcclTimeout, "rank 2 did not join", "another key");
  expect_no_harm(self);
}

static void a_late_old_rank_fails_only_that_grow(struct rank *self) {
  make_parent(self);
  mcclUniqueId id = share_id(self, 0);
  if (self->index == 0) FAILS(try_grow(self, 3, &id, 0, 0.3), mcclTimeout, "rank 1 did not take");
  if (self->index == 2) FAILS(try_grow(self, 3, &id, 2, 0), mcclRemoteError, "rank 1|been used");
  rank_meet(self);
  if (self->index == 1) FAILS(try_grow(self, 3, NULL, 0, 0), mcclTimeout, "too late");
  expect_no_harm(self);
}

static void a_new_rank_that_dies_while_it_waits_is_named(struct rank *self) {
  make_parent(self);
  mcclUniqueId id = share_id(self, 0);
  if (self->index == 3) {
    rank_signal_after(self, SIGKILL, 0.5);
    FAIL("it returned %d", try_grow(self, 4, &id, 3, 0));
  }
  rank_await_end(self, 3);
  FAILS(try_grow(self, 4, &id, self->index, 5), ANY_ERROR, "rank 3", "died|did not join");
  expect_no_harm(self);
}

/* Rank 3 never comes, so the others are all at the rendezvous when the variant's host is cut off.
 */
static void a_silent_host_ends_the_wait_at_the_host_timeout(struct rank *self) {
  int silent = (int)self->job->variant;
  make_parent(self);
  mcclUniqueId id = share_id(self, 0);
  if (self->index == 3) {
    sleep_seconds(2);
    testnet_run(self->network, TESTNET_SWITCH, TEXT("ip link set port0-%d nomaster", silent));
  } else {
    FAILS(try_grow(self, 4, &id, 2, 10 * JOB_DEADLINE_SECONDS), ANY_ERROR, "MCCL_HOST_TIMEOUT");
  }
  if (is_old(self) && silent >= OLD) expect_working(self->comm, self->index, OLD, COUNT);
  rank_meet(self);
}

/* The variant is the delay of the kill, in microseconds. */
static void all_agree_whenever_a_new_rank_dies(struct rank *self) {
  struct shared *shared = self->shared;
  make_parent(self);
  mcclUniqueId id = share_id(self, 0);
  mcclComm_t child;
  mcclConfig_t config = with_timeout(2);
  if (self->index == 3) rank_signal_after(self, SIGKILL, 1e-6 * (double)self->job->variant);
  int rank = is_old(self) ? -1 : self->index;
  mcclResult_t result = mcclCommGrow(self->comm, 4, &id, rank, &child, &config);
  if (self->index == 3) sleep_seconds(JOB_DEADLINE_SECONDS);
  shared->successes += result == mcclSuccess;
  CHECK_EQUAL(child != NULL, result == mcclSuccess);
  rank_meet(self);
  CHECK(shared->successes == 0 || shared->successes == 3);
  OK(mcclCommAbort(child));
  expect_no_harm(self);
}

/* Rank 1 is still in an earlier call when rank 2 dies, so it never calls mcclCommGrow. */
static void a_failure_of_the_parent_ends_the_wait(struct rank *self) {
  mcclUniqueId id = rank_share_id(self);
  if (self->index < 3) OK(mcclCommInitRank(&self->comm, 3, id, self->index));
  id = share_id(self, 0);
  if (self->index == 2) {
    sleep_seconds(0.1);
    rank_die(self);
  }
  if (self->index == 1)
    FAILS(mcclBarrier(self->comm, NULL), mcclRemoteError, "rank 2");
  else
    FAILS(try_grow(self, 4, &id, 3, 0), mcclRemoteError, "rank 2|been used");
  if (!self->comm) return;
  FAILS(mcclCommGetUniqueId(self->comm, &id), mcclRemoteError, "rank 2");
  mcclComm_t smaller;
  OK(mcclCommShrink(self->comm, (int[]){2}, 1, &smaller, NULL, MCCL_SHRINK_ABORT));
  expect_working(smaller, self->index, 2, COUNT);
  OK(mcclCommDestroy(smaller));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(new_ranks_follow_the_old_ones, GROWING(5)),
      ON_SHM(new_ranks_follow_the_old_ones, GROWING(3), .variant = 1),
      ON_MIX(new_ranks_follow_the_old_ones, GROWING(5), .variant = 1, .network.rails = 1),
      ON_ALL_TRANSPORTS(one_rank_grows_step_by_step, GROWING(4)),
      ON_ALL_TRANSPORTS(the_halves_of_a_split_grow_at_once, GROWING(6)),
      ON_SHM_AND_UDP(one_thread_grows_old_and_new_ranks_in_a_group, GROWING(1)),
      ON_SHM(bad_arguments_are_refused_and_leave_the_id_valid, GROWING(3)),
      ON_SHM(a_wrong_size_of_a_new_rank_is_told_to_all, GROWING(4)),
      ON_SHM(a_wrong_size_of_an_old_rank_is_told_to_all, GROWING(3), .variant = 4),
      ON_UDP(a_wrong_size_of_an_old_rank_is_told_to_all, GROWING(3), .variant = 2),
      ON_SHM(a_rank_claimed_twice_is_told_to_all, GROWING(4), .variant = 2),
      ON_UDP(a_rank_claimed_twice_is_told_to_all, GROWING(3), .variant = 1),
      ON_SHM(the_old_ranks_must_pass_exactly_one_id, GROWING(3)),
      ON_SHM(ids_of_the_two_kinds_do_not_mix, GROWING(3)),
      ON_SHM(an_id_works_once, GROWING(3)),
      ON_UDP(an_id_works_once, GROWING(3), .network.rails = 1),
      ON_UDP(an_old_id_is_not_taken_for_another_key_when_its_port_is_used_again, GROWING(3),
             .network.rails = 1, .settings = "MCCL_PORT_RANGE=47000-47009"),
      ON_SHM(an_id_expires, GROWING(3), .variant = false),
      ON_SHM(an_id_expires, GROWING(3), .variant = true),
      ON_SHM(an_id_ends_with_its_communicator, GROWING(3)),
      ON_UDP(a_new_rank_needs_the_key, GROWING(3)),
      ON_SHM(a_late_old_rank_fails_only_that_grow, GROWING(3)),
      ON_SHM(a_new_rank_that_dies_while_it_waits_is_named, GROWING(4)),
      ON_SHM_AND_UDP(all_agree_whenever_a_new_rank_dies, GROWING(4), .variant = 4000),
      ON_SHM_AND_UDP(all_agree_whenever_a_new_rank_dies, GROWING(4), .variant = 10000),
      ON_SHM_AND_UDP(all_agree_whenever_a_new_rank_dies, GROWING(4), .variant = 20000),
      ON_UDP(a_silent_host_ends_the_wait_at_the_host_timeout, GROWING(4), .variant = 2,
             .network.rails = 1, .settings = "MCCL_HOST_TIMEOUT=2"),
      ON_UDP(a_silent_host_ends_the_wait_at_the_host_timeout, GROWING(4), .variant = 0,
             .network.rails = 1, .settings = "MCCL_HOST_TIMEOUT=2"),
      ON_SHM_AND_UDP(a_failure_of_the_parent_ends_the_wait, GROWING(4)),
  };
  return RUN_TESTS(tests, argc, argv);
}
