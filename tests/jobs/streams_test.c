/* Streams: order, background progress, limits and failure.
 * Labels: threads
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/calls.h"
#include "tests/support/job.h"

#define COUNT (50 * KI)

struct pipeline {
  const struct rank *self;
  uint32_t round;
  uint32_t input[COUNT], sum[COUNT], copy[COUNT];
};

static void produce(void *argument) {
  struct pipeline *pipeline = argument;
  pattern_fill(pipeline->input, COUNT, pipeline->round + (uint32_t)pipeline->self->index);
}

static void consume(void *argument) {
  struct pipeline *pipeline = argument;
  pattern_check_sum(pipeline->copy, COUNT, pipeline->round++, pipeline->self->ranks);
}

static void each_command_sees_what_the_one_before_wrote(struct rank *self) {
  struct pipeline *pipeline = allocate(1, sizeof *pipeline);
  pipeline->self = self;
  mcclStream_t stream = create_stream();
  for (int round = 0; round < 20; round++) {
    OK(mcclLaunchHostFunc(stream, produce, pipeline));
    OK(mcclAllReduce(pipeline->input, pipeline->sum, COUNT, mcclUint32, mcclSum, self->comm,
                     stream));
    OK(mcclMemcpyAsync(pipeline->copy, pipeline->sum, sizeof pipeline->sum, stream));
    OK(mcclLaunchHostFunc(stream, consume, pipeline));
  }
  OK(mcclStreamSynchronize(stream));
  CHECK_EQUAL(pipeline->round, 20);
  OK(mcclStreamDestroy(stream));
  free(pipeline);
}

static void a_queued_call_returns_at_once_and_runs_unattended(struct rank *self) {
  mcclStream_t stream = create_stream();
  uint32_t *values = pattern_create(MI, (uint32_t)self->index);
  atomic_bool done = false;
  if (self->index != 0) rank_meet(self);
  OK(mcclAllReduce(values, values, MI, mcclUint32, mcclSum, self->comm, stream));
  OK(mcclLaunchHostFunc(stream, set_flag, &done));
  if (self->index == 0) {
    CHECK_EQUAL(mcclStreamQuery(stream), mcclInProgress);
    CHECK_EQUAL(mcclStreamWait(stream, 0.02), mcclInProgress);
    rank_meet(self);
  }
  await_flag(&done);
  pattern_check_sum(values, MI, 0, self->ranks);
  OK(mcclStreamWait(stream, JOB_DEADLINE_SECONDS));
  OK(mcclStreamQuery(stream));
  OK(mcclStreamDestroy(stream));
  free(values);
}

/* Each rank spreads the same sequence of calls over its streams in its own way. */
static void collectives_match_in_the_order_of_issue_whatever_their_streams(struct rank *self) {
  enum { CALLS = 60 };
  mcclStream_t streams[] = {create_stream(), create_stream(), NULL};
  uint32_t *values[CALLS];
  for (size_t i = 0; i < CALLS; i++) {
    values[i] = pattern_create(1 + i * i, (uint32_t)self->index + (uint32_t)i);
    OK(mcclAllReduce(values[i], values[i], 1 + i * i, mcclUint32, mcclSum, self->comm,
                     streams[i / (size_t)(self->index + 1) % LENGTH(streams)]));
  }
  OK(mcclStreamDestroy(streams[0]));
  OK(mcclStreamDestroy(streams[1]));
  for (size_t i = 0; i < CALLS; i++) {
    pattern_check_sum(values[i], 1 + i * i, (uint32_t)i, self->ranks);
    free(values[i]);
  }
}

static void communicators_progress_whichever_is_queued_first(struct rank *self) {
  mcclComm_t comms[2] = {self->comm};
  OK(rank_join(self, &comms[1], NULL));
  mcclStream_t streams[2] = {create_stream(), create_stream()};
  uint32_t *values[2];
  for (int i = 0; i < 2; i++) {
    int c = (i + self->index) % 2;
    values[c] = pattern_create(MI, (uint32_t)(self->index + c));
    OK(mcclAllReduce(values[c], values[c], MI, mcclUint32, mcclSum, comms[c], streams[c]));
  }
  for (int c = 0; c < 2; c++) {
    OK(mcclStreamDestroy(streams[c]));
    pattern_check_sum(values[c], MI, (uint32_t)c, self->ranks);
    free(values[c]);
  }
  OK(mcclCommDestroy(comms[1]));
}

static void a_slow_function_holds_up_only_its_own_stream(struct rank *self) {
  mcclStream_t slow = create_stream(), other = create_stream();
  atomic_bool released = false;
  OK(mcclLaunchHostFunc(slow, await_flag, &released));
  OK(mcclBarrier(self->comm, other));
  OK(mcclLaunchHostFunc(other, set_flag, &released));
  OK(mcclStreamDestroy(slow));
  OK(mcclStreamDestroy(other));
}

static void reduce_from_function(void *comm) { OK(checked_all_reduce(comm, COUNT, 3)); }

static void a_queued_function_may_make_a_blocking_call(struct rank *self) {
  mcclStream_t stream = create_stream();
  OK(mcclBarrier(self->comm, stream));
  OK(mcclLaunchHostFunc(stream, reduce_from_function, self->comm));
  OK(mcclStreamDestroy(stream));
}

static void count_up(void *counter) { ++*(int *)counter; }

struct feeder {
  mcclStream_t stream;
  int counter;
};

static void *feed_stream(void *argument) {
  struct feeder *feeder = argument;
  for (int i = 0; i < 500; i++) {
    OK(mcclLaunchHostFunc(feeder->stream, count_up, &feeder->counter));
    if (i % 50 == 0) OK(mcclStreamSynchronize(feeder->stream));
  }
  return NULL;
}

static void threads_can_share_a_stream(struct rank *self) {
  (void)self;
  struct feeder feeder = {.stream = create_stream()};
  pthread_t threads[3];
  for (size_t i = 0; i < LENGTH(threads); i++)
    CHECK(pthread_create(&threads[i], NULL, feed_stream, &feeder) == 0);
  for (size_t i = 0; i < LENGTH(threads); i++) pthread_join(threads[i], NULL);
  OK(mcclStreamDestroy(feeder.stream));
  CHECK_EQUAL(feeder.counter, 1500);
}

static void a_full_stream_refuses_a_command_and_loses_none(struct rank *self) {
  mcclStream_t stream = create_stream();
  atomic_bool released = false;
  int counter = 0;
  OK(mcclLaunchHostFunc(stream, await_flag, &released));
  for (int i = 1; i < MCCL_MAX_STREAM_DEPTH; i++)
    OK(mcclLaunchHostFunc(stream, count_up, &counter));
  FAILS(mcclLaunchHostFunc(stream, count_up, &counter), mcclInvalidUsage, "65536|65,536");
  if (self->index == 0) FAILS(mcclBarrier(self->comm, stream), mcclInvalidUsage, "65536|65,536");
  released = true;
  OK(mcclStreamDestroy(stream));
  CHECK_EQUAL(counter, MCCL_MAX_STREAM_DEPTH - 1);
  OK(checked_all_reduce(self->comm, 10, 0));
}

static void destroying_a_communicator_finishes_its_queued_calls(struct rank *self) {
  mcclStream_t stream = create_stream();
  uint32_t *values = pattern_create(COUNT, (uint32_t)self->index);
  sleep_seconds(0.02 * self->index);
  OK(mcclAllReduce(values, values, COUNT, mcclUint32, mcclSum, self->comm, stream));
  OK(mcclCommDestroy(self->comm));
  self->comm = NULL;
  pattern_check_sum(values, COUNT, 0, self->ranks);
  OK(mcclStreamDestroy(stream));
  free(values);
}

static void a_failure_drops_what_is_queued_behind_it_until_reported(struct rank *self) {
  mcclStream_t stream = create_stream();
  uint32_t values[16] = {0};
  atomic_bool released = false;
  int counter = 0;
  OK(mcclLaunchHostFunc(stream, await_flag, &released));
  OK(mcclAllReduce(values, values, 11 + (size_t)self->index, mcclUint32, mcclSum, self->comm,
                   stream));
  OK(mcclLaunchHostFunc(stream, count_up, &counter));
  rank_meet(self);
  released = true;
  FAILS(mcclStreamWait(stream, JOB_DEADLINE_SECONDS), mcclInvalidUsage, "11", "12");
  FAILS(mcclStreamSynchronize(stream), mcclInvalidUsage, "all_reduce", "11", "12");
  CHECK_EQUAL(counter, 0);
  OK(mcclLaunchHostFunc(stream, count_up, &counter));
  OK(mcclStreamDestroy(stream));
  CHECK_EQUAL(counter, 1);
}

static void a_receive_times_out_only_while_its_stream_is_timed(struct rank *self) {
  const double timeout = 0.2;
  int value = 0;
  mcclStream_t stream = create_stream();
  if (self->index == 0) {
    OK(mcclCommSetTimeout(self->comm, timeout));
    OK(mcclStreamSuspendTimeout(stream, 1));
    OK(mcclRecv(&value, 1, mcclInt, 1, self->comm, stream));
    CHECK_EQUAL(mcclStreamWait(stream, 3 * timeout), mcclInProgress);
    double start = seconds_now();
    OK(mcclStreamSuspendTimeout(stream, 0));
    FAILS(mcclStreamSynchronize(stream), mcclTimeout, "recv", "rank 1");
    CHECK(seconds_now() - start >= timeout / 2);
  }
  rank_meet(self);
  OK(mcclStreamDestroy(stream));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(each_command_sees_what_the_one_before_wrote, .ranks = 3),
      ON_ALL_TRANSPORTS(a_queued_call_returns_at_once_and_runs_unattended, .ranks = 3),
      ON_ALL_TRANSPORTS(collectives_match_in_the_order_of_issue_whatever_their_streams, .ranks = 3),
      ON_SHM_AND_UDP(communicators_progress_whichever_is_queued_first, .ranks = 2),
      ON_SHM_AND_UDP(a_slow_function_holds_up_only_its_own_stream, .ranks = 2),
      ON_SHM_AND_UDP(a_queued_function_may_make_a_blocking_call, .ranks = 2),
      ON_SHM(threads_can_share_a_stream, .ranks = 1, .manual_start = true),
      ON_SHM(a_full_stream_refuses_a_command_and_loses_none, .ranks = 2),
      ON_SHM_AND_UDP(destroying_a_communicator_finishes_its_queued_calls, .ranks = 3),
      ON_SHM_AND_UDP(a_failure_drops_what_is_queued_behind_it_until_reported, .ranks = 2),
      ON_SHM_AND_UDP(a_receive_times_out_only_while_its_stream_is_timed, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
