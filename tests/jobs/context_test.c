/* Communicators that share a context: what they cost, and that they still fail and end apart.
 * Labels: threads
 */
#include <malloc.h>
#include <mccl_status.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/bulk.h"
#include "tests/support/trial.h"
#include "tests/support/usage.h"

static mcclComm_t copy_of(mcclComm_t parent) {
  mcclComm_t child;
  OK(mcclCommSplit(parent, 0, 0, &child, NULL));
  return child;
}

static void many_splits_add_no_thread_and_no_descriptor(struct rank *self) {
  enum { COUNT = 300 };
  mcclComm_t children[COUNT];
  /* A busy port connects a socket to each of its first peers, after some 1,500 packets. */
  for (int call = 0; call < 2200; call++) OK(mcclBarrier(self->comm, NULL));
  rank_meet(self);
  long threads = usage_threads(), descriptors = usage_descriptors();
  for (int i = 0; i < COUNT; i++) {
    OK(mcclCommSplit(i % 2 ? children[i - 1] : self->comm, 0, -self->index, &children[i], NULL));
    OK(checked_all_reduce(children[i], 100, (uint32_t)i));
  }
  CHECK(usage_threads() <= threads);
  CHECK(usage_descriptors() <= descriptors);
  rank_meet(self);
  for (int i = 0; i < COUNT; i++) OK(mcclCommDestroy(children[i]));
}

static void groups_that_are_destroyed_leave_nothing_behind(struct rank *self) {
  double mib = 0;
  for (int i = 0; i < (SANITIZED ? 100 : 1100); i++) {
    if (i == 100) mib = usage_resident_mib();
    mcclComm_t child = copy_of(self->comm);
    OK(checked_all_reduce(child, 20 * KI, (uint32_t)i));
    OK(mcclCommDestroy(child));
  }
  if (!SANITIZED) CHECK_BELOW(usage_resident_mib() - mib, 2);
}

static void *reduce_for_ever(void *comm) {
  for (int call = 0; call < 1000000; call++)
    if (checked_all_reduce(comm, MI, 0) != mcclSuccess) return NULL;
  FAIL("the abort never arrived");
}

static void a_revoke_in_mid_message_leaves_the_relatives_usable(struct rank *self) {
  mcclComm_t sibling = copy_of(self->comm);
  for (int round = 0; round < 2 * self->ranks; round++) {
    mcclComm_t doomed = copy_of(self->comm);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, reduce_for_ever, doomed) == 0);
    OK(checked_all_reduce(sibling, 200 * KI, (uint32_t)round));
    if (self->index == round % self->ranks) OK(mcclCommRevoke(doomed, MCCL_REVOKE_DEFAULT));
    OK(checked_all_reduce(self->comm, 200 * KI, (uint32_t)round));
    pthread_join(thread, NULL);
    OK(mcclCommAbort(doomed));
  }
  OK(mcclCommAbort(self->comm));
  self->comm = sibling;
  OK(checked_all_reduce(sibling, MI, 7));
}

static void a_death_fails_only_the_communicators_that_contain_the_process(struct rank *self) {
  mcclComm_t half, quarter;
  OK(mcclCommSplit(self->comm, self->index % 2, 0, &half, NULL));
  rank_meet(self);
  if (self->index == 0) rank_die(self);
  FAILS(checked_all_reduce(self->comm, 10, 0), mcclRemoteError, "rank 0");
  if (self->index % 2 == 0) {
    FAILS(checked_all_reduce(half, 10, 0), mcclRemoteError, "rank 0");
  } else {
    OK(checked_all_reduce(half, MI, 0));
    OK(mcclCommSplit(half, 0, 0, &quarter, NULL));
    OK(checked_all_reduce(quarter, 10, 0));
    OK(mcclCommDestroy(quarter));
  }
  OK(mcclCommDestroy(half));
}

/* Rank 3 is no neighbour of rank 1, and so hears of both events from others. */
static void a_death_spares_the_communicators_that_the_process_had_destroyed(struct rank *self) {
  mcclComm_t before = copy_of(self->comm), kept = copy_of(self->comm), after = copy_of(self->comm);
  rank_meet(self);
  if (self->index == 1) {
    OK(mcclSend(&self->index, 1, mcclInt, 3, before, NULL));
    OK(mcclSend(&self->index, 1, mcclInt, 3, after, NULL));
    OK(mcclCommDestroy(before));
    OK(mcclCommDestroy(after));
    rank_die(self);
  }
  FAILS(mcclBarrier(kept, NULL), mcclRemoteError, "rank 1", "died");
  sleep_seconds(0.2);
  for (int i = 0; i < 2; i++) {
    mcclComm_t comm = i ? after : before;
    if (self->index != 3) OK(mcclSend(&self->index, 1, mcclInt, 3, comm, NULL));
    for (int source = 0; self->index == 3 && source < self->ranks; source++) {
      int value = -1;
      if (source == 3) continue;
      OK(mcclRecv(&value, 1, mcclInt, source, comm, NULL));
      CHECK_EQUAL(value, source);
    }
  }
  rank_meet(self);
  OK(mcclCommDestroy(before));
  OK(mcclCommDestroy(kept));
  OK(mcclCommDestroy(after));
}

static void idle_communicators_keep_no_buffers(struct rank *self) {
  enum { COUNT = 20 };
  mcclComm_t children[COUNT];
  OK(checked_all_reduce(self->comm, MI, 0));
  size_t before = mallinfo2().uordblks + mallinfo2().hblkhd;
  for (int i = 0; i < COUNT; i++) {
    children[i] = copy_of(self->comm);
    OK(checked_all_reduce(children[i], MI, 0));
  }
  double each_kib = 0;
  for (int i = 0; i == 0 || (i < 300 && each_kib >= 512); i++) {
    sleep_seconds(0.1);
    each_kib = ((double)(mallinfo2().uordblks + mallinfo2().hblkhd) - (double)before) / COUNT / KI;
  }
  CHECK_BELOW(each_kib, 512); /* The scratch buffer alone would be over 1,024. */
  for (int i = 0; i < COUNT; i++) {
    OK(checked_all_reduce(children[i], MI, 1));
    OK(mcclCommDestroy(children[i]));
  }
}

static void overlapping_lists_in_one_group_may_come_in_any_order(struct rank *self) {
  int next = (self->index + 1) % self->ranks;
  int previous = (self->index + self->ranks - 1) % self->ranks;
  mcclComm_t with_next, with_previous;
  OK(mcclGroupStart());
  OK(mcclCommCreateGroup(self->comm, (int[]){self->index, next}, 2, self->index, &with_next, NULL));
  OK(mcclCommCreateGroup(self->comm, (int[]){previous, self->index}, 2, previous, &with_previous,
                         NULL));
  OK(mcclGroupEnd());
  int received = -1;
  OK(mcclGroupStart());
  OK(mcclSend(&self->index, 1, mcclInt, 1, with_next, NULL));
  OK(mcclRecv(&received, 1, mcclInt, 0, with_previous, NULL));
  OK(mcclGroupEnd());
  CHECK_EQUAL(received, previous);
  OK(mcclCommDestroy(with_next));
  OK(mcclCommDestroy(with_previous));
}

static void a_send_arrives_after_its_communicator_is_destroyed(struct rank *self) {
  mcclComm_t child = copy_of(self->comm);
  uint32_t values[1000];
  if (self->index == 0) {
    pattern_fill(values, LENGTH(values), 3);
    OK(mcclSend(values, LENGTH(values), mcclUint32, 1, child, NULL));
    OK(mcclCommDestroy(child));
  }
  OK(mcclBarrier(self->comm, NULL));
  if (self->index == 0) return;
  OK(mcclRecv(values, LENGTH(values), mcclUint32, 0, child, NULL));
  pattern_check(values, LENGTH(values), 3);
  OK(mcclCommDestroy(child));
}

static int udp_peers(mcclComm_t comm) {
  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  OK(mcclCommGetStatus(comm, &status));
  return status.udpPeers;
}

static void a_split_with_other_transport_settings_gets_its_own_context(struct rank *self) {
  bool changes = self->index % 2;
  if (changes) setenv("MCCL_TRANSPORT", "udp", 1);
  mcclComm_t half;
  OK(mcclCommSplit(self->comm, changes, 0, &half, NULL));
  CHECK_EQUAL(udp_peers(half), changes);
  OK(checked_all_reduce(half, 10 * KI, 0));
  OK(mcclCommDestroy(half));
}

static void a_member_that_fails_to_split_harms_only_its_own_child(struct rank *self) {
  if (self->index == 2) setenv("MCCL_ALGO", "fastest", 1);
  mcclComm_t half;
  mcclResult_t result = mcclCommSplit(self->comm, self->index % 2, 0, &half, NULL);
  if (self->index == 2) FAILS(result, mcclInvalidArgument, "MCCL_ALGO");
  if (self->index == 0) FAILS(result, mcclRemoteError, "rank 2", "MCCL_ALGO");
  if (self->index % 2) OK(checked_all_reduce(half, 10, 0));
  OK(mcclCommDestroy(half));

  setenv("MCCL_ALGO", self->index ? "ring" : "mesh", 1);
  FAILS(mcclCommSplit(self->comm, 0, 0, &half, NULL), mcclInvalidUsage, "MCCL_ALGO");
  OK(checked_all_reduce(self->comm, 10, 0));
}

/* The members disagree, so the first of them would have made the id for a start-up. */
static void a_first_member_that_fails_to_split_reports_its_own_cause(struct rank *self) {
  setenv("MCCL_ALGO", self->index ? "ring" : "fastest", 1);
  mcclComm_t child;
  FAILS(mcclCommSplit(self->comm, 0, 0, &child, NULL),
        self->index ? mcclRemoteError : mcclInvalidArgument, "MCCL_ALGO");
  OK(checked_all_reduce(self->comm, 10, 0));
}

static void only_the_listed_ranks_create_a_group(struct rank *self) {
  static const int lists[][3] = {{3, 0, 2}, {1, 4, 3}, {2, 1, 0}};
  int message = 42 * (self->index == 0);
  if (self->index == 0) OK(mcclSendTagged(&message, 1, mcclInt, 2, 0, self->comm, NULL));
  for (size_t i = 0; i < LENGTH(lists); i++) {
    const int *list = lists[i];
    if (list[0] != self->index && list[1] != self->index && list[2] != self->index) continue;
    mcclComm_t group;
    int gathered[3];
    OK(mcclCommCreateGroup(self->comm, list, 3, i == 2 ? INT_MAX : 0, &group, NULL));
    OK(mcclAllGather(&self->index, gathered, 1, mcclInt, group, NULL));
    CHECK(memcmp(gathered, list, sizeof gathered) == 0);
    OK(checked_all_reduce(group, 100 * KI, 0));
    OK(mcclCommDestroy(group));
  }
  if (self->index != 2) return;
  OK(mcclRecvTagged(&message, 1, mcclInt, 0, 0, NULL, self->comm, NULL));
  CHECK_EQUAL(message, 42);
}

static void bad_lists_are_refused_and_leave_the_parent_usable(struct rank *self) {
  mcclComm_t comm = self->comm, group = comm;
  int own = self->index;
  FAILS(mcclCommCreateGroup(comm, NULL, 1, 0, &group, NULL), mcclInvalidArgument, "ranks");
  CHECK(group == NULL);
  FAILS(mcclCommCreateGroup(comm, &own, 0, 0, &group, NULL), mcclInvalidArgument, "count is 0");
  FAILS(mcclCommCreateGroup(comm, &own, 1, -1, &group, NULL), mcclInvalidArgument, "tag is -1");
  FAILS(mcclCommCreateGroup(comm, &own, 1, 0, NULL, NULL), mcclInvalidArgument, "newcomm");
  FAILS(mcclCommCreateGroup(comm, (int[]){own, 2}, 2, 0, &group, NULL), mcclInvalidArgument, "2");
  FAILS(mcclCommCreateGroup(comm, (int[]){own, own}, 2, 0, &group, NULL), mcclInvalidArgument,
        "twice");
  FAILS(mcclCommCreateGroup(comm, (int[]){1 - own}, 1, 0, &group, NULL), mcclInvalidArgument,
        "not listed");
  FAILS(mcclCommCreateGroup(comm, (int[]){own, 1 - own}, 2, 0, &group, NULL), mcclInvalidUsage,
        "different lists");
  OK(mcclCommCreateGroup(comm, &own, 1, 0, &group, NULL));
  OK(checked_all_reduce(group, 10, 0));
  OK(mcclCommDestroy(group));
  OK(checked_all_reduce(comm, 10, 0));
}

static void a_listed_rank_that_never_calls_is_named(struct rank *self) {
  mcclComm_t group;
  OK(mcclCommSetTimeout(self->comm, 0.3));
  if (self->index == 0)
    FAILS(mcclCommCreateGroup(self->comm, (int[]){0, 1}, 2, 5, &group, NULL), mcclTimeout,
          "mcclCommCreateGroup", "rank 1 is late");
  rank_meet(self);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_ALL_TRANSPORTS(many_splits_add_no_thread_and_no_descriptor, .ranks = 3),
      ON_MIX(many_splits_add_no_thread_and_no_descriptor, .ranks = 3, .settings = "MCCL_THREADS=3"),
      ON_ALL_TRANSPORTS(groups_that_are_destroyed_leave_nothing_behind, .ranks = 3),
      ON_ALL_TRANSPORTS(a_revoke_in_mid_message_leaves_the_relatives_usable, .ranks = 3),
      ON_ALL_TRANSPORTS(a_revoke_in_mid_message_leaves_the_relatives_usable, .ranks = 3,
                        .settings = "MCCL_THREADS=2"),
      ON_ALL_TRANSPORTS(a_death_fails_only_the_communicators_that_contain_the_process, .ranks = 4),
      ON_SHM_AND_UDP(a_death_spares_the_communicators_that_the_process_had_destroyed, .ranks = 5),
      ON_MIX(idle_communicators_keep_no_buffers, .ranks = 4),
      ON_SHM_AND_UDP(overlapping_lists_in_one_group_may_come_in_any_order, .ranks = 3),
      ON_SHM_AND_UDP(a_send_arrives_after_its_communicator_is_destroyed, .ranks = 2),
      ON_SHM(a_split_with_other_transport_settings_gets_its_own_context, .ranks = 4),
      ON_SHM_AND_UDP(a_member_that_fails_to_split_harms_only_its_own_child, .ranks = 4),
      ON_SHM(a_first_member_that_fails_to_split_reports_its_own_cause, .ranks = 2),
      ON_ALL_TRANSPORTS(only_the_listed_ranks_create_a_group, .ranks = 6),
      ON_SHM_AND_UDP(bad_lists_are_refused_and_leave_the_parent_usable, .ranks = 2),
      ON_SHM(a_listed_rank_that_never_calls_is_named, .ranks = 2),
  };
  return RUN_TESTS(tests, argc, argv);
}
