/* One checked collective call. Every rank derives all inputs from a seed, works out with the
 * reference what its own buffers must hold afterwards, and compares all of them: output, input,
 * gaps and the bytes around. */
#ifndef TESTS_SUPPORT_TRIAL_H
#define TESTS_SUPPORT_TRIAL_H

#include "tests/support/job.h"
#include "tests/support/reference.h"

enum test_collective {
  ALL_REDUCE,
  REDUCE,
  REDUCE_SCATTER,
  BROADCAST,
  ALL_GATHER,
  GATHER,
  SCATTER,
  ALL_TO_ALL,
  COLLECTIVES
};

/* The same on all ranks. Fields that a collective has no use for are ignored. */
struct test_call {
  enum test_collective collective;
  mcclDataType_t type;
  mcclRedOp_t op;
  size_t count; /* of one block; in an uneven form, the most that one can have */
  int root;
  bool uneven;        /* the v form, with a quarter of the blocks empty */
  bool displaced;     /* uneven blocks lie in reverse order, with gaps */
  bool premultiplied; /* a sum, with a factor for each rank */
  bool in_place;
  int offset; /* of the buffers from a cache line's start, in elements */
  uint64_t seed;
};

/* Any call, with a count below 2^count_bits. Ranks with the same state draw the same. */
struct test_call test_call_draw(uint64_t *state, int ranks, int count_bits);

struct trial;

/* `self` gives the communicator, rank and hosts, and must outlast the trial. */
struct trial *trial_create(const struct rank *self, const struct test_call *call);
mcclResult_t trial_issue(struct trial *trial, mcclStream_t stream);
/* Once the call has finished. */
void trial_check(const struct trial *trial);
void trial_destroy(struct trial *trial);

/* All four, blocking. The call must succeed. */
void trial_run(const struct rank *self, const struct test_call *call);

#endif
