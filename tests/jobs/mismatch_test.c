/* Ranks that make different calls get an error that shows both, and never a wrong result.
 * Labels: alone
 */
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/trial.h"

#define PROMPT_SECONDS 2

struct mismatch {
  struct test_call usual, odd;
  const char *phrases[2];
};

#define COUNTS(kind, usual_count, odd_count)                                                       \
  {                                                                                                \
    {kind, mcclInt32, .count = (usual_count)}, {kind, mcclInt32, .count = (odd_count)}, {          \
#usual_count, #odd_count                                                                     \
    }                                                                                              \
  }
#define ROOTS(kind, elements)                                                                      \
  {                                                                                                \
    {kind, mcclInt32, .count = (elements), .root = 1},                                             \
        {kind, mcclInt32, .count = (elements), .root = 2}, {                                       \
      "root 1", "root 2"                                                                           \
    }                                                                                              \
  }

static const struct mismatch mismatches[] = {
    COUNTS(ALL_REDUCE, 4096, 2048),
    COUNTS(ALL_REDUCE, 37, 0),
    COUNTS(ALL_REDUCE, 0, 37),
    COUNTS(ALL_REDUCE, 37, 150000), /* on either side of a choice of algorithm */
    COUNTS(BROADCAST, 37, 0),
    COUNTS(BROADCAST, 150000, 150001),
    COUNTS(GATHER, 37, 38),
    COUNTS(ALL_TO_ALL, 37, 38),
    ROOTS(BROADCAST, 37),
    ROOTS(REDUCE, 150000),
    ROOTS(SCATTER, 37),
    {{ALL_REDUCE, mcclInt32, .count = 37},
     {ALL_REDUCE, mcclFloat32, .count = 37},
     {"int32", "float32"}},
    {{ALL_REDUCE, mcclInt32, .count = 37},
     {ALL_REDUCE, mcclInt32, mcclMax, .count = 37},
     {"sum", "max"}},
    {{ALL_REDUCE, .count = 37}, {ALL_GATHER, .count = 37}, {"all_reduce", "all_gather"}},
    {{BROADCAST, .count = 37}, {GATHER, .count = 37}, {"broadcast", "gather"}},
};

/* A rank whose own part needs nothing from the odd one may finish, and then fails its next call. */
static mcclResult_t first_error(struct rank *self, mcclResult_t result) {
  return result == mcclSuccess ? mcclBarrier(self->comm, NULL) : result;
}

static void check_mismatch(struct rank *self, const struct mismatch *mismatch, int odd_rank) {
  struct trial *trial =
      trial_create(self, self->index == odd_rank ? &mismatch->odd : &mismatch->usual);
  OK(rank_join(self, &self->comm, NULL));
  rank_meet(self);
  double start = rank_clock(self);
  mcclResult_t result = trial_issue(trial, NULL);
  if (result == mcclSuccess) trial_check(trial);
  FAILS(first_error(self, result), mcclInvalidUsage, TEXT("rank %d", odd_rank),
        mismatch->phrases[0], mismatch->phrases[1]);
  CHECK_BELOW(rank_clock(self) - start, PROMPT_SECONDS);

  mcclResult_t failure;
  OK(mcclCommGetAsyncError(self->comm, &failure));
  CHECK_EQUAL(failure, mcclInvalidUsage);
  FAILS(mcclBarrier(self->comm, NULL), mcclInvalidUsage, mismatch->phrases[0],
        mismatch->phrases[1]);
  OK(mcclCommDestroy(self->comm));
  self->comm = NULL;
  trial_destroy(trial);
}

static void every_kind_of_disagreement_is_found(struct rank *self) {
  for (int i = 0; i < (int)LENGTH(mismatches); i++) {
    int odd_rank = (i + (int)self->job->transports) % self->ranks;
    check_context("mismatch %d on rank %d", i, odd_rank);
    check_mismatch(self, &mismatches[i], odd_rank);
  }
}

/* One call of each pair takes one of Bruck's algorithms. The other does not, or has other
 * owners. */
static void ranks_that_choose_different_algorithms_are_told(struct rank *self) {
  static const struct mismatch choices[] = {
      COUNTS(ALL_REDUCE, 13, 150000), COUNTS(ALL_REDUCE, 1500, 0), COUNTS(REDUCE, 13, 1500),
      COUNTS(ALL_TO_ALL, 5000, 13),   COUNTS(ALL_GATHER, 0, 5000), ROOTS(GATHER, 13),
  };
  for (int i = 0; i < (int)LENGTH(choices); i++) {
    int odd_rank = i * 7 % self->ranks;
    check_context("mismatch %d on rank %d", i, odd_rank);
    check_mismatch(self, &choices[i], odd_rank);
  }
}

static void ranks_that_only_send_or_only_wait_find_out_too(struct rank *self) {
  int value = 0;
  int root = self->job->variant ? self->index : 1 - self->index;
  FAILS(mcclBcast(&value, 1, mcclInt, root, self->comm, NULL), mcclInvalidUsage, "root 0",
        "root 1");
}

static void a_barrier_does_not_match_an_empty_collective(struct rank *self) {
  mcclResult_t result =
      self->index == 0 ? mcclBarrier(self->comm, NULL) : checked_all_reduce(self->comm, 0, 0);
  FAILS(first_error(self, result), mcclInvalidUsage, "barrier", "all_reduce");
}

/* Only rank 1 sends anything, and only to rank 3. */
static mcclResult_t send_one_block(struct rank *self, size_t sent, size_t expected) {
  size_t send_counts[4] = {0}, receive_counts[4] = {0};
  if (self->index == 1) send_counts[3] = sent;
  if (self->index == 3) receive_counts[1] = expected;
  uint32_t *out = pattern_create(sent, 1), *in = allocate(expected, sizeof *in);
  mcclResult_t result =
      mcclAlltoAllv(out, send_counts, NULL, in, receive_counts, NULL, mcclUint32, self->comm, NULL);
  if (self->index == 3) CHECK_EQUAL(result == mcclSuccess, sent == expected);
  if (self->index == 3 && result == mcclSuccess) pattern_check(in, expected, 1);
  free(out);
  free(in);
  return result;
}

static void a_wrong_split_names_the_pair_and_both_sizes(struct rank *self) {
  static const size_t sizes[][2] = {{57, 59}, {59, 57}, {0, 57}, {57, 0}, {262144, 524288}};
  for (size_t i = 0; i < LENGTH(sizes); i++) {
    size_t sent = sizes[i][0], expected = sizes[i][1];
    OK(rank_join(self, &self->comm, NULL));
    OK(send_one_block(self, 0, 0));
    OK(send_one_block(self, sent, sent));
    rank_meet(self);
    FAILS(first_error(self, send_one_block(self, sent, expected)), mcclInvalidUsage, "rank 1",
          "rank 3", TEXT(" %zu", sent), TEXT(" %zu", expected));
    OK(mcclCommDestroy(self->comm));
    self->comm = NULL;
  }
}

enum uneven_form { ALL_GATHER_V, GATHER_V, SCATTER_V, REDUCE_SCATTER_V, UNEVEN_FORMS };

/* Rank 0 believes that the last rank's block has 59 elements, and the others that it has 57. */
static mcclResult_t call_with_disputed_block(struct rank *self, enum uneven_form form) {
  static int in[200], out[200];
  const size_t counts[] = {3, 0, self->index == 0 ? 59 : 57};
  size_t own = counts[self->index];
  switch (form) {
  case ALL_GATHER_V: return mcclAllGatherv(in, own, out, counts, NULL, mcclInt, self->comm, NULL);
  case GATHER_V: return mcclGatherv(in, own, out, counts, NULL, mcclInt, 0, self->comm, NULL);
  case SCATTER_V: return mcclScatterv(in, counts, NULL, out, own, mcclInt, 0, self->comm, NULL);
  default: return mcclReduceScatterv(in, out, counts, mcclInt, mcclSum, self->comm, NULL);
  }
}

static void every_uneven_form_checks_its_counts(struct rank *self) {
  for (enum uneven_form form = 0; form < UNEVEN_FORMS; form++) {
    check_context("form %d", form);
    OK(rank_join(self, &self->comm, NULL));
    rank_meet(self);
    FAILS(first_error(self, call_with_disputed_block(self, form)), mcclInvalidUsage, "rank 0", "57",
          "59");
    OK(mcclCommDestroy(self->comm));
    self->comm = NULL;
  }
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(every_kind_of_disagreement_is_found, .ranks = 4, .manual_start = true),
      ON_SHM(every_kind_of_disagreement_is_found, .ranks = 5, .manual_start = true,
             .settings = "MCCL_ALGO=ring"),
      ON_SHM_AND_UDP(ranks_that_choose_different_algorithms_are_told, .ranks = 33,
                     .manual_start = true),
      ON_SHM_AND_UDP(ranks_that_only_send_or_only_wait_find_out_too, .ranks = 2, .variant = 0),
      ON_SHM_AND_UDP(ranks_that_only_send_or_only_wait_find_out_too, .ranks = 2, .variant = 1),
      ON_ALL_TRANSPORTS(a_barrier_does_not_match_an_empty_collective, .ranks = 3),
      ON_ALL_TRANSPORTS(a_wrong_split_names_the_pair_and_both_sizes, .ranks = 4,
                        .manual_start = true),
      ON_SHM(a_wrong_split_names_the_pair_and_both_sizes, .ranks = 4, .manual_start = true,
             .settings = "MCCL_ALGO=ring"),
      ON_ALL_TRANSPORTS(every_uneven_form_checks_its_counts, .ranks = 3, .manual_start = true),
  };
  return RUN_TESTS(tests, argc, argv);
}
