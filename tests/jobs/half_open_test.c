/* A communicator that has its context, but whose start-up fails before it is open. */
#include "mccl/comm/comm.h"
#include "tests/support/bulk.h"
#include "tests/support/job.h"

static void its_failure_is_kept_from_the_progress_thread(struct rank *self) {
  struct context *context = self->comm->context;
  struct mcclComm *comm;
  OK(comm_create(&comm, &self->comm->config, &context->settings));
  CHECK(context_enter(context));
  comm_use_context(comm, context);
  health_fail(&comm->health, error_raise(mcclRemoteError, "a rank died during start-up"));
  sleep_seconds(3.0 * CHECK_INTERVAL_NS / NS_PER_S);
  comm_discard(comm);
  OK(checked_all_reduce(self->comm, 100, 0));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM_AND_UDP(its_failure_is_kept_from_the_progress_thread, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
