/* Who moves a call on while its caller waits, polls or does something else.
 * Labels: threads
 */
#include <mccl_status.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/calls.h"
#include "tests/support/job.h"

static void polling_alone_finishes_small_and_large_calls(struct rank *self) {
  mcclStream_t stream = create_stream();
  int *values = allocate(MI, sizeof *values);
  for (int round = 0; round < 200; round++) {
    size_t count = round % 50 == 0 ? MI : 1;
    values[count - 1] = round;
    OK(mcclAllReduce(values, values, count, mcclInt, mcclSum, self->comm, stream));
    mcclResult_t result;
    do result = mcclStreamQuery(stream);
    while (result == mcclInProgress);
    OK(result);
    CHECK_EQUAL(values[count - 1], round * self->ranks);
  }
  OK(mcclStreamDestroy(stream));
  free(values);
}

/* Rank 0 queues first, so its calls cannot finish on its own thread. */
static void small_calls_finish_although_nobody_waits(struct rank *self) {
  mcclStream_t stream = create_stream();
  for (int round = 0; round < 4; round++) {
    int value = 1;
    int answer = 0;
    if (round % 2) sleep_seconds(0.1); /* The progress thread stops ticking. */
    if (self->index == 0) {
      OK(mcclRecv(&answer, 1, mcclInt, 1, self->comm, stream));
      OK(mcclAllReduce(&value, &value, 1, mcclInt, mcclSum, self->comm, stream));
    }
    rank_meet(self);
    if (self->index == 1) {
      OK(mcclSend(&round, 1, mcclInt, 0, self->comm, NULL));
      OK(mcclAllReduce(&value, &value, 1, mcclInt, mcclSum, self->comm, NULL));
    }
    rank_meet(self);
    OK(mcclStreamSynchronize(stream));
    CHECK_EQUAL(value, 2);
    CHECK_EQUAL(answer, self->index == 0 ? round : 0);
  }
  OK(mcclStreamDestroy(stream));
}

static void note_thread(void *thread) { *(pthread_t *)thread = pthread_self(); }

static void a_waiting_thread_never_runs_a_queued_function(struct rank *self) {
  mcclStream_t stream = create_stream();
  for (int round = 0; round < 100; round++) {
    pthread_t runner = pthread_self();
    OK(mcclBarrier(self->comm, stream));
    OK(mcclLaunchHostFunc(stream, note_thread, &runner));
    while (round % 2 && mcclStreamQuery(stream) == mcclInProgress) continue;
    OK(mcclStreamSynchronize(stream));
    CHECK(!pthread_equal(runner, pthread_self()));
  }
  OK(mcclStreamDestroy(stream));
}

struct hook_state {
  struct rank *self;
  pthread_t caller;
  atomic_int *calls;
};

static void count_call(void *argument) {
  struct hook_state *state = argument;
  CHECK(pthread_equal(state->caller, pthread_self()));
  /* This takes the communicator's lock. */
  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  OK(mcclCommGetStatus(state->self->comm, &status));
  ++*state->calls;
}

/* Rank 1 joins each call only after rank 0's hook has run many times, long after rank 0 has begun
 * to sleep. */
static void the_hook_runs_on_the_waiting_thread_until_removed(struct rank *self) {
  struct hook_state state = {self, pthread_self(), self->shared};
  mcclStream_t stream = create_stream();
  if (self->index == 0) OK(mcclCommSetWaitHook(self->comm, count_call, &state));
  for (int queued = 0; queued < 2; queued++) {
    for (int i = 0; self->index == 1 && i < 20; i++)
      for (int seen = *state.calls; *state.calls == seen;) sleep_seconds(0.001);
    OK(mcclBarrier(self->comm, queued ? stream : NULL));
    OK(mcclStreamSynchronize(stream));
  }
  OK(mcclCommSetWaitHook(self->comm, NULL, NULL));
  rank_meet(self);
  int calls = *state.calls;
  if (self->index == 1) sleep_seconds(0.02);
  OK(mcclBarrier(self->comm, NULL));
  CHECK_EQUAL(*state.calls, calls);
  FAILS(mcclCommSetWaitHook(NULL, count_call, NULL), mcclInvalidArgument, "comm is NULL");
  OK(mcclStreamDestroy(stream));
}

static void count(void *calls) { ++*(atomic_int *)calls; }

static void the_hook_runs_in_a_call_that_is_never_idle(struct rank *self) {
  atomic_int calls = 0;
  int *input = allocate(16 * MI, sizeof *input), *output = allocate(16 * MI, sizeof *output);
  OK(mcclCommSetWaitHook(self->comm, count, &calls));
  OK(mcclAllReduce(input, output, 16 * MI, mcclInt, mcclSum, self->comm, NULL));
  CHECK(calls > 0);
  OK(mcclCommSetWaitHook(self->comm, NULL, NULL));
  free(input);
  free(output);
}

struct waiting_hook_state {
  mcclStream_t stream;
  atomic_int depth, calls;
};

static void wait_inside(void *argument) {
  struct waiting_hook_state *state = argument;
  CHECK_EQUAL(++state->depth, 1);
  state->calls++;
  mcclStreamWait(state->stream, 0.02);
  state->depth--;
}

static void *finalize(void *comm) {
  CHECK(mcclCommFinalize(comm) != mcclSuccess);
  return NULL;
}

/* The receive is never matched. The abort comes while the other thread is in its hook. */
static void a_hook_may_wait_and_an_abort_may_end_a_finalize(struct rank *self) {
  struct waiting_hook_state state = {.stream = create_stream()};
  int value;
  OK(mcclRecv(&value, 1, mcclInt, 0, self->comm, state.stream));
  OK(mcclCommSetWaitHook(self->comm, wait_inside, &state));
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, finalize, self->comm) == 0);
  while (state.calls < 3) sleep_seconds(0.001);
  OK(mcclCommAbort(self->comm));
  self->comm = NULL;
  pthread_join(thread, NULL);
  CHECK(mcclStreamSynchronize(state.stream) != mcclSuccess);
  OK(mcclStreamDestroy(state.stream));
}

static void a_call_behind_a_stuck_stream_times_out_although_nobody_waits(struct rank *self) {
  mcclStream_t stuck = create_stream(), other = create_stream();
  atomic_bool released = false;
  OK(mcclCommSetTimeout(self->comm, 0.2));
  sleep_seconds(0.2); /* The watchdog stops looking at an idle communicator. */
  OK(mcclLaunchHostFunc(stuck, await_flag, &released));
  OK(mcclBarrier(self->comm, stuck));
  OK(mcclBarrier(self->comm, other));
  mcclResult_t error = mcclSuccess;
  for (int i = 0; i < 3000 && error == mcclSuccess; i++) {
    sleep_seconds(0.01);
    OK(mcclCommGetAsyncError(self->comm, &error));
  }
  FAILS(error, mcclTimeout, "its stream has not got that far");
  released = true;
  CHECK(mcclStreamSynchronize(stuck) != mcclSuccess && mcclStreamSynchronize(other) != mcclSuccess);
  OK(mcclStreamDestroy(stuck));
  OK(mcclStreamDestroy(other));
}

/* Far more small calls become ready at once than one thread may run in a row. */
static void a_long_queue_of_ready_calls_runs_in_order(struct rank *self) {
  enum { CALLS = 1000 };
  static int values[CALLS + 1] = {7};
  mcclStream_t stream = create_stream();
  atomic_bool released = false;
  OK(mcclLaunchHostFunc(stream, await_flag, &released));
  for (int i = 0; i < CALLS; i++)
    OK(mcclAllReduce(&values[i], &values[i + 1], 1, mcclInt, mcclMax, self->comm, stream));
  released = true;
  OK(mcclStreamDestroy(stream));
  CHECK_EQUAL(values[CALLS], 7);
}

/* The two receives of each tag are posted for any source and for rank 1, in either order. */
static void the_oldest_matching_receive_wins_in_any_order_of_tags(struct rank *self) {
  enum { TAGS = 300 };
  static int values[TAGS][2];
  if (self->index == 1) rank_meet(self);
  mcclStream_t stream = create_stream();
  OK(mcclGroupStart());
  for (int tag = 0; tag < TAGS; tag++) {
    for (int i = 0; i < 2; i++) {
      int reversed = TAGS - 1 - tag;
      if (self->index == 0) {
        int source = (tag + i) % 2 ? MCCL_ANY_SOURCE : 1;
        OK(mcclRecvTagged(&values[tag][i], 1, mcclInt, source, tag, NULL, self->comm, stream));
      } else {
        values[reversed][i] = 2 * reversed + i;
        OK(mcclSendTagged(&values[reversed][i], 1, mcclInt, 0, reversed, self->comm, stream));
      }
    }
  }
  OK(mcclGroupEnd());
  if (self->index == 0) rank_meet(self);
  OK(mcclStreamDestroy(stream));
  for (int i = 0; i < 2 * TAGS; i++) CHECK_EQUAL(values[i / 2][i % 2], i);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(polling_alone_finishes_small_and_large_calls, .ranks = 3),
      ON_SHM_AND_UDP(small_calls_finish_although_nobody_waits, .ranks = 2),
      ON_SHM_AND_UDP(a_waiting_thread_never_runs_a_queued_function, .ranks = 2),
      ON_SHM_AND_UDP(the_hook_runs_on_the_waiting_thread_until_removed, .ranks = 2),
      ON_SHM(the_hook_runs_in_a_call_that_is_never_idle, .ranks = 1),
      ON_SHM(a_hook_may_wait_and_an_abort_may_end_a_finalize, .ranks = 1),
      ON_SHM(a_call_behind_a_stuck_stream_times_out_although_nobody_waits, .ranks = 1),
      ON_SHM(a_long_queue_of_ready_calls_runs_in_order, .ranks = 1),
      ON_SHM_AND_UDP(a_long_queue_of_ready_calls_runs_in_order, .ranks = 2),
      ON_SHM_AND_UDP(the_oldest_matching_receive_wins_in_any_order_of_tags, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
