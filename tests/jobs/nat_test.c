/* Jobs whose ranks are behind NAT. Rank 0 is public unless a test says otherwise. */
#include <mccl_status.h>
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/trial.h"

/* What the job's variant may ask for. */
enum { SYMMETRIC = 1, NO_UDP = 2 };

static int tcp_peers(const struct rank *self) {
  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  OK(mcclCommGetStatus(self->comm, &status));
  CHECK_EQUAL(status.shmPeers, 0);
  return status.tcpPeers;
}

static void on_nat(const struct rank *self, const char *commands) {
  testnet_run(self->network, self->index, TEXT("nft '%s'", commands));
}

static void hide(struct rank *self) {
  rank_set_launcher_variables(self);
  if (self->index == 0) return;
  testnet_hide_behind_nat(self->network, self->index,
                          self->job->variant & SYMMETRIC ? "random" : "");
  if (self->job->variant & NO_UDP) on_nat(self, "add rule ip nat arrive meta l4proto udp drop");
}

static void exchange_with_all(struct rank *self) {
  trial_run(self,
            &(struct test_call){.collective = ALL_TO_ALL, .type = mcclInt64, .count = 100 * KI});
  OK(checked_all_reduce(self->comm, 2 * MI, 0));
}

static void every_pair_can_talk(struct rank *self) {
  OK(mcclCommInitFromEnv(&self->comm, NULL));
  exchange_with_all(self);
  bool on_tcp = self->job->variant & NO_UDP || self->job->transports == TRANSPORTS_TCP;
  CHECK_EQUAL(tcp_peers(self), on_tcp ? self->ranks - 1 : 0);
}

static void data_does_not_cross_the_third_rank(struct rank *self) {
  every_pair_can_talk(self);
  uint32_t *values = pattern_create(MI, (uint32_t)self->index);
  rank_meet(self);
  uint64_t before = self->index ? 0 : testnet_traffic(0).received_bytes;
  if (self->index == 1) OK(mcclSend(values, MI, mcclUint32, 2, self->comm, NULL));
  if (self->index == 2) OK(mcclRecv(values, MI, mcclUint32, 1, self->comm, NULL));
  rank_meet(self);
  if (self->index == 0) CHECK_BELOW(testnet_traffic(0).received_bytes - before, 100 * KI);
  if (self->index == 2) pattern_check(values, MI, 1);
  free(values);
}

/* A host whose address is public, but whose firewall lets in only answers. */
static void admit_only_answers(struct rank *self) {
  rank_set_launcher_variables(self);
  if (self->index) testnet_filter(self->network, self->index, "iif rail0 ct state new drop");
}

/* Enough small calls for a port to try a connected socket, whose source port is another. */
static void small_calls_keep_passing(struct rank *self) {
  every_pair_can_talk(self);
  for (uint32_t call = 0; call < 1500; call++) OK(checked_all_reduce(self->comm, 1, call));
  CHECK_EQUAL(tcp_peers(self), 0);
}

/* The NAT drops the flows that it has, and gives new ones other ports. */
static void rebind(struct rank *self) {
  on_nat(self, "add chain ip nat zone { type filter hook prerouting priority -300; }; "
               "add rule ip nat zone meta l4proto udp ct zone set 1; "
               "insert rule ip nat leave oif rail0 meta l4proto udp masquerade to :50000-50999");
}

static void an_address_that_changes_in_a_call_is_followed(struct rank *self) {
  every_pair_can_talk(self);
  if (self->index == self->ranks - 1) rebind(self);
  exchange_with_all(self);
  CHECK_EQUAL(tcp_peers(self), 0);
}

/* Rank 1 has nothing to send, so only the control plane can tell it that its mapping is gone. */
static void a_public_rank_can_be_the_first_to_send(struct rank *self) {
  every_pair_can_talk(self);
  sleep_seconds(0.3);
  if (self->index == 1) rebind(self);
  rank_meet(self);
  uint32_t *values = pattern_create(100 * KI, (uint32_t)self->index);
  OK(mcclBcast(values, 100 * KI, mcclUint32, 0, self->comm, NULL));
  pattern_check(values, 100 * KI, 0);
  free(values);
}

static void udp_can_die_behind_a_nat(struct rank *self) {
  every_pair_can_talk(self);
  if (self->index == 1) on_nat(self, "add rule ip nat arrive meta l4proto udp drop");
  exchange_with_all(self);
  CHECK_EQUAL(tcp_peers(self), 1);
}

/* As with a cloud's public addresses, or a container's published ports. */
static void forward_all_ports(struct rank *self) {
  rank_set_launcher_variables(self);
  testnet_hide_behind_nat(self->network, self->index, "");
  testnet_forward_all_ports(self->network, self->index);
  if (self->job->variant & NO_UDP) on_nat(self, "add rule ip nat arrive meta l4proto udp drop");
}

static void a_pair_without_a_direct_path_is_named_by_all(struct rank *self) {
  setenv("MCCL_TIMEOUT", "6", 1);
  FAILS(mcclCommInitFromEnv(&self->comm, NULL), ANY_ERROR,
        "rank 1 cannot reach rank 2|rank 2 cannot reach rank 1", "NAT");
}

#define BEHIND(prepared, list)                                                                     \
  .ranks = sizeof(list) - 1, .hosts = (list), .network.rails = 1, .manual_start = true,            \
  .prepare = (prepared)
#define WARNS .may_print = true

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_MIX(small_calls_keep_passing, BEHIND(hide, "01")),
      ON_MIX(small_calls_keep_passing, BEHIND(admit_only_answers, "01")),
      ON_MIX(every_pair_can_talk, BEHIND(hide, "01"), .variant = SYMMETRIC),
      ON_MIX(every_pair_can_talk, BEHIND(hide, "01"), .variant = NO_UDP, WARNS,
             .settings = "MCCL_THREADS=2"),
      ON_TCP(every_pair_can_talk, BEHIND(hide, "01")),
      ON_MIX(data_does_not_cross_the_third_rank, BEHIND(hide, "012")),
      ON_MIX(every_pair_can_talk, BEHIND(hide, "0123"), .settings = "MCCL_THREADS=2"),
      ON_MIX(an_address_that_changes_in_a_call_is_followed, BEHIND(hide, "01")),
      ON_MIX(an_address_that_changes_in_a_call_is_followed, BEHIND(hide, "012")),
      ON_MIX(a_public_rank_can_be_the_first_to_send, BEHIND(hide, "01")),
      ON_MIX(udp_can_die_behind_a_nat, BEHIND(hide, "01"), WARNS),
      ON_MIX(every_pair_can_talk, BEHIND(forward_all_ports, "01")),
      ON_MIX(every_pair_can_talk, BEHIND(forward_all_ports, "012"), .variant = NO_UDP, WARNS),
      ON_MIX(a_pair_without_a_direct_path_is_named_by_all, BEHIND(hide, "012"),
             .variant = SYMMETRIC),
  };
  return RUN_TESTS(tests, argc, argv);
}
