/* A network link reads the caller's buffers for as long as a call lasts, and no longer. */
#include <sys/mman.h>

#include "tests/support/bulk.h"
#include "tests/support/draw.h"
#include "tests/support/trial.h"

#define ONE_RAIL .network = {.rails = 1, .single_packets = true}

/* Several tiles that a link has room for, and more than it has. */
enum { FITTING_COUNT = 80 * KI, OVERFLOWING_COUNT = 4 * MI };

/* Once it is unmapped, any read of it is a crash. */
static uint32_t *map_pattern(size_t count, uint32_t salt) {
  uint32_t *values = mmap(NULL, count * sizeof *values, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(values != MAP_FAILED);
  pattern_fill(values, count, salt);
  return values;
}

static void unmap(uint32_t *values, size_t count) {
  CHECK(munmap(values, count * sizeof *values) == 0);
}

/* Headers and acknowledgements still pass, so a call ends if its data fits the link. */
static void keep_data_from_rank_1(struct rank *self) {
  OK(checked_all_reduce(self->comm, FITTING_COUNT, 0));
  rank_meet(self);
  if (self->index == 0)
    testnet_filter(self->network, 1, "meta l4proto udp meta length > 600 counter drop");
  rank_meet(self);
}

static void let_data_reach_rank_1(struct rank *self) {
  CHECK(testnet_filter_count(self->network, 1) > 0);
  testnet_filter(self->network, 1, NULL);
}

enum way { BY_SEND, BY_TWO_SENDS, BY_BROADCAST, BY_REDUCE };

static mcclResult_t pass_to_rank_1(struct rank *self, enum way way, uint32_t *values, size_t count,
                                   mcclStream_t stream) {
  mcclComm_t comm = self->comm;
  if (way == BY_BROADCAST) return mcclBcast(values, count, mcclUint32, 0, comm, stream);
  if (way == BY_REDUCE)
    return mcclReduce(values, values, count, mcclUint32, mcclMax, 1, comm, stream);
  size_t part = way == BY_TWO_SENDS ? count / 2 : count;
  OK(mcclGroupStart());
  for (size_t at = 0; at < count; at += part)
    OK(self->index == 0 ? mcclSend(values + at, part, mcclUint32, 1, comm, stream)
                        : mcclRecv(values + at, part, mcclUint32, 0, comm, stream));
  return mcclGroupEnd();
}

/* The variant is the way. */
static void data_that_is_lost_outlives_its_buffer(struct rank *self) {
  mcclStream_t streams[2] = {NULL};
  OK(mcclStreamCreate(&streams[1]));
  for (size_t i = 0; i < LENGTH(streams); i++) {
    keep_data_from_rank_1(self);
    uint32_t *values = map_pattern(FITTING_COUNT, 7);
    for (size_t at = 0; self->index == 1 && at < FITTING_COUNT; at++) values[at] = 0;
    OK(pass_to_rank_1(self, self->job->variant, values, FITTING_COUNT, streams[i]));
    if (streams[i]) OK(mcclStreamSynchronize(streams[i]));
    pattern_check(values, FITTING_COUNT, 7);
    unmap(values, FITTING_COUNT);
    if (self->index == 0) let_data_reach_rank_1(self);
  }
  OK(mcclStreamDestroy(streams[1]));
}

enum ending { TIMEOUT, REVOKE, ABORT };

static void end_a_call_of_rank_0(struct rank *self, enum ending ending) {
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  uint32_t *values = map_pattern(OVERFLOWING_COUNT, 7);
  keep_data_from_rank_1(self);
  if (ending == TIMEOUT) OK(mcclCommSetTimeout(self->comm, 0.3));
  /* The other rank's failure may already refuse the call. */
  mcclResult_t result = pass_to_rank_1(self, self->job->variant, values, OVERFLOWING_COUNT, stream);
  if (self->index == 0 && ending != TIMEOUT) {
    for (int i = 0; i < 1000 && testnet_filter_count(self->network, 1) == 0; i++)
      sleep_seconds(0.01);
    OK(ending == REVOKE ? mcclCommRevoke(self->comm, MCCL_REVOKE_DEFAULT)
                        : mcclCommAbort(self->comm));
    if (ending == ABORT) self->comm = NULL;
  } else if (result == mcclSuccess) {
    CHECK(mcclStreamSynchronize(stream) != mcclSuccess);
  }
  unmap(values, OVERFLOWING_COUNT);
  if (self->index == 0) testnet_filter(self->network, 1, NULL);
  sleep_seconds(0.1);
  if (self->comm) OK(mcclCommAbort(self->comm));
  self->comm = NULL;
  mcclStreamDestroy(stream);
}

static void a_buffer_is_free_after_a_timeout(struct rank *self) {
  end_a_call_of_rank_0(self, TIMEOUT);
}

static void a_buffer_is_free_after_a_revoke(struct rank *self) {
  end_a_call_of_rank_0(self, REVOKE);
}

static void a_buffer_is_free_after_an_abort(struct rank *self) {
  end_a_call_of_rank_0(self, ABORT);
}

static void drop_a_tenth(struct rank *self) {
  testnet_filter(self->network, self->hosts[self->index],
                 "meta l4proto udp numgen random mod 10 < 1 counter drop");
}

/* A result replaces an input whose packets may have to be sent again. */
static void calls_in_place_survive_loss(struct rank *self) {
  uint64_t state = 11;
  for (int i = 0; i < 4 * COLLECTIVES; i++) {
    struct test_call call = test_call_draw(&state, self->ranks, 14);
    call.in_place = true;
    call.count += 10 * KI;
    trial_run(self, &call);
  }
  CHECK(testnet_filter_count(self->network, self->hosts[self->index]) > 0);
}

#define PAIR .ranks = 2, ONE_RAIL
#define LOSSY ONE_RAIL, .prepare = drop_a_tenth

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_UDP(data_that_is_lost_outlives_its_buffer, PAIR, .variant = BY_SEND),
      ON_UDP(data_that_is_lost_outlives_its_buffer, PAIR, .variant = BY_TWO_SENDS),
      ON_UDP(data_that_is_lost_outlives_its_buffer, PAIR, .variant = BY_BROADCAST),
      ON_UDP(data_that_is_lost_outlives_its_buffer, PAIR, .variant = BY_REDUCE),
      ON_UDP(a_buffer_is_free_after_a_timeout, PAIR, .variant = BY_SEND),
      ON_UDP(a_buffer_is_free_after_a_timeout, PAIR, .variant = BY_BROADCAST),
      ON_UDP(a_buffer_is_free_after_a_revoke, PAIR, .variant = BY_SEND),
      ON_UDP(a_buffer_is_free_after_a_revoke, PAIR, .variant = BY_BROADCAST),
      ON_UDP(a_buffer_is_free_after_an_abort, PAIR, .variant = BY_SEND),
      ON_UDP(a_buffer_is_free_after_an_abort, PAIR, .variant = BY_BROADCAST),
      ON_UDP(calls_in_place_survive_loss, .ranks = 2, LOSSY),
      ON_UDP(calls_in_place_survive_loss, .ranks = 3, LOSSY),
      ON_UDP(calls_in_place_survive_loss, .ranks = 3, LOSSY, .settings = "MCCL_ALGO=ring"),
      ON_MIX(calls_in_place_survive_loss, .ranks = 4, .hosts = "0112", LOSSY),
  };
  return RUN_TESTS(tests, argc, argv);
}
