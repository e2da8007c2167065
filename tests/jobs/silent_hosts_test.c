/* MCCL_HOST_TIMEOUT: hosts that fall silent, and ranks that only seem to. MCCL_TIMEOUT is longer
 * than the job's deadline, so a test hangs if anything waits for it. */
#include <mccl_status.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "tests/support/outage.h"

static void expect_dead_rank(struct rank *self, long among) {
  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  OK(mcclCommGetStatus(self->comm, &status));
  CHECK(status.deadRank >= 0 && is_among(among, status.deadRank));
}

static long dead_ranks(mcclComm_t comm) {
  int dead[JOB_MAX_RANKS], count;
  long found = 0;
  OK(mcclCommGetDeadRanks(comm, dead, &count));
  for (int i = 0; i < count; i++) found |= 1L << dead[i];
  return found;
}

static void lose_hosts(struct rank *self, bool in_call) {
  long victims = self->job->variant;
  OK(checked_all_reduce(self->comm, OUTAGE_COUNT, 0));
  rank_meet(self);
  if (is_among(victims, self->index)) unplug_own_host(self);
  FAILS(in_call ? sum_until_failure(self) : await_failure(self->comm), mcclRemoteError,
        "is unreachable", "10.77.0.", "MCCL_HOST_TIMEOUT");
  if (is_among(victims, self->index)) {
    expect_no_majority(self);
  } else {
    expect_dead_rank(self, victims);
    while (dead_ranks(self->comm) != victims) sleep_seconds(0.01);
    go_on_without(self, victims, MCCL_SHRINK_MAJORITY);
  }
}

static void the_majority_goes_on_after_a_silence_in_a_call(struct rank *self) {
  lose_hosts(self, true);
}

static void the_majority_goes_on_after_a_silence_between_calls(struct rank *self) {
  lose_hosts(self, false);
}

static void neither_half_of_a_partition_goes_on(struct rank *self) {
  rank_meet(self);
  if (self->index < 2)
    testnet_filter(self->network, self->index, "ip saddr { 10.77.0.3, 10.77.0.4 } drop");
  if (self->index >= 2)
    testnet_filter(self->network, self->index, "ip saddr { 10.77.0.1, 10.77.0.2 } drop");
  FAILS(sum_until_failure(self), mcclRemoteError, "is unreachable");
  expect_no_majority(self);
  rank_meet(self);
}

/* TCP resends what it sends, ever more rarely. None of that may put off the verdict, which comes
 * long before the call's own timeout. */
static void a_host_that_sends_but_hears_nothing_is_silent(struct rank *self) {
  OK(mcclCommSetTimeout(self->comm, 8));
  rank_meet(self);
  if (self->index == 0) testnet_filter(self->network, 0, "drop");
  FAILS(sum_until_failure(self), mcclRemoteError, "is unreachable");
  OK(mcclCommSetTimeout(self->comm, 0));
  if (self->index != 0) go_on_without(self, 1, MCCL_SHRINK_MAJORITY);
}

/* Rank 3 is stopped, and the only ranks that had a connection to it fall silent. */
static void a_stopped_rank_between_silent_hosts_is_not_dead(struct rank *self) {
  const long victims = 1 << 2 | 1 << 4;
  rank_meet(self);
  if (self->index == 3) rank_stop_after(self, 0, JOB_DEADLINE_SECONDS);
  if (self->index != 3) rank_await_stop(self, 3);
  if (is_among(victims, self->index)) {
    unplug_own_host(self);
    FAILS(await_failure(self->comm), mcclRemoteError, "is unreachable");
    return;
  }
  FAILS(await_failure(self->comm), mcclRemoteError, "is unreachable");
  if (self->index == 0) sleep_seconds(1.5);
  if (self->index == 0) rank_resume(self, 3);
  go_on_without(self, victims, MCCL_SHRINK_MAJORITY);
}

static void make_buffers_small(struct rank *self) {
  testnet_run(self->network, self->index, "echo 4096 4096 4096 >/proc/sys/net/ipv4/tcp_rmem");
}

/* Each destroy sends it a message, and no new connection can show that its host is there. After
 * eight seconds, TCP's probes of the closed window are further apart than the host timeout. */
static void a_stopped_rank_with_full_buffers_lives_until_its_host_is_silent(struct rank *self) {
  enum { CHILDREN = 300 };
  static mcclComm_t children[CHILDREN];
  for (int i = 0; i < CHILDREN; i++) OK(mcclCommSplit(self->comm, 0, 0, &children[i], NULL));
  if (self->index == 1) {
    testnet_filter(self->network, 1, "tcp flags == syn drop");
    rank_stop_after(self, 0, JOB_DEADLINE_SECONDS);
    rank_await_end(self, 0);
    for (int i = 0; i < CHILDREN; i++) OK(mcclCommAbort(children[i]));
    return;
  }
  rank_await_stop(self, 1);
  for (int i = 0; i < CHILDREN; i++) OK(mcclCommAbort(children[i]));
  sleep_seconds(11);
  testnet_run(self->network, 0, "ss -tno | grep -q 'timer:(persist'");
  mcclResult_t state;
  OK(mcclCommGetAsyncError(self->comm, &state));
  OK(state);
  unplug_own_host(self);
  FAILS(await_failure(self->comm), mcclRemoteError, "rank 1 (", "is unreachable");
  rank_resume(self, 1);
}

static void a_host_that_returns_is_told_that_it_counts_as_dead(struct rank *self) {
  atomic_int *have_failed = self->shared;
  rank_meet(self);
  if (self->index == 0) {
    unplug_own_host(self);
    while (*have_failed < self->ranks - 1) sleep_seconds(0.01);
    plug_in_own_host(self);
    FAILS(sum_until_failure(self), mcclRemoteError, "rank 0 was unreachable", "counts as dead");
    expect_no_majority(self);
    rank_meet(self);
    return;
  }
  FAILS(await_failure(self->comm), mcclRemoteError, "rank 0 (");
  ++*have_failed;
  rank_meet(self);
  go_on_without(self, 1, MCCL_SHRINK_MAJORITY);
}

static void give_rank_0_more_time(struct rank *self) {
  if (self->index == 0) setenv("MCCL_HOST_TIMEOUT", "inf", 1);
}

/* Rank 3 has destroyed one child, is no member of another, and the parent has the longer timeout.
 */
static void each_communicator_has_its_own_timeout_by_default(struct rank *self) {
  mcclComm_t with, without, destroyed;
  OK(mcclCommSplit(self->comm, 0, 0, &with, NULL));
  OK(mcclCommSplit(self->comm, 0, 0, &destroyed, NULL));
  OK(mcclCommSplit(self->comm, self->index == 3, 0, &without, NULL));
  rank_meet(self);
  if (self->index == 3) OK(mcclCommDestroy(destroyed));
  if (self->index != 3) OK(mcclCommSetTimeout(destroyed, 2));
  OK(mcclCommSetTimeout(without, 2));
  OK(mcclCommSetTimeout(with, 2.5));
  sleep_seconds(0.2);
  if (self->index == 3) unplug_own_host(self);
  FAILS(await_failure(with), mcclRemoteError, "is unreachable");
  rank_meet(self);
  if (self->index == 3) plug_in_own_host(self);
  OK(checked_all_reduce(self->comm, OUTAGE_COUNT, 1));
  OK(mcclCommSetTimeout(without, 0));
  OK(checked_all_reduce(without, OUTAGE_COUNT, 1));
  if (self->index != 3) {
    mcclResult_t state;
    OK(mcclCommGetAsyncError(destroyed, &state));
    OK(state);
    OK(mcclCommDestroy(destroyed));
  }
  OK(mcclCommDestroy(with));
  OK(mcclCommDestroy(without));
}

#define HOSTS .network.rails = 1, .settings = "MCCL_HOST_TIMEOUT=2 MCCL_TIMEOUT=600"

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_MIX(the_majority_goes_on_after_a_silence_in_a_call, .ranks = 6, .variant = 0x03, HOSTS),
      ON_UDP(the_majority_goes_on_after_a_silence_between_calls, .ranks = 13, .variant = 0x01e1,
             HOSTS),
      ON_UDP(neither_half_of_a_partition_goes_on, .ranks = 4, HOSTS),
      ON_UDP(a_host_that_sends_but_hears_nothing_is_silent, .ranks = 4, .network.rails = 1,
             .settings = "MCCL_HOST_TIMEOUT=4 MCCL_TIMEOUT=600"),
      ON_UDP(a_stopped_rank_between_silent_hosts_is_not_dead, .ranks = 7, HOSTS),
      ON_UDP(a_stopped_rank_with_full_buffers_lives_until_its_host_is_silent, .ranks = 2, HOSTS,
             .prepare = make_buffers_small),
      ON_UDP(a_host_that_returns_is_told_that_it_counts_as_dead, .ranks = 3, HOSTS,
             .prepare = give_rank_0_more_time),
      ON_UDP(each_communicator_has_its_own_timeout_by_default, .ranks = 6, .network.rails = 1,
             .settings = "MCCL_TIMEOUT=600"),
  };
  return RUN_TESTS(tests, argc, argv);
}
