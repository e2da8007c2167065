/* Networks on which a plain UDP socket would waste a card, or lose all that it sends. */
#include <mccl_status.h>
#include <stdio.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

static void start(struct rank *self) {
  rank_meet(self);
  OK(mcclCommInitFromEnv(&self->comm, NULL));
}

static void two_cards_on_one_subnet_both_send(struct rank *self) {
  char script[128];
  snprintf(script, sizeof script, "ip link set port1-%d master switch0", self->index);
  testnet_run(self->network, TESTNET_SWITCH, script);
  snprintf(script, sizeof script,
           "ip address flush dev rail1; ip address add 10.77.0.%d/24 dev rail1", self->index + 101);
  testnet_run(self->network, self->index, script);
  start(self);
  for (uint32_t call = 0; call < 4; call++) OK(checked_all_reduce(self->comm, 2 * MI, call));
  uint64_t first = testnet_traffic(0).sent_bytes, second = testnet_traffic(1).sent_bytes;
  CHECK_BELOW(first, 8 * second);
  CHECK_BELOW(second, 8 * first);

  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  OK(mcclCommGetStatus(self->comm, &status));
  CHECK_EQUAL(status.pathCount, 0);
  status.paths = (mcclPathStatus_t[MCCL_STATUS_PATHS]){{0}};
  OK(mcclCommGetStatus(self->comm, &status));
  CHECK_EQUAL(status.pathCount, 2);
  for (int i = 0; i < 2; i++) {
    CHECK_EQUAL(status.paths[i].peer, !self->index);
    CHECK_SAYS(status.paths[i].device, "rail");
    CHECK(status.paths[i].roundTripSeconds > 0);
  }
}

static void a_path_that_drops_ecn_is_used_without_it(struct rank *self) {
  if (self->index == 1)
    testnet_filter(self->network, 1,
                   self->job->network.families == IPV6_ONLY
                       ? "meta l4proto udp ip6 ecn != not-ect counter drop"
                       : "meta l4proto udp ip ecn != not-ect counter drop");
  start(self);
  OK(checked_all_reduce(self->comm, 1, 0));
  OK(checked_all_reduce(self->comm, 2 * MI, 1));
  if (self->index == 1) CHECK(testnet_filter_count(self->network, 1) > 0);
}

#define PAIR .ranks = 2, FROM_VARIABLES

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_UDP(two_cards_on_one_subnet_both_send, PAIR, .network.rails = 2,
             .settings = "MCCL_SOCKET_IFNAME=rail"),
      ON_UDP(a_path_that_drops_ecn_is_used_without_it, PAIR, .network.rails = 1),
      ON_UDP(a_path_that_drops_ecn_is_used_without_it, PAIR,
             .network = {.rails = 1, .families = IPV6_ONLY}),
  };
  return RUN_TESTS(tests, argc, argv);
}
