/* Jobs with enough ranks for the logarithmic algorithms. tests/unit/plan/choice_test.c checks that
 * jobs of these shapes do choose them.
 * Labels: alone
 */
#include "tests/support/draw.h"
#include "tests/support/trial.h"

static void every_collective_is_right_at_every_small_size(struct rank *self) {
  static const size_t counts[] = {0, 1, 17, 130};
  struct test_call call = {.type = mcclFloat32, .offset = 1};
  for (size_t i = 0; i < LENGTH(counts); i++) {
    for (call.collective = ALL_REDUCE; call.collective < COLLECTIVES; call.collective++) {
      call.count = counts[i];
      call.in_place = ++call.seed % 3 == 0;
      call.root = (int)(call.seed * 11 % (uint64_t)self->ranks);
      trial_run(self, &call);
    }
  }
}

static void random_types_operators_and_forms_are_right(struct rank *self) {
  uint64_t state = (uint64_t)self->ranks;
  for (int i = 0; i < 60; i++) {
    struct test_call call = test_call_draw(&state, self->ranks, 6);
    trial_run(self, &call);
  }
}

/* The reference adds in the promised order, so these sizes show it for each algorithm in turn. */
static void sums_have_the_same_bits_at_every_size(struct rank *self) {
  static const mcclDataType_t types[] = {mcclFloat32, mcclBfloat16, mcclFloat8e4m3};
  struct test_call call = {.root = self->ranks - 2};
  for (call.count = 3; call.count < 20000; call.count = call.count * 8 + 1) {
    call.type = types[++call.seed % LENGTH(types)];
    call.op = call.seed % 2 ? mcclSum : mcclAvg;
    call.premultiplied = call.seed % 4 == 1;
    for (call.collective = ALL_REDUCE; call.collective <= REDUCE; call.collective++)
      trial_run(self, &call);
  }
}

/* Hosts of five, three and two ranks, some interleaved, and many of one. */
#define UNEVEN .ranks = 61, .hosts = "0001020345567899:;<=>?@ABCDEFGHIJKLMNOPQRSTUVWXYZ[]^_`abcde11"

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM_AND_UDP(every_collective_is_right_at_every_small_size, .ranks = 37),
      ON_MIX(every_collective_is_right_at_every_small_size, UNEVEN),
      ON_SHM(every_collective_is_right_at_every_small_size, .ranks = 33,
             .settings = "MCCL_TILE_BYTES=4k"),
      ON_SHM(random_types_operators_and_forms_are_right, .ranks = 35),
      ON_MIX(random_types_operators_and_forms_are_right, UNEVEN),
      ON_SHM_AND_UDP(sums_have_the_same_bits_at_every_size, .ranks = 37),
      ON_MIX(sums_have_the_same_bits_at_every_size, UNEVEN),
  };
  return RUN_TESTS(tests, argc, argv);
}
