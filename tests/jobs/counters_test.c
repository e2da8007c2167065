/* A communicator whose count of calls passes 2^32, beyond which headers carry only its low bits. */
#include "mccl/comm/comm.h"
#include "tests/support/draw.h"
#include "tests/support/trial.h"

static void nothing_changes_when_the_call_counter_wraps(struct rank *self) {
  progress_lock(&self->comm->progress);
  self->comm->progress.issued = UINT32_MAX - 20;
  progress_unlock(&self->comm->progress);
  uint64_t state = 1;
  for (int i = 0; i < 40; i++) {
    struct test_call call = test_call_draw(&state, self->ranks, 12);
    trial_run(self, &call);
  }
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(nothing_changes_when_the_call_counter_wraps, .ranks = 4),
  };
  return RUN_TESTS(tests, argc, argv);
}
