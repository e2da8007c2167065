/* The control plane alone: deaths, floods, questions and goodbyes.
 * Labels: threads
 */
#include <stdatomic.h>
#include <unistd.h>

#include "mccl/control/control.h"
#include "tests/support/member.h"

enum { LEFT = -1, REPORT_BASE = 100 };

struct watcher {
  int rank;
  struct control *control;
  struct error failure;
  atomic_int failures;
  atomic_int reports[JOB_MAX_RANKS];
};

static void on_failure(void *context, const struct error *error) {
  struct watcher *watcher = context;
  watcher->failure = *error;
  watcher->failures++;
}

static void describe(void *context, struct control_report *report) {
  report->words[7] = REPORT_BASE + ((struct watcher *)context)->rank;
}

static void on_report(void *context, int rank, const struct control_report *report) {
  ((struct watcher *)context)->reports[rank] = report ? (int)report->words[7] : LEFT;
}

static mcclResult_t try_start(struct rank *self, struct watcher *watcher) {
  *watcher = (struct watcher){.rank = self->index};
  struct control_hooks hooks = {watcher, on_failure, describe, on_report};
  struct member member;
  mcclUniqueId id = rank_share_id(self);
  OK(member_join_as(&member, &id, self->index, self->ranks));
  mcclResult_t result = control_start(member.bootstrap, &member.membership, &member.settings,
                                      &hooks, &watcher->control);
  bootstrap_leave(member.bootstrap, result);
  return result;
}

static void start(struct rank *self, struct watcher *watcher) {
  OK(try_start(self, watcher));
  rank_meet(self);
}

static int await(atomic_int *value) {
  while (*value == 0) sleep_seconds(0.001);
  return *value;
}

static void expect_failure(struct watcher *watcher, mcclResult_t code, const char *phrase) {
  await(&watcher->failures);
  control_stop(watcher->control);
  CHECK_EQUAL(watcher->failures, 1);
  FAILS(error_rethrow(&watcher->failure), code, phrase);
}

static void every_rank_answers_and_leaving_is_no_failure(struct rank *self) {
  struct watcher watcher;
  start(self, &watcher);
  for (int rank = 0; rank < self->ranks; rank++) control_ask(watcher.control, rank);
  for (int rank = 0; rank < self->ranks; rank++)
    CHECK_EQUAL(await(&watcher.reports[rank]), REPORT_BASE + rank);
  rank_meet(self);
  for (int rank = 0; rank < self->index; rank++) {
    rank_await_end(self, rank);
    watcher.reports[rank] = 0;
    control_ask(watcher.control, rank);
  }
  for (int rank = 0; rank < self->index; rank++) CHECK_EQUAL(await(&watcher.reports[rank]), LEFT);
  control_stop(watcher.control);
  CHECK_EQUAL(watcher.failures, 0);
}

static void a_death_reaches_all_though_a_child_lives_on(struct rank *self) {
  struct watcher watcher;
  start(self, &watcher);
  if (self->index == 0 && fork() == 0) pause();
  if (self->index == 0) rank_die(self);
  expect_failure(&watcher, mcclRemoteError, "rank 0 (");
}

static void a_flood_outruns_the_goodbye(struct rank *self) {
  struct watcher watcher;
  start(self, &watcher);
  if (self->index == 1) {
    control_flood(watcher.control, &(struct error){.code = mcclTimeout, .text = "a flooded error"});
    control_stop(watcher.control);
  } else {
    expect_failure(&watcher, mcclTimeout, "a flooded error");
  }
}

static void the_ring_closes_over_ranks_that_left(struct rank *self) {
  struct watcher watcher;
  start(self, &watcher);
  if (self->index % 2) {
    control_stop(watcher.control);
    return;
  }
  for (int rank = 1; rank < self->ranks; rank += 2) rank_await_end(self, rank);
  if (self->index == 0) {
    control_flood(watcher.control, &(struct error){.code = mcclTimeout, .text = "a flooded error"});
    rank_await_end(self, 2);
    control_stop(watcher.control);
  } else {
    expect_failure(&watcher, mcclTimeout, "a flooded error");
  }
}

static void close_control_ports(struct rank *self) {
  if (self->index == 1) testnet_filter(self->network, 1, "tcp flags == syn drop");
}

static void a_pair_that_cannot_talk_is_named(struct rank *self) {
  struct watcher watcher;
  FAILS(try_start(self, &watcher), mcclRemoteError, "rank 0 cannot reach rank 1",
        "10.77.0.2:", "firewall");
}

#define HOSTS(...) .transports = FABRIC_UDP, .network = {.rails = __VA_ARGS__}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      MEMBERS(every_rank_answers_and_leaving_is_no_failure, .ranks = 1),
      MEMBERS(every_rank_answers_and_leaving_is_no_failure, .ranks = 4),
      MEMBERS(every_rank_answers_and_leaving_is_no_failure, .ranks = 4,
              HOSTS(2, .families = DUAL_STACK), .settings = "MCCL_PORT_RANGE=47000-47009"),
      MEMBERS(a_death_reaches_all_though_a_child_lives_on, .ranks = 8),
      MEMBERS(a_death_reaches_all_though_a_child_lives_on, .ranks = 4, HOSTS(1)),
      MEMBERS(a_flood_outruns_the_goodbye, .ranks = 8),
      MEMBERS(a_flood_outruns_the_goodbye, .ranks = 4, HOSTS(1)),
      MEMBERS(the_ring_closes_over_ranks_that_left, .ranks = 6),
      MEMBERS(a_pair_that_cannot_talk_is_named, .ranks = 3, HOSTS(1),
              .prepare = close_control_ports, .settings = "MCCL_TIMEOUT=2"),
  };
  return RUN_TESTS(tests, argc, argv);
}
