/* Reductions give exactly the promised bits. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/bulk.h"
#include "tests/support/draw.h"
#include "tests/support/trial.h"

/* Odd, and longer than any unrolled vector loop, so that it has a body and a tail. */
enum { COUNT = 301 };

/* Reduces COUNT copies of `mine`, and returns the one value that they must all become. */
static uint64_t reduce_element(struct rank *self, const struct element_type *type, mcclRedOp_t op,
                               uint64_t mine) {
  uint64_t values[COUNT];
  for (size_t i = 0; i < COUNT; i++) element_store(type, values, i, mine);
  OK(mcclAllReduce(values, values, COUNT, type->id, op, self->comm, NULL));
  for (size_t i = 1; i < COUNT; i++)
    CHECK_EQUAL(element_load(type, values, i), element_load(type, values, 0));
  return element_load(type, values, 0);
}

static double reduce_value(struct rank *self, mcclDataType_t id, mcclRedOp_t op, double mine) {
  const struct element_type *type = element_type_of(id);
  return element_value(type, reduce_element(self, type, op, element_from(type, mine)));
}

static void every_type_and_operator_matches_the_reference(struct rank *self) {
  for (int t = 0; t < ELEMENT_TYPES; t++) {
    const struct element_type *type = &element_types[t];
    for (int o = 0; o < (type->exponent_bits ? ARITHMETIC_OPERATORS : OPERATORS); o++) {
      struct test_call call = {.type = type->id, .op = operators[o], .count = COUNT, .root = 1};
      for (call.collective = ALL_REDUCE; call.collective <= REDUCE_SCATTER; call.collective++) {
        call.seed++;
        trial_run(self, &call);
      }
    }
    trial_run(self, &(struct test_call){.type = type->id, .count = COUNT, .premultiplied = true});
  }
}

static void integers_wrap_and_keep_their_sign(struct rank *self) {
  bool last = self->index == self->ranks - 1;
  CHECK(reduce_value(self, mcclInt16, mcclSum, self->index == 0 || last ? 16384 : 0) == -32768);
  const struct element_type *type = element_type_of(mcclUint64);
  CHECK(reduce_element(self, type, mcclMin, last ? 0 : UINT64_MAX) == 0);
  CHECK(reduce_element(self, type, mcclMax, last ? UINT64_MAX : 0) == UINT64_MAX);
}

static void bfloat16_rounds_once(struct rank *self) {
  for (int large = 0; large < self->ranks; large++)
    CHECK(reduce_value(self, mcclBfloat16, mcclSum, self->index == large ? 256 : 1) == 264);
}

static void check_nan_wins(struct rank *self, const struct element_type *type, mcclRedOp_t op,
                           int nan_rank) {
  uint64_t values[COUNT];
  for (size_t i = 0; i < COUNT; i++) {
    bool is_nan = i % 3 == 0 && self->index == nan_rank;
    element_store(type, values, i, element_from(type, is_nan ? NAN : self->index + 1.0));
  }
  OK(mcclAllReduce(values, values, COUNT, type->id, op, self->comm, NULL));
  for (size_t i = 0; i < COUNT; i++) {
    double value = element_value(type, element_load(type, values, i));
    CHECK(i % 3 == 0 ? isnan(value) : value == (op == mcclMin ? 1 : self->ranks));
  }
}

static void nan_wins_in_min_and_max(struct rank *self) {
  for (int t = 0; t < ELEMENT_TYPES; t++) {
    if (!element_types[t].exponent_bits) continue;
    for (int nan_rank = 0; nan_rank < self->ranks; nan_rank++) {
      check_context("%s, NaN on rank %d", element_types[t].name, nan_rank);
      check_nan_wins(self, &element_types[t], mcclMin, nan_rank);
      check_nan_wins(self, &element_types[t], mcclMax, nan_rank);
    }
  }
}

static void averages_divide_once_and_do_not_overflow(struct rank *self) {
  for (int t = 0; t < ELEMENT_TYPES; t++) {
    const struct element_type *type = &element_types[t];
    check_context("%s", type->name);
    for (size_t count = 1; count < 20000; count = count * 26 + 1)
      trial_run(self, &(struct test_call){.type = type->id, .op = mcclAvg, .count = count});
    if (type->exponent_bits) continue;
    uint64_t largest = UINT64_MAX >> (64 - 8 * type->bytes + type->is_signed);
    CHECK(reduce_element(self, type, mcclAvg, largest) == largest);
    CHECK(reduce_value(self, type->id, mcclAvg, 1) == 1);
  }
  CHECK(reduce_value(self, mcclFloat16, mcclAvg, 65504) == 65504);
  CHECK(reduce_value(self, mcclFloat8e4m3, mcclAvg, 448) == 448);
  CHECK(reduce_value(self, mcclFloat8e5m2, mcclAvg, -57344) == -57344);
  CHECK(reduce_value(self, mcclInt32, mcclAvg, self->index ? 0 : -7) == trunc(-7.0 / self->ranks));
}

static void check_same_bits_inside(struct rank *self, const struct element_type *type,
                                   size_t total) {
  uint64_t input[COUNT], alone[COUNT];
  for (size_t i = 0; i < COUNT; i++) {
    double value = (double)(int32_t)draw_at((uint64_t)self->index, i) * 0x1p-29;
    element_store(type, input, i, element_from(type, value / 3));
  }
  OK(mcclAllReduce(input, alone, COUNT, type->id, mcclSum, self->comm, NULL));

  size_t width = (size_t)type->bytes;
  size_t starts[] = {1, total / 2 - COUNT / 2, total - COUNT};
  char *large = allocate(total, width);
  for (size_t i = 0; i < LENGTH(starts); i++)
    memcpy(large + starts[i] * width, input, COUNT * width);
  OK(mcclAllReduce(large, large, total, type->id, mcclSum, self->comm, NULL));
  for (size_t i = 0; i < LENGTH(starts); i++)
    CHECK(memcmp(large + starts[i] * width, alone, COUNT * width) == 0);
  free(large);
}

static void bits_depend_on_neither_count_nor_offset(struct rank *self) {
  static const mcclDataType_t types[] = {mcclFloat32, mcclBfloat16, mcclFloat64};
  for (size_t t = 0; t < LENGTH(types); t++)
    for (size_t total = 1001; total < MI; total *= 9) {
      check_context("type %d inside %zu elements", types[t], total);
      check_same_bits_inside(self, element_type_of(types[t]), total);
    }
}

/* Random bytes hold NaNs with payloads, infinities, subnormals and both zeros. */
static void all_ranks_get_the_same_bits_from_any_input(struct rank *self) {
  const size_t words = (size_t)self->job->variant;
  uint64_t *mine = allocate(words, sizeof *mine), *first = allocate(words, sizeof *first);
  for (int t = 0; t < ELEMENT_TYPES; t++)
    for (int o = 0; o < ARITHMETIC_OPERATORS && element_types[t].exponent_bits; o++) {
      const struct element_type *type = &element_types[t];
      check_context("%s, operator %d", type->name, operators[o]);
      for (size_t i = 0; i < words; i++) mine[i] = draw_at((uint64_t)self->index, i);
      OK(mcclAllReduce(mine, mine, words * 8 / (size_t)type->bytes, type->id, operators[o],
                       self->comm, NULL));
      OK(mcclBroadcast(mine, first, words, mcclUint64, 0, self->comm, NULL));
      CHECK(memcmp(mine, first, words * sizeof *mine) == 0);
    }
  free(mine);
  free(first);
}

static void set_scalar(void *scalar) { *(float *)scalar = 3; }

static void a_scalar_is_read_when_its_residence_says(struct rank *self) {
  float scalar = 2, one = 1, early, late;
  mcclRedOp_t immediate, deferred;
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  OK(mcclRedOpCreatePreMulSum(&immediate, &scalar, mcclFloat, mcclScalarHostImmediate, self->comm));
  OK(mcclRedOpCreatePreMulSum(&deferred, &scalar, mcclFloat, mcclScalarDevice, self->comm));
  OK(mcclLaunchHostFunc(stream, set_scalar, &scalar));
  OK(mcclAllReduce(&one, &early, 1, mcclFloat, immediate, self->comm, stream));
  OK(mcclAllReduce(&one, &late, 1, mcclFloat, deferred, self->comm, stream));
  OK(mcclRedOpDestroy(immediate, self->comm));
  OK(mcclRedOpDestroy(deferred, self->comm));
  OK(mcclStreamDestroy(stream));
  CHECK_EQUAL(early, 2 * self->ranks);
  CHECK_EQUAL(late, 3 * self->ranks);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(every_type_and_operator_matches_the_reference, .ranks = 5),
      ON_SHM(every_type_and_operator_matches_the_reference, .ranks = 3,
             .settings = "MCCL_ALGO=ring"),
      ON_ALL_TRANSPORTS(integers_wrap_and_keep_their_sign, .ranks = 3),
      ON_ALL_TRANSPORTS(bfloat16_rounds_once, .ranks = 9),
      ON_ALL_TRANSPORTS(nan_wins_in_min_and_max, .ranks = 4),
      ON_SHM_AND_UDP(averages_divide_once_and_do_not_overflow, .ranks = 1),
      ON_SHM_AND_UDP(averages_divide_once_and_do_not_overflow, .ranks = 2),
      ON_ALL_TRANSPORTS(averages_divide_once_and_do_not_overflow, .ranks = 3),
      ON_ALL_TRANSPORTS(bits_depend_on_neither_count_nor_offset, .ranks = 5),
      ON_ALL_TRANSPORTS(all_ranks_get_the_same_bits_from_any_input, .ranks = 4, .variant = 101),
      ON_SHM(all_ranks_get_the_same_bits_from_any_input, .ranks = 2, .variant = 20001),
      ON_SHM(all_ranks_get_the_same_bits_from_any_input, .ranks = 3, .variant = 2001,
             .settings = "MCCL_ALGO=ring"),
      ON_ALL_TRANSPORTS(a_scalar_is_read_when_its_residence_says, .ranks = 3),
  };
  return RUN_TESTS(tests, argc, argv);
}
