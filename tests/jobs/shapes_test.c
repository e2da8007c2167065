/* Collectives on the counts and buffers at the edges of what is allowed. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/draw.h"
#include "tests/support/trial.h"
#include "tests/support/usage.h"

static void run_every_collective(struct rank *self, struct test_call call) {
  for (call.collective = ALL_REDUCE; call.collective < COLLECTIVES; call.collective++) {
    call.seed++;
    call.root = (int)(call.seed % (uint64_t)self->ranks);
    trial_run(self, &call);
  }
}

/* A trial passes NULL for every buffer that is empty or unused. */
static void counts_from_zero_to_the_number_of_ranks_work(struct rank *self) {
  for (size_t count = 0; count <= (size_t)self->ranks + 1; count++)
    for (int form = 0; form < 4; form++)
      run_every_collective(self, (struct test_call){.type = mcclFloat32,
                                                    .count = count,
                                                    .in_place = form & 1,
                                                    .uneven = form & 2,
                                                    .seed = count});
}

static void unaligned_buffers_leave_their_neighbours_alone(struct rank *self) {
  static const mcclDataType_t types[] = {mcclInt8, mcclFloat16, mcclFloat32, mcclInt64};
  for (size_t count = 1; count <= 130; count++) {
    struct test_call call = {
        .count = count, .offset = 1, .in_place = count % 3 == 0, .seed = count};
    for (size_t t = 0; t < LENGTH(types); t++) {
      call.type = types[t];
      trial_run(self, &call);
    }
    call.type = types[count % LENGTH(types)];
    run_every_collective(self, call);
  }
}

static void nothing_is_read_past_a_read_only_input(struct rank *self) {
  size_t page = (size_t)getpagesize();
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  CHECK(pages != MAP_FAILED);
  memset(pages, 1, page);
  CHECK(mprotect(pages, page, PROT_READ) == 0 && mprotect(pages + page, page, PROT_NONE) == 0);
  for (size_t count = 1; count <= 130; count++) {
    uint8_t sums[130];
    OK(mcclAllReduce(pages + page - count, sums, count, mcclUint8, mcclSum, self->comm, NULL));
    for (size_t i = 0; i < count; i++) CHECK_EQUAL(sums[i], self->ranks);
  }
  munmap(pages, 2 * page);
}

static void reduce_changes_only_the_roots_output(struct rank *self) {
  for (size_t count = 3; count < MI; count *= 60) {
    int root = (int)(count % 7) % self->ranks;
    uint32_t *input = pattern_create(count, (uint32_t)self->index);
    uint32_t *output = pattern_create(count, 99);
    OK(mcclReduce(input, output, count, mcclUint32, mcclSum, root, self->comm, NULL));
    pattern_check(input, count, (uint32_t)self->index);
    if (self->index != root) pattern_check(output, count, 99);
    OK(mcclReduce(input, input, count, mcclUint32, mcclSum, root, self->comm, NULL));
    if (self->index == root) {
      pattern_check_sum(output, count, 0, self->ranks);
      pattern_check_sum(input, count, 0, self->ranks);
    } else {
      pattern_check(input, count, (uint32_t)self->index);
    }
    free(input);
    free(output);
  }
}

static void every_root_works_for_small_and_pipelined_sizes(struct rank *self) {
  for (int root = 0; root < self->ranks; root++)
    for (size_t count = 1; count < MI; count *= 500) {
      uint32_t *values = pattern_create(count, (uint32_t)self->index);
      OK(mcclBcast(values, count, mcclUint32, root, self->comm, NULL));
      pattern_check(values, count, (uint32_t)root);
      free(values);
    }
}

static void many_ranks_run_every_collective(struct rank *self) {
  run_every_collective(self, (struct test_call){.type = mcclFloat32, .count = 3});
  run_every_collective(self,
                       (struct test_call){.type = mcclBfloat16, .count = 700, .uneven = true});
  OK(checked_all_reduce(self->comm, 100 * KI + 1, 0));
}

static void messages_of_many_tiles_work(struct rank *self) {
  for (int form = 0; form < 3; form++)
    run_every_collective(self, (struct test_call){.type = mcclInt64,
                                                  .count = 40 * KI + 3,
                                                  .in_place = form == 1,
                                                  .uneven = form == 2,
                                                  .displaced = true});
}

static void no_rank_leaves_a_barrier_before_all_have_come(struct rank *self) {
  _Atomic int *arrivals = self->shared;
  for (int round = 0; round < 2 * self->ranks; round++) {
    if (round % self->ranks == self->index) sleep_seconds(0.01);
    arrivals[round]++;
    OK(mcclBarrier(self->comm, NULL));
    CHECK_EQUAL(arrivals[round], self->ranks);
  }
}

static void thousands_of_calls_interleave_on_two_communicators(struct rank *self) {
  mcclComm_t comms[2] = {self->comm};
  OK(rank_join(self, &comms[1], NULL));
  uint64_t state = 7;
  for (uint32_t call = 0; call < 2000; call++) {
    mcclComm_t comm = comms[draw_below(&state, 2)];
    size_t count = draw_size(&state, SANITIZED ? 14 : 16);
    int root = draw_below(&state, 2 * self->ranks);
    if (root >= self->ranks) {
      OK(checked_all_reduce(comm, count, call));
      continue;
    }
    /* Its root can run ahead of the others. */
    uint32_t *values = pattern_create(count, self->index == root ? call : ~call);
    OK(mcclBcast(values, count, mcclUint32, root, comm, NULL));
    pattern_check(values, count, call);
    free(values);
  }
  OK(mcclCommDestroy(comms[1]));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM(counts_from_zero_to_the_number_of_ranks_work, .ranks = 1),
      ON_ALL_TRANSPORTS(counts_from_zero_to_the_number_of_ranks_work, .ranks = 5),
      ON_SHM(counts_from_zero_to_the_number_of_ranks_work, .ranks = 4,
             .settings = "MCCL_ALGO=ring"),
      ON_ALL_TRANSPORTS(unaligned_buffers_leave_their_neighbours_alone, .ranks = 3),
      ON_ALL_TRANSPORTS(nothing_is_read_past_a_read_only_input, .ranks = 3),
      ON_ALL_TRANSPORTS(reduce_changes_only_the_roots_output, .ranks = 4),
      ON_ALL_TRANSPORTS(every_root_works_for_small_and_pipelined_sizes, .ranks = 5),
      ON_ALL_TRANSPORTS(many_ranks_run_every_collective, .ranks = 17),
      ON_ALL_TRANSPORTS(messages_of_many_tiles_work, .ranks = 3, .settings = "MCCL_TILE_BYTES=4k"),
      ON_ALL_TRANSPORTS(no_rank_leaves_a_barrier_before_all_have_come, .ranks = 5),
      ON_ALL_TRANSPORTS(thousands_of_calls_interleave_on_two_communicators, .ranks = 3),
  };
  return RUN_TESTS(tests, argc, argv);
}
