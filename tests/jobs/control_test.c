/* The control plane alone: deaths, floods, questions and goodbyes.
 * Labels: threads
 */
#include <malloc.h>
#include <stdatomic.h>
#include <unistd.h>

#include "mccl/control/control.h"
#include "tests/support/member.h"
#include "tests/support/usage.h"
#include "transport/os/clock.h"

enum { LEFT = -1, REPORT_BASE = 100 };

struct watcher {
  int rank;
  struct control *control;
  struct control_group *group;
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

static mcclResult_t try_start(struct rank *self, struct control **control) {
  struct member member;
  mcclUniqueId id = rank_share_id(self);
  OK(member_join_as(&member, &id, self->index, self->ranks));
  mcclResult_t result =
      control_start(member.bootstrap, &member.membership, &member.settings, control, NULL);
  bootstrap_leave(member.bootstrap, result);
  return result;
}

/* `members` has a digit for each rank, which is its process; NULL means all processes. In a process
 * that is no member, the watcher's group is NULL. */
static void open_group(struct rank *self, struct control *control, struct watcher *watcher,
                       uint64_t id, const char *members) {
  int process_of[JOB_MAX_RANKS];
  struct control_group_options options = {.id = id,
                                          .rank = -1,
                                          .ranks = members ? (int)strlen(members) : self->ranks,
                                          .process_of = process_of,
                                          .hooks = {.context = watcher,
                                                    .on_failure = on_failure,
                                                    .describe = describe,
                                                    .on_report = on_report}};
  for (int rank = 0; rank < options.ranks; rank++) {
    process_of[rank] = members ? members[rank] - '0' : rank;
    if (process_of[rank] == self->index) options.rank = rank;
  }
  *watcher = (struct watcher){.rank = options.rank, .control = control};
  if (options.rank >= 0) OK(control_group_open(control, &options, &watcher->group));
}

static void start(struct rank *self, struct watcher *watcher) {
  struct control *control;
  OK(try_start(self, &control));
  open_group(self, control, watcher, 0, NULL);
  rank_meet(self);
}

static void open_child(struct rank *self, struct watcher *parent, struct watcher *child,
                       uint64_t id, const char *members) {
  open_group(self, parent->control, child, id, members);
  rank_meet(self);
}

static void close_group(struct watcher *watcher) {
  control_group_close(watcher->group);
  watcher->group = NULL;
}

static void stop(struct watcher *watcher) {
  close_group(watcher);
  control_stop(watcher->control);
}

static const struct error flooded = {.code = mcclTimeout, .text = "a flooded error"};

static int await(atomic_int *value) {
  while (*value == 0) sleep_seconds(0.001);
  return *value;
}

static void expect_failure(struct watcher *watcher, mcclResult_t code, const char *phrase) {
  await(&watcher->failures);
  stop(watcher);
  CHECK_EQUAL(watcher->failures, 1);
  FAILS(error_rethrow(&watcher->failure), code, phrase);
}

static void every_rank_answers_and_leaving_is_no_failure(struct rank *self) {
  struct watcher watcher;
  start(self, &watcher);
  for (int rank = 0; rank < self->ranks; rank++) control_ask(watcher.group, rank);
  for (int rank = 0; rank < self->ranks; rank++)
    CHECK_EQUAL(await(&watcher.reports[rank]), REPORT_BASE + rank);
  rank_meet(self);
  for (int rank = 0; rank < self->index; rank++) {
    rank_await_end(self, rank);
    watcher.reports[rank] = 0;
    control_ask(watcher.group, rank);
  }
  for (int rank = 0; rank < self->index; rank++) CHECK_EQUAL(await(&watcher.reports[rank]), LEFT);
  stop(&watcher);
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
    control_flood(watcher.group, &flooded);
    stop(&watcher);
  } else {
    expect_failure(&watcher, mcclTimeout, "a flooded error");
  }
}

static void the_ring_closes_over_ranks_that_left(struct rank *self) {
  struct watcher watcher;
  start(self, &watcher);
  if (self->index % 2) {
    stop(&watcher);
    return;
  }
  for (int rank = 1; rank < self->ranks; rank += 2) rank_await_end(self, rank);
  if (self->index == 0) {
    control_flood(watcher.group, &flooded);
    rank_await_end(self, 2);
    stop(&watcher);
  } else {
    expect_failure(&watcher, mcclTimeout, "a flooded error");
  }
}

static int ask(struct watcher *watcher, int rank) {
  watcher->reports[rank] = 0;
  control_ask(watcher->group, rank);
  return await(&watcher->reports[rank]);
}

static void expect_group_failure(struct watcher *watcher, mcclResult_t code, const char *phrase) {
  if (!watcher->group) return;
  CHECK_EQUAL(await(&watcher->failures), 1);
  FAILS(error_rethrow(&watcher->failure), code, phrase);
  close_group(watcher);
}

static void stop_healthy(struct rank *self, struct watcher *watcher) {
  rank_meet(self);
  stop(watcher);
  CHECK_EQUAL(watcher->failures, 0);
}

/* No two members of the child are neighbours on the context's ring. */
static void a_flood_fails_one_group_and_passes_members_that_left(struct rank *self) {
  struct watcher world, child;
  start(self, &world);
  open_child(self, &world, &child, 1, "04826");
  if (self->index == 4 || self->index == 6) close_group(&child);
  rank_meet(self);
  if (self->index == 0) control_flood(child.group, &flooded);
  if (self->index == 0) close_group(&child);
  expect_group_failure(&child, mcclTimeout, "a flooded error");
  CHECK_EQUAL(ask(&world, 0), REPORT_BASE);
  stop_healthy(self, &world);
}

static void a_flood_passes_a_stopped_member(struct rank *self) {
  struct watcher world, child;
  start(self, &world);
  open_child(self, &world, &child, 1, "0246");
  if (self->index == 2) rank_stop_after(self, 0, JOB_DEADLINE_SECONDS);
  if (self->index == 0) rank_await_stop(self, 2);
  if (self->index == 0) control_flood(child.group, &flooded);
  if (self->index == 0) close_group(&child);
  expect_group_failure(&child, mcclTimeout, "a flooded error");
  if (self->index == 4) rank_resume(self, 2);
  stop_healthy(self, &world);
}

static void a_death_fails_just_the_groups_that_contain_the_process(struct rank *self) {
  struct watcher world, with, without, later;
  start(self, &world);
  open_child(self, &world, &with, 1, "310");
  open_child(self, &world, &without, 2, "021");
  if (self->index == 3) rank_die(self);
  expect_group_failure(&world, mcclRemoteError, "rank 3 (");
  expect_group_failure(&with, mcclRemoteError, "rank 0 (");
  open_child(self, &world, &later, 3, "2301");
  expect_group_failure(&later, mcclRemoteError, "rank 1 (");
  CHECK(later.failure.is_death && later.failure.dead_rank == 1);
  CHECK_EQUAL(ask(&without, 1), REPORT_BASE + 1);
  stop_healthy(self, &without);
}

static void a_child_outlives_its_parent_and_the_other_processes(struct rank *self) {
  struct watcher world, child;
  start(self, &world);
  open_child(self, &world, &child, 1, "420");
  close_group(&world);
  if (!child.group) {
    stop(&world);
    return;
  }
  for (int rank = 1; rank < self->ranks; rank += 2) rank_await_end(self, rank);
  for (int rank = 0; rank < 3; rank++) CHECK_EQUAL(ask(&child, rank), REPORT_BASE + rank);
  CHECK(!control_is_deserted(child.group));
  CHECK_EQUAL(child.failures, 0);
  rank_meet(self);
  if (self->index == 2) rank_die(self);
  expect_failure(&child, mcclRemoteError, "rank 1 (");
}

static void a_member_that_closed_the_group_has_left_it(struct rank *self) {
  struct watcher world, child;
  start(self, &world);
  open_child(self, &world, &child, 1, "3120");
  if (self->index != 0) close_group(&child);
  rank_meet(self);
  if (self->index == 0) {
    CHECK_EQUAL(ask(&child, 1), LEFT);
    CHECK_EQUAL(control_first_gone(child.group, &(struct rank_set){{0x0e}}), 1);
    while (!control_is_deserted(child.group)) sleep_seconds(0.001);
    CHECK_EQUAL(ask(&world, 1), REPORT_BASE + 1);
    CHECK_EQUAL(child.failures, 0);
    close_group(&child);
  }
  stop_healthy(self, &world);
}

/* Rank 0, the first coordinator, closes the group after the others have called, and rank 2 before.
 * The timeout is longer than the job's deadline. */
static void consensus_does_not_wait_for_members_that_closed(struct rank *self) {
  struct watcher world, child;
  start(self, &world);
  open_child(self, &world, &child, 1, "41302");
  if (child.rank == 2) close_group(&child);
  rank_meet(self);
  if (child.rank == 0) sleep_seconds(0.2);
  if (child.rank != 0 && child.rank != 2) {
    struct decision decision;
    OK(control_agree(child.group, &(struct consensus_group){PURPOSE_FAILED_RANKS, {{0x1f}}},
                     &(struct vote){0}, 1000 * NS_PER_S, (struct waiting_hook){0}, &decision));
    CHECK(rank_set_equal(&decision.gone, &(struct rank_set){{0x05}}));
    CHECK(rank_set_is_empty(&decision.late));
  }
  close_group(&child);
  stop_healthy(self, &world);
}

/* Rank 1 plays the far side of a partition that has just healed. It opens the group late, so that
 * its verdict comes when rank 3 has voted and has nothing more to send. It has another process as
 * rank 3, so that the real one does not hear the verdict. */
static void a_voter_that_counts_as_lost_does_not_wait_for_the_coordinator(struct rank *self) {
  static const struct error verdict = {
      .code = mcclRemoteError, .text = "rank 3 is unreachable", .is_death = true, .dead_rank = 3};
  struct watcher world, child = {0};
  start(self, &world);
  if (self->index != 1) open_group(self, world.control, &child, 1, "0123");
  rank_meet(self);
  if (self->index == 0) control_flood(child.group, &flooded);
  if (child.group && self->index != 0) await(&child.failures);
  if (child.group) CHECK_EQUAL(ask(&child, 1), LEFT);
  rank_meet(self);
  if (self->index == 3) {
    struct decision decision;
    OK(control_agree(child.group, &(struct consensus_group){PURPOSE_FAILED_RANKS, {{0x0d}}},
                     &(struct vote){0}, 1000 * NS_PER_S, (struct waiting_hook){0}, &decision));
    CHECK(rank_set_equal(&decision.gone, &(struct rank_set){{0x05}}));
  } else if (self->index == 1) {
    sleep_seconds(0.3);
    open_group(self, world.control, &child, 1, "0124");
    control_flood(child.group, &verdict);
  }
  rank_meet(self);
  close_group(&child);
  stop_healthy(self, &world);
}

static void a_thousand_groups_leave_nothing_behind(struct rank *self) {
  enum { GROUPS = 1000, SLACK_BYTES = 32 * GROUPS };
  static struct watcher children[GROUPS];
  struct watcher world;
  start(self, &world);
  long descriptors = usage_descriptors(), threads = usage_threads();
  size_t bytes = 0;
  /* The first round lets the connections' buffers grow. */
  for (int round = 0; round < 2; round++) {
    for (int i = 0; i < GROUPS; i++)
      open_group(self, world.control, &children[i], (uint64_t)1 + round * GROUPS + i, NULL);
    rank_meet(self);
    /* Start-up may have released some of its own since. */
    CHECK(usage_descriptors() <= descriptors);
    CHECK(usage_threads() <= threads);
    for (int i = 0; i < GROUPS; i++) {
      if (i % 2 && self->index == 0) control_flood(children[i].group, &flooded);
      if (i % 2 && self->index != 0) await(&children[i].failures);
      close_group(&children[i]);
      CHECK_EQUAL(children[i].failures, i % 2 && self->index != 0);
    }
    rank_meet(self);
    for (int rank = 0; rank < self->ranks; rank++) ask(&world, rank);
    if (round == 0) bytes = mallinfo2().uordblks;
  }
  while (mallinfo2().uordblks > bytes + SLACK_BYTES) sleep_seconds(0.001);
  stop_healthy(self, &world);
}

static void a_rank_that_all_ask_keeps_few_descriptors(struct rank *self) {
  enum { GROUPS = 3, ROUNDS = 3, KEPT = 8 };
  struct watcher world, children[GROUPS];
  start(self, &world);
  for (int i = 0; i < GROUPS; i++) open_child(self, &world, &children[i], 1 + i, NULL);
  long descriptors = usage_descriptors();
  rank_meet(self);
  for (int round = 0; round < ROUNDS; round++)
    for (int i = 0; i < GROUPS; i++) CHECK_EQUAL(ask(&children[i], 0), REPORT_BASE);
  rank_meet(self);
  while (usage_descriptors() > descriptors + KEPT) sleep_seconds(0.001);
  for (int i = 0; i < GROUPS; i++) close_group(&children[i]);
  stop_healthy(self, &world);
}

/* Once it has reached the rendezvous, rank 1 can neither make nor accept a connection. */
static void a_pair_that_cannot_talk_is_named(struct rank *self) {
  struct member member;
  struct control *control;
  mcclUniqueId id = rank_share_id(self);
  OK(member_join_as(&member, &id, self->index, self->ranks));
  if (self->index == 1) testnet_filter(self->network, 1, "tcp flags & syn == syn drop");
  rank_meet(self);
  mcclResult_t result =
      control_start(member.bootstrap, &member.membership, &member.settings, &control, NULL);
  bootstrap_leave(member.bootstrap, result);
  FAILS(result, mcclRemoteError, "rank 0 cannot reach rank 1|rank 1 cannot reach rank 2",
        "10.77.0.", "firewall");
}

#define HOSTS(...) .transports = TRANSPORTS_UDP, .network = {.rails = __VA_ARGS__}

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
      MEMBERS(a_flood_fails_one_group_and_passes_members_that_left, .ranks = 10),
      MEMBERS(a_flood_passes_a_stopped_member, .ranks = 8),
      MEMBERS(a_death_fails_just_the_groups_that_contain_the_process, .ranks = 4),
      MEMBERS(a_child_outlives_its_parent_and_the_other_processes, .ranks = 6),
      MEMBERS(a_member_that_closed_the_group_has_left_it, .ranks = 4),
      MEMBERS(consensus_does_not_wait_for_members_that_closed, .ranks = 5),
      MEMBERS(a_voter_that_counts_as_lost_does_not_wait_for_the_coordinator, .ranks = 5),
      MEMBERS(a_thousand_groups_leave_nothing_behind, .ranks = 3),
      MEMBERS(a_rank_that_all_ask_keeps_few_descriptors, .ranks = 24),
      MEMBERS(a_rank_that_all_ask_keeps_few_descriptors, .ranks = 16, HOSTS(1)),
      MEMBERS(a_pair_that_cannot_talk_is_named, .ranks = 3, HOSTS(1), .settings = "MCCL_TIMEOUT=2"),
  };
  return RUN_TESTS(tests, argc, argv);
}
