/* mcclGroupStart and mcclGroupEnd.
 * Labels: threads
 */
#include <mccl_tile.h>
#include <pthread.h>
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

static void only_the_outermost_end_runs_the_calls(struct rank *self) {
  int one = 1, sum = 0;
  OK(mcclGroupStart());
  OK(mcclGroupStart());
  OK(mcclAllReduce(&one, &sum, 1, mcclInt, mcclSum, self->comm, NULL));
  OK(mcclGroupEnd());
  rank_meet(self);
  CHECK_EQUAL(sum, 0);
  OK(mcclGroupEnd());
  CHECK_EQUAL(sum, self->ranks);

  OK(mcclGroupStart());
  OK(mcclGroupEnd());
  FAILS(mcclGroupEnd(), mcclInvalidUsage, "mcclGroupStart");
}

/* Odd and even ranks record the calls in opposite orders, which outside a group would deadlock. */
static void a_group_mixes_communicators_sends_and_collectives(struct rank *self) {
  const size_t count = 300 * KI;
  int next = (self->index + 1) % self->ranks;
  int previous = (self->index + self->ranks - 1) % self->ranks;
  mcclComm_t comms[2] = {self->comm};
  mcclStream_t stream = NULL;
  OK(rank_join(self, &comms[1], NULL));
  if (self->job->variant) OK(mcclStreamCreate(&stream));
  uint32_t *mine = pattern_create(count, (uint32_t)self->index);
  uint32_t *results = allocate(3 * count, sizeof *results);

  OK(mcclGroupStart());
  OK(mcclRecv(results + 2 * count, count, mcclUint32, previous, comms[0], stream));
  for (int i = 0; i < 2; i++) {
    int c = (i + self->index) % 2;
    OK(mcclAllReduce(mine, results + (size_t)c * count, count, mcclUint32, mcclSum, comms[c],
                     stream));
  }
  OK(mcclSend(mine, count, mcclUint32, next, comms[0], stream));
  OK(mcclGroupEnd());

  if (stream) OK(mcclStreamDestroy(stream));
  pattern_check_sum(results, count, 0, self->ranks);
  pattern_check_sum(results + count, count, 0, self->ranks);
  pattern_check(results + 2 * count, count, (uint32_t)previous);
  OK(mcclCommDestroy(comms[1]));
  free(mine);
  free(results);
}

static void arrays_of_counts_may_be_reused_before_the_group_ends(struct rank *self) {
  size_t counts[2] = {1, 2}, starts[2] = {2, 0};
  int mine[2] = {self->index + 1, self->index + 1}, all[3] = {0};
  OK(mcclGroupStart());
  OK(mcclAllGatherv(mine, counts[self->index], all, counts, starts, mcclInt, self->comm, NULL));
  counts[0] = counts[1] = starts[0] = starts[1] = SIZE_MAX;
  OK(mcclGroupEnd());
  CHECK(all[0] == 2 && all[1] == 2 && all[2] == 1);
}

static void a_refused_call_cancels_its_group(struct rank *self) {
  int one = 1, sum = 0;
  if (self->index == 0) {
    OK(mcclGroupStart());
    OK(mcclAllReduce(&one, &sum, 1, mcclInt, mcclSum, self->comm, NULL));
    FAILS(mcclBcast(&one, 1, mcclInt, 77, self->comm, NULL), mcclInvalidArgument, "77");
    FAILS(mcclGroupEnd(), mcclInvalidArgument, "77");
    CHECK_EQUAL(sum, 0);
  }
  OK(checked_all_reduce(self->comm, 10, 0));
}

static void calls_that_bypass_a_group_neither_wait_for_it_nor_cancel_it(struct rank *self) {
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.collectivesBypassGroups = true;
  mcclComm_t comm, child;
  OK(rank_join(self, &comm, &config));
  int one = 1, recorded = 0, bypassing = 0;
  OK(mcclGroupStart());
  OK(mcclAllReduce(&one, &recorded, 1, mcclInt, mcclSum, self->comm, NULL));
  OK(mcclAllReduce(&one, &bypassing, 1, mcclInt, mcclSum, comm, NULL));
  CHECK_EQUAL(bypassing, self->ranks);
  OK(mcclCommSplit(comm, 0, 0, &child, NULL));
  CHECK(child != NULL);
  mcclComm_t refused;
  FAILS(mcclBcast(&one, 1, mcclInt, 77, comm, NULL), mcclInvalidArgument, "77");
  FAILS(mcclTileAllGather(NULL, NULL, NULL, NULL, 0, comm, NULL), mcclInvalidArgument, "NULL");
  FAILS(mcclCommSplit(comm, -5, 0, &refused, NULL), mcclInvalidArgument, "-5");
  FAILS(mcclCommCreateGroup(comm, &one, 0, 0, &refused, NULL), mcclInvalidArgument, "count is 0");
  FAILS(mcclCommCreateGroup(comm, (int[]){77}, 1, 0, &refused, NULL), mcclInvalidArgument, "77");
  FAILS(mcclCommShrink(comm, NULL, 0, NULL, NULL, 0), mcclInvalidArgument, "newcomm");
  FAILS(mcclCommShrink(comm, NULL, 0, &refused, NULL, 64), mcclInvalidArgument, "shrinkFlags");
  FAILS(mcclCommGrow(comm, 3, NULL, -1, NULL, NULL), mcclInvalidArgument, "newcomm");
  FAILS(mcclCommGrow(comm, 0, NULL, -1, &refused, NULL), mcclInvalidArgument, "nRanks");
  CHECK_EQUAL(recorded, 0);
  OK(mcclGroupEnd());
  CHECK_EQUAL(recorded, self->ranks);
  OK(mcclCommDestroy(child));
  OK(mcclCommDestroy(comm));
}

static void a_group_holds_its_stated_number_of_calls_and_no_more(struct rank *self) {
  uint32_t *values = pattern_create(MCCL_MAX_GROUP_CALLS, (uint32_t)self->index);
  for (int excess = 1; excess >= 0; excess--) {
    OK(mcclGroupStart());
    for (int i = 0; i < MCCL_MAX_GROUP_CALLS; i++)
      OK(mcclAllReduce(values + i, values + i, 1, mcclUint32, mcclSum, self->comm, NULL));
    if (excess) {
      FAILS(mcclBarrier(self->comm, NULL), mcclInvalidUsage, "16384|16,384");
      FAILS(mcclGroupEnd(), mcclInvalidUsage, "16384|16,384");
    } else {
      OK(mcclGroupEnd());
    }
  }
  pattern_check_sum(values, MCCL_MAX_GROUP_CALLS, 0, self->ranks);
  free(values);
}

static void thousands_of_sends_in_one_group_match_in_order(struct rank *self) {
  enum { MESSAGES = 4000 };
  uint32_t *out = pattern_create(MESSAGES, (uint32_t)self->index),
           *in = allocate(MESSAGES, sizeof *in);
  int peer = 1 - self->index;
  OK(mcclGroupStart());
  for (int i = 0; i < MESSAGES; i++) OK(mcclSend(out + i, 1, mcclUint32, peer, self->comm, NULL));
  for (int i = 0; i < MESSAGES; i++) OK(mcclRecv(in + i, 1, mcclUint32, peer, self->comm, NULL));
  OK(mcclGroupEnd());
  pattern_check(in, MESSAGES, (uint32_t)peer);
  free(out);
  free(in);
}

static void waiting_inside_an_open_group_is_refused(struct rank *self) {
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  OK(mcclGroupStart());
  OK(mcclBarrier(self->comm, stream));
  FAILS(mcclStreamSynchronize(stream), mcclInvalidUsage, "mcclGroupEnd");
  FAILS(mcclStreamDestroy(stream), mcclInvalidUsage, "mcclGroupEnd");
  FAILS(mcclCommDestroy(self->comm), mcclInvalidUsage, "mcclGroupEnd");
  OK(mcclGroupEnd());
  OK(mcclStreamDestroy(stream));
}

static void a_group_left_open_is_named_by_those_who_wait_for_it(struct rank *self) {
  if (self->index == 1) {
    OK(mcclGroupStart());
    OK(mcclBarrier(self->comm, NULL));
    rank_meet(self);
    mcclGroupEnd(); /* may still pass: the other rank did come to the barrier */
    return;
  }
  OK(mcclCommSetTimeout(self->comm, 0.3));
  FAILS(mcclBarrier(self->comm, NULL), mcclTimeout, "barrier", "rank 1");
  rank_meet(self);
}

static void *reduce_in_thread(void *comm) {
  OK(checked_all_reduce(comm, 100, 0));
  return NULL;
}

static void a_group_belongs_to_the_thread_that_opened_it(struct rank *self) {
  pthread_t thread;
  OK(mcclGroupStart());
  CHECK(pthread_create(&thread, NULL, reduce_in_thread, self->comm) == 0);
  pthread_join(thread, NULL);
  OK(mcclGroupEnd());
}

static void a_recorded_split_keeps_its_parent(struct rank *self) {
  mcclComm_t part;
  OK(mcclGroupStart());
  OK(mcclCommSplit(self->comm, 0, 0, &part, NULL));
  FAILS(mcclCommDestroy(self->comm), mcclInvalidUsage, "mcclGroupEnd");
  OK(mcclCommAbort(self->comm));
  self->comm = NULL;
  FAILS(mcclGroupEnd(), mcclRemoteError, "aborted");
  CHECK(part == NULL);
}

static void one_thread_shrinks_all_its_ranks_in_a_group(struct rank *self) {
  (void)self;
  mcclComm_t comms[3], smaller[2];
  int excluded = 2, ranks = 0;
  OK(mcclCommInitAll(comms, 3, NULL));
  OK(mcclGroupStart());
  for (int rank = 0; rank < 2; rank++)
    OK(mcclCommShrink(comms[rank], &excluded, 1, &smaller[rank], NULL, MCCL_SHRINK_DEFAULT));
  OK(mcclGroupEnd());
  OK(mcclCommCount(smaller[1], &ranks));
  CHECK_EQUAL(ranks, 2);
  OK(mcclGroupStart());
  for (int rank = 0; rank < 2; rank++) OK(mcclBarrier(smaller[rank], NULL));
  OK(mcclGroupEnd());
  for (int rank = 0; rank < 2; rank++) OK(mcclCommDestroy(smaller[rank]));
  for (int rank = 0; rank < 3; rank++) OK(mcclCommDestroy(comms[rank]));
}

/* NCCL programs copy a rank's own block in the loop that sends the others. */
static void a_copy_goes_ahead_of_its_group_and_a_function_cancels_it(struct rank *self) {
  mcclStream_t stream;
  int values[3] = {7, 0, 0};
  OK(mcclStreamCreate(&stream));
  OK(mcclGroupStart());
  OK(mcclAllReduce(&values[1], &values[2], 1, mcclInt, mcclSum, self->comm, stream));
  OK(mcclMemcpyAsync(&values[1], &values[0], sizeof(int), stream));
  OK(mcclGroupEnd());
  OK(mcclStreamSynchronize(stream));
  CHECK_EQUAL(values[2], 7 * self->ranks);

  OK(mcclGroupStart());
  OK(mcclAllReduce(values, values, 1, mcclInt, mcclSum, self->comm, stream));
  FAILS(mcclLaunchHostFunc(stream, free, NULL), mcclInvalidUsage, "mcclGroupEnd");
  FAILS(mcclGroupEnd(), mcclInvalidUsage, "still open");
  OK(mcclStreamDestroy(stream));
  CHECK_EQUAL(values[0], 7);
}

/* Sends elements 0 to 3 and 8 to 11, and receives four elements at each of the two offsets. */
static mcclResult_t exchange_within(struct rank *self, int *values, int first, int second) {
  int peer = 1 - self->index;
  OK(mcclGroupStart());
  OK(mcclRecv(values + first, 4, mcclInt, peer, self->comm, NULL));
  OK(mcclSend(values, 4, mcclInt, peer, self->comm, NULL));
  OK(mcclSend(values + 8, 4, mcclInt, peer, self->comm, NULL));
  OK(mcclRecv(values + second, 4, mcclInt, peer, self->comm, NULL));
  return mcclGroupEnd();
}

static void a_send_that_overlaps_a_receive_is_refused(struct rank *self) {
  int values[16] = {[0] = self->index, [8] = 10 + self->index};
  FAILS(exchange_within(self, values, 0, 12), mcclInvalidArgument, "send to", "recv from",
        "overlap");
  FAILS(exchange_within(self, values, 12, 5), mcclInvalidArgument, "overlap");
  FAILS(exchange_within(self, values, 4, 11), mcclInvalidArgument, "overlap");
  OK(exchange_within(self, values, 4, 12));
  CHECK_EQUAL(values[4], 1 - self->index);
  CHECK_EQUAL(values[12], 11 - self->index);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM(only_the_outermost_end_runs_the_calls, .ranks = 2),
      ON_ALL_TRANSPORTS(a_group_mixes_communicators_sends_and_collectives, .ranks = 3),
      ON_ALL_TRANSPORTS(a_group_mixes_communicators_sends_and_collectives, .ranks = 3,
                        .variant = 1),
      ON_SHM(arrays_of_counts_may_be_reused_before_the_group_ends, .ranks = 2),
      ON_SHM(a_send_that_overlaps_a_receive_is_refused, .ranks = 2),
      ON_SHM(a_refused_call_cancels_its_group, .ranks = 2),
      ON_SHM(calls_that_bypass_a_group_neither_wait_for_it_nor_cancel_it, .ranks = 2),
      ON_SHM(a_group_holds_its_stated_number_of_calls_and_no_more, .ranks = 2),
      ON_SHM_AND_UDP(thousands_of_sends_in_one_group_match_in_order, .ranks = 2),
      ON_SHM(waiting_inside_an_open_group_is_refused, .ranks = 2),
      ON_SHM(a_group_left_open_is_named_by_those_who_wait_for_it, .ranks = 2),
      ON_SHM(a_group_belongs_to_the_thread_that_opened_it, .ranks = 2),
      ON_SHM(a_recorded_split_keeps_its_parent, .ranks = 1),
      ON_SHM(one_thread_shrinks_all_its_ranks_in_a_group, .ranks = 1, .manual_start = true),
      ON_SHM(a_copy_goes_ahead_of_its_group_and_a_function_cancels_it, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
