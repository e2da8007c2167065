/* For jobs on a test network whose hosts fall silent, or that recover from a failure. */
#ifndef TESTS_SUPPORT_OUTAGE_H
#define TESTS_SUPPORT_OUTAGE_H

#include "tests/support/bulk.h"
#include "tests/support/job.h"

enum { OUTAGE_COUNT = 5000 };

/* Sets of ranks are bits. */
static inline bool is_among(long ranks, int rank) { return ranks >> rank & 1; }

static inline void unplug_own_host(struct rank *self) {
  testnet_run(self->network, TESTNET_SWITCH,
              TEXT("ip link set port0-%d nomaster", self->hosts[self->index]));
}

static inline void plug_in_own_host(struct rank *self) {
  testnet_run(self->network, TESTNET_SWITCH,
              TEXT("ip link set port0-%d master switch0", self->hosts[self->index]));
}

static inline mcclResult_t sum_until_failure(struct rank *self) {
  mcclResult_t result;
  while ((result = checked_all_reduce(self->comm, OUTAGE_COUNT, 0)) == mcclSuccess)
    sleep_seconds(0.005);
  return result;
}

/* Makes no call meanwhile. */
static inline mcclResult_t await_failure(mcclComm_t comm) {
  mcclResult_t result;
  for (OK(mcclCommGetAsyncError(comm, &result)); result == mcclSuccess; sleep_seconds(0.01))
    OK(mcclCommGetAsyncError(comm, &result));
  return checked_all_reduce(comm, 1, 0);
}

/* Agrees that exactly these ranks have failed, and replaces the communicator by one without them.
 */
static inline void go_on_without(struct rank *self, long expected, int flags) {
  int failed[JOB_MAX_RANKS], count, ranks;
  long found = 0;
  OK(mcclCommAgreeOnFailed(self->comm, failed, &count));
  for (int i = 0; i < count; i++) found |= 1L << failed[i];
  CHECK_EQUAL(found, expected);
  mcclComm_t child;
  OK(mcclCommCount(self->comm, &ranks));
  OK(mcclCommShrink(self->comm, failed, count, &child, NULL, MCCL_SHRINK_ABORT | flags));
  OK(mcclCommDestroy(self->comm));
  self->comm = child;
  int remaining;
  OK(mcclCommCount(child, &remaining));
  CHECK_EQUAL(remaining, ranks - count);
  OK(checked_all_reduce(child, OUTAGE_COUNT, 1));
}

static inline void expect_no_majority(struct rank *self) {
  int failed[JOB_MAX_RANKS], count;
  mcclComm_t child;
  OK(mcclCommAgreeOnFailed(self->comm, failed, &count));
  FAILS(mcclCommShrink(self->comm, failed, count, &child, NULL,
                       MCCL_SHRINK_ABORT | MCCL_SHRINK_MAJORITY),
        mcclRemoteError, "no majority");
}

#endif
