/* Semaphores between the host and streams, and the all-gather that signals.
 * Labels: threads
 */
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

static mcclSemaphore_t create_semaphore(uint64_t value) {
  mcclSemaphore_t semaphore;
  OK(mcclSemaphoreCreate(&semaphore, value));
  return semaphore;
}

static uint64_t value_of(mcclSemaphore_t semaphore) {
  uint64_t value;
  OK(mcclSemaphoreQuery(semaphore, &value));
  return value;
}

static void a_wait_takes_its_count_or_nothing(struct rank *self) {
  (void)self;
  mcclSemaphore_t semaphore = create_semaphore(2);
  OK(mcclSemaphoreSignal(semaphore, 3));
  OK(mcclSemaphoreWait(semaphore, 4, 0));
  double start = seconds_now();
  FAILS(mcclSemaphoreWait(semaphore, 2, 0.05), mcclTimeout, "semaphore");
  CHECK(seconds_now() - start >= 0.05);
  CHECK_EQUAL(value_of(semaphore), 1);
  FAILS(mcclSemaphoreSignal(semaphore, UINT64_MAX), ANY_ERROR, "overflow");
  CHECK_EQUAL(value_of(semaphore), 1);
  OK(mcclSemaphoreDestroy(semaphore));
}

static void a_collective_waits_for_one_semaphore_and_signals_another(struct rank *self) {
  mcclSemaphore_t ready = create_semaphore(0), done = create_semaphore(0);
  mcclStream_t stream;
  uint32_t values[100];
  OK(mcclStreamCreate(&stream));
  OK(mcclStreamWaitSemaphore(stream, ready, 2));
  OK(mcclAllReduce(values, values, 100, mcclUint32, mcclSum, self->comm, stream));
  OK(mcclStreamSignalSemaphore(stream, done, 5));
  OK(mcclSemaphoreSignal(ready, 1));
  FAILS(mcclSemaphoreWait(done, 1, 0.03), mcclTimeout, "semaphore");
  pattern_fill(values, 100, (uint32_t)self->index);
  OK(mcclSemaphoreSignal(ready, 1));
  OK(mcclSemaphoreDestroy(ready));
  OK(mcclSemaphoreWait(done, 5, JOB_DEADLINE_SECONDS));
  pattern_check_sum(values, 100, 0, self->ranks);
  OK(mcclSemaphoreDestroy(done));
  OK(mcclStreamDestroy(stream));
}

enum { SLOTS = 2, SLOT_COUNT = 3000, ROUNDS = 100 };

struct double_buffer {
  const struct rank *self;
  uint32_t produced, consumed;
  uint32_t slots[SLOTS][SLOT_COUNT];
};

static void produce(void *argument) {
  struct double_buffer *buffer = argument;
  uint32_t round = buffer->produced++;
  pattern_fill(buffer->slots[round % SLOTS], SLOT_COUNT, round + (uint32_t)buffer->self->index);
}

static void consume(void *argument) {
  struct double_buffer *buffer = argument;
  uint32_t round = buffer->consumed++;
  pattern_check_sum(buffer->slots[round % SLOTS], SLOT_COUNT, round, buffer->self->ranks);
}

/* Each stage hands a slot to the next, and the last hands it back to the first. */
static void three_streams_pass_buffers_round_without_the_host(struct rank *self) {
  enum { PRODUCE, REDUCE, CONSUME, STAGES };
  struct double_buffer buffer = {.self = self};
  mcclStream_t streams[STAGES];
  mcclSemaphore_t turns[STAGES];
  for (int stage = 0; stage < STAGES; stage++) {
    OK(mcclStreamCreate(&streams[stage]));
    turns[stage] = create_semaphore(stage == PRODUCE ? SLOTS : 0);
  }
  for (int stage = CONSUME; stage >= PRODUCE; stage--)
    for (int round = 0; round < ROUNDS; round++) {
      uint32_t *slot = buffer.slots[round % SLOTS];
      OK(mcclStreamWaitSemaphore(streams[stage], turns[stage], 1));
      if (stage == REDUCE)
        OK(mcclAllReduce(slot, slot, SLOT_COUNT, mcclUint32, mcclSum, self->comm, streams[stage]));
      else
        OK(mcclLaunchHostFunc(streams[stage], stage == PRODUCE ? produce : consume, &buffer));
      OK(mcclStreamSignalSemaphore(streams[stage], turns[(stage + 1) % STAGES], 1));
    }
  for (int stage = 0; stage < STAGES; stage++) OK(mcclStreamDestroy(streams[stage]));
  CHECK_EQUAL(buffer.consumed, ROUNDS);
  CHECK_EQUAL(value_of(turns[PRODUCE]), SLOTS);
  for (int stage = 0; stage < STAGES; stage++) OK(mcclSemaphoreDestroy(turns[stage]));
}

static void check_shards_as_they_land(struct rank *self, size_t count, mcclStream_t stream) {
  mcclSemaphore_t landed = create_semaphore(0);
  uint32_t *mine = pattern_create(count, (uint32_t)self->index);
  uint32_t *all = allocate(count * (size_t)self->ranks, sizeof *all);
  OK(mcclAllGatherSignal(mine, all, count, mcclUint32, landed, self->comm, stream));
  for (int step = 0; step < self->ranks; step++) {
    uint32_t shard = (uint32_t)((self->index + step) % self->ranks);
    OK(mcclSemaphoreWait(landed, 1, JOB_DEADLINE_SECONDS));
    pattern_check(all + shard * count, count, shard);
  }
  if (stream) OK(mcclStreamSynchronize(stream));
  CHECK_EQUAL(value_of(landed), 0);
  OK(mcclSemaphoreDestroy(landed));
  free(mine);
  free(all);
}

static void each_signal_of_an_all_gather_means_a_whole_shard(struct rank *self) {
  static const size_t counts[] = {0, 1, 5000, 300 * KI + 1};
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  for (size_t i = 0; i < LENGTH(counts); i++) {
    check_shards_as_they_land(self, counts[i], stream);
    check_shards_as_they_land(self, counts[i], NULL);
  }
  OK(mcclStreamDestroy(stream));
}

static void a_wait_that_nobody_signals_fails_what_depends_on_it(struct rank *self) {
  if (self->index != 0) {
    FAILS(mcclBarrier(self->comm, NULL), ANY_ERROR, "rank 0", "semaphore");
    return;
  }
  mcclSemaphore_t never = create_semaphore(0), after = create_semaphore(0);
  mcclStream_t stream;
  setenv("MCCL_TIMEOUT", "0.3", 1);
  OK(mcclStreamCreate(&stream));
  OK(mcclStreamWaitSemaphore(stream, never, 1));
  OK(mcclBarrier(self->comm, stream));
  OK(mcclStreamSignalSemaphore(stream, after, 1));
  FAILS(mcclSemaphoreWait(after, 1, 2 * JOB_DEADLINE_SECONDS), ANY_ERROR, "semaphore");
  FAILS(mcclStreamDestroy(stream), mcclTimeout, "semaphore", "MCCL_TIMEOUT");
  OK(mcclSemaphoreDestroy(never));
  OK(mcclSemaphoreDestroy(after));
}

static void a_failed_all_gather_wakes_those_who_wait_for_its_shards(struct rank *self) {
  rank_meet(self);
  if (self->index == 1) rank_die(self);
  mcclSemaphore_t landed = create_semaphore(0);
  mcclStream_t stream;
  uint32_t all[2] = {0};
  OK(mcclStreamCreate(&stream));
  mcclResult_t queued = mcclAllGatherSignal(all, all, 1, mcclUint32, landed, self->comm, stream);
  if (queued == mcclSuccess)
    FAILS(mcclSemaphoreWait(landed, 2, 2 * JOB_DEADLINE_SECONDS), mcclRemoteError, "rank 1");
  mcclResult_t finished = mcclStreamDestroy(stream);
  FAILS(queued == mcclSuccess ? finished : queued, mcclRemoteError, "rank 1");
  OK(mcclSemaphoreDestroy(landed));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM(a_wait_takes_its_count_or_nothing, .ranks = 1, .manual_start = true),
      ON_SHM_AND_UDP(a_collective_waits_for_one_semaphore_and_signals_another, .ranks = 2),
      ON_ALL_TRANSPORTS(three_streams_pass_buffers_round_without_the_host, .ranks = 3),
      ON_SHM(each_signal_of_an_all_gather_means_a_whole_shard, .ranks = 1),
      ON_ALL_TRANSPORTS(each_signal_of_an_all_gather_means_a_whole_shard, .ranks = 4),
      ON_SHM(a_wait_that_nobody_signals_fails_what_depends_on_it, .ranks = 2),
      ON_SHM_AND_UDP(a_failed_all_gather_wakes_those_who_wait_for_its_shards, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
