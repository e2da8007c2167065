/* Start-up of jobs so large that ranks relay for one another.
 * Labels: alone
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "mccl/bootstrap/relay.h"
#include "mccl/bootstrap/relay_tree.h"
#include "tests/support/bulk.h"
#include "tests/support/member.h"
#include "tests/support/usage.h"

enum { RANKS = JOB_MAX_RANKS };
enum place { LEAF, RELAY };

static void a_tree_of_the_most_ranks_is_shallow_and_narrow(void **state) {
  (void)state;
  static struct relay_tree tree;
  static int depth[MCCL_MAX_RANKS], children[MCCL_MAX_RANKS];
  int roots = 0;
  for (int rank = 0; rank < MCCL_MAX_RANKS; rank++) {
    int parent = relay_tree_place(&tree, true);
    assert_true(parent < rank);
    depth[rank] = parent == NO_PARENT ? 1 : depth[parent] + 1;
    assert_in_range(parent == NO_PARENT ? ++roots : ++children[parent], 1, RELAY_MAX_CHILDREN);
    assert_in_range(depth[rank], 1, 3);
    relay_tree_offer(&tree, true, rank, parent != NO_PARENT);
  }
  assert_int_equal(relay_tree_place(&tree, false), NO_PARENT);
}

/* Unless `variant` is 0, a rank may open only that many descriptors. */
static void all_start(struct rank *self) {
  rlim_t limit = (rlim_t)(usage_descriptors() + self->job->variant);
  if (self->job->variant) CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, limit}), 0);
  OK(mcclCommInitFromEnv(&self->comm, NULL));
  expect_working(self->comm, self->index, self->ranks, 1);
}

static void large_parts_arrive_in_start_ups_in_a_row(struct rank *self) {
  rank_set_launcher_variables(self);
  uint8_t mine[PART_MAX_BYTES], *all = allocate(RANKS, sizeof mine);
  for (int round = 0; round < 2; round++) {
    struct member member;
    OK(member_join_launch(&member));
    memset(mine, self->index + round, sizeof mine);
    OK(bootstrap_all_gather(member.bootstrap, mine, all, sizeof mine));
    for (size_t i = 0; i < RANKS * sizeof mine; i++) CHECK_EQUAL(all[i], i / sizeof mine + round);
    bootstrap_leave(member.bootstrap, mcclSuccess);
  }
  free(all);
}

/* Joins, and returns a rank that has children, or one that has a parent. The last rank comes late,
 * so that it gets a parent. */
static int join_and_choose(struct rank *self, struct member *member) {
  enum { LEAF_DESCRIPTORS = 12 };
  atomic_int *chosen = self->shared;
  mcclUniqueId id = rank_share_id(self);
  long before = usage_descriptors();
  if (self->index == RANKS - 1) sleep_seconds(1);
  OK(member_join_as(member, &id, self->index, RANKS));
  bool is_relay = self->index > 0 && usage_descriptors() > before + LEAF_DESCRIPTORS;
  if (self->job->variant == RELAY ? is_relay : self->index == RANKS - 1) *chosen = self->index;
  rank_meet(self);
  CHECK(*chosen > 0);
  return *chosen;
}

static void a_death_is_named(struct rank *self) {
  struct member member;
  int chosen = join_and_choose(self, &member);
  if (self->index == chosen) rank_die(self);
  FAILS(bootstrap_all_gather(member.bootstrap, NULL, NULL, 0), mcclRemoteError,
        TEXT("rank %d ", chosen), "died");
  bootstrap_leave(member.bootstrap, mcclRemoteError);
}

static void a_cause_is_passed_on(struct rank *self) {
  struct member member;
  int chosen = join_and_choose(self, &member);
  mcclResult_t result = self->index == chosen
                            ? error_raise(mcclSystemError, "the roof leaks")
                            : bootstrap_all_gather(member.bootstrap, NULL, NULL, 0);
  if (self->index != chosen)
    FAILS(result, mcclRemoteError, TEXT("rank %d (", chosen), "the roof leaks");
  bootstrap_leave(member.bootstrap, result);
}

static void a_stalled_rank_is_named(struct rank *self) {
  struct member member;
  int chosen = join_and_choose(self, &member);
  if (self->index != chosen)
    FAILS(bootstrap_all_gather(member.bootstrap, NULL, NULL, 0), mcclTimeout,
          TEXT("rank %d ", chosen));
  rank_meet(self);
  bootstrap_leave(member.bootstrap, mcclTimeout);
}

static void a_missing_rank_is_named(struct rank *self) {
  struct member member;
  mcclUniqueId id = rank_share_id(self);
  FAILS(member_join_as(&member, &id, self->index, RANKS + 1), mcclTimeout,
        TEXT("rank %d did not join", RANKS), "timeoutSeconds", "MCCL_TIMEOUT");
}

static bool is_first_on_host(const struct rank *self) {
  return self->index == 0 || self->hosts[self->index - 1] != self->hosts[self->index];
}

/* Hosts but the first admit only answers, so their relays serve no other host. */
static void set_up_firewalls(struct rank *self) {
  int host = self->hosts[self->index];
  if (host > 0 && is_first_on_host(self))
    testnet_filter(self->network, host, "tcp flags syn / syn,ack drop");
  rank_set_launcher_variables(self);
  rank_meet(self);
}

static void survivors_shrink(struct rank *self) {
  if (self->index == 1) rank_die(self);
  CHECK(mcclBarrier(self->comm, NULL) != mcclSuccess);
  mcclComm_t shrunk;
  OK(mcclCommShrink(self->comm, (int[]){1}, 1, &shrunk, NULL, MCCL_SHRINK_ABORT));
  expect_working(shrunk, self->index - (self->index > 1), self->ranks - 1, 1);
  OK(mcclCommDestroy(shrunk));
  OK(mcclCommAbort(self->comm));
  self->comm = NULL;
}

/* The server has only four ranks on its own host. */
#define HOSTS                                                                                      \
  .transports = TRANSPORTS_MIXED, .network = {.rails = 1},                                         \
  .hosts = "0000111111111122222222223333333333444444444455555555556666666666"
#define JOB(test, ...) JOB_ENTRY(#test " " #__VA_ARGS__, .body = test, .ranks = RANKS, __VA_ARGS__)
#define MANUAL .manual_start = true

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_tree_of_the_most_ranks_is_shallow_and_narrow),
      JOB(all_start, FROM_VARIABLES, .variant = RANKS),
      JOB(all_start, FROM_VARIABLES, .variant = RANKS + 8, HOSTS),
      JOB(all_start, FROM_VARIABLES, HOSTS, .settings = "MCCL_PORT_RANGE=47000-47011"),
      JOB(all_start, MANUAL, HOSTS, .prepare = set_up_firewalls),
      JOB(large_parts_arrive_in_start_ups_in_a_row, MANUAL, HOSTS),
      JOB(a_death_is_named, MANUAL, .variant = LEAF),
      JOB(a_death_is_named, MANUAL, .variant = RELAY, HOSTS),
      JOB(a_cause_is_passed_on, MANUAL, .variant = LEAF, HOSTS),
      JOB(a_cause_is_passed_on, MANUAL, .variant = RELAY),
      JOB(a_stalled_rank_is_named, MANUAL, .variant = RELAY, .settings = "MCCL_TIMEOUT=6"),
      JOB(a_missing_rank_is_named, MANUAL, .settings = "MCCL_TIMEOUT=6"),
      JOB(survivors_shrink, .transports = TRANSPORTS_SHM),
  };
  return RUN_TESTS(tests, argc, argv);
}
