/* The counters and the record of calls, from the C API. */
#include <mccl_status.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

static void the_record_keeps_the_latest_calls(struct rank *self) {
  for (uint32_t call = 0; call < 20; call++) OK(checked_all_reduce(self->comm, 100, call));
  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  OK(mcclCommGetStatus(self->comm, &status));
  CHECK_EQUAL(status.rank, self->index);
  CHECK_EQUAL(status.calls, 20);
  CHECK_EQUAL(status.payloadBytes, 20 * 400);
  CHECK_EQUAL(status.shmPeers + status.udpPeers, self->ranks - 1);
  CHECK_EQUAL(status.bytesSent > 0, status.udpPeers > 0);
  CHECK_EQUAL(status.call[0], 0);
  CHECK_SAYS(status.recentCalls, "all_reduce #5 (", "#20 (count 100, uint32, sum): finished");
  CHECK(!strstr(status.recentCalls, "#4 "));

  status.size = 0;
  FAILS(mcclCommGetStatus(self->comm, &status), mcclInvalidArgument, "MCCL_STATUS_INITIALIZER");
}

struct tally {
  uint64_t id;
  int ranks;
};

static void count_rank(const mcclStatus_t *status, void *context) {
  struct tally *tally = context;
  tally->ranks += status->id == tally->id;
}

static void every_rank_on_the_host_is_found(struct rank *self) {
  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  OK(mcclCommGetStatus(self->comm, &status));
  CHECK_EQUAL(status.pid, getpid());
  struct tally tally = {.id = status.id};
  OK(mcclVisitRanks(count_rank, &tally));
  CHECK_EQUAL(tally.ranks, self->ranks);
  rank_meet(self);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_EVERY_FABRIC(the_record_keeps_the_latest_calls, .ranks = 4),
      ON_MIX(every_rank_on_the_host_is_found, .ranks = 3),
  };
  return RUN_TESTS(tests, argc, argv);
}
