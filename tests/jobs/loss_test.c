/* Packets that are dropped, and rails that fail. */
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/draw.h"
#include "tests/support/trial.h"

#define ONE_RAIL .network = {.rails = 1, .single_packets = true}

static void random_calls_survive_random_loss(struct rank *self) {
  int host = self->hosts[self->index];
  uint64_t state = 3;
  for (int i = 0; i < 40; i++) {
    struct test_call call = test_call_draw(&state, self->ranks, 14);
    trial_run(self, &call);
  }
  OK(checked_all_reduce(self->comm, MI, 0));
  CHECK(testnet_filter_count(self->network, host) > 0);
}

static void drop_at_random(struct rank *self) {
  testnet_filter(
      self->network, self->hosts[self->index],
      TEXT("meta l4proto udp numgen random mod 100 < %ld counter drop", self->job->variant));
}

/* Once the link between ranks 0 and 1 is up and quiet, drops the next packets that reach `host`. */
static void drop_next_packets(struct rank *self, int host) {
  int value = 0;
  for (int sender = 0; sender < 2; sender++)
    OK(self->index == sender ? mcclSend(&value, 1, mcclInt, 1 - sender, self->comm, NULL)
                             : mcclRecv(&value, 1, mcclInt, sender, self->comm, NULL));
  sleep_seconds(0.1);
  if (self->index == host)
    testnet_filter(self->network, host, "meta l4proto udp numgen inc mod 1000000 < 2 counter drop");
  rank_meet(self);
}

static void destroying_a_child_waits_until_its_lost_packet_has_arrived(struct rank *self) {
  mcclComm_t child;
  OK(mcclCommSplit(self->comm, 0, 0, &child, NULL));
  drop_next_packets(self, 0);
  int value = self->index;
  OK(mcclBroadcast(&value, &value, 1, mcclInt, 1, child, NULL));
  CHECK_EQUAL(value, 1);
  OK(mcclCommDestroy(child));
  if (self->index == 1) rank_die(self);
}

static void a_lost_packet_is_resent_while_its_sender_computes(struct rank *self) {
  _Atomic bool *received = self->shared;
  uint32_t values[100];
  drop_next_packets(self, 0);
  pattern_fill(values, 100, (uint32_t)self->index);
  if (self->index == 1) {
    OK(mcclSend(values, 100, mcclUint32, 0, self->comm, NULL));
    while (!*received) continue;
    return;
  }
  OK(mcclRecv(values, 100, mcclUint32, 1, self->comm, NULL));
  pattern_check(values, 100, 1);
  CHECK_EQUAL(testnet_filter_count(self->network, 0), 2);
  *received = true;
}

/* The variant is the host that loses packets: the receiver's, or for acknowledgements the sender's.
 */
static void a_rank_that_sends_and_exits_is_heard_despite_loss(struct rank *self) {
  int lossy = (int)self->job->variant;
  uint32_t values[100];
  drop_next_packets(self, lossy);
  pattern_fill(values, 100, (uint32_t)self->index);
  if (self->index == 1) {
    OK(mcclSend(values, 100, mcclUint32, 0, self->comm, NULL));
    exit(EXIT_SUCCESS);
  }
  OK(mcclRecv(values, 100, mcclUint32, 1, self->comm, NULL));
  pattern_check(values, 100, 1);
  rank_mark_time(self);
  rank_await_end(self, 1);
  CHECK_BELOW(rank_seconds_since_mark(self), 2);
  CHECK(testnet_filter_count(self->network, lossy) > 0);
}

/* Reduces until one call sends a fifth of its bytes on that rail of rank 0's. */
static void reduce_until_rail_is_used(struct rank *self, int rail) {
  const size_t count = 256 * KI;
  for (int used = 0; !used;) {
    uint64_t before = testnet_traffic(rail).sent_bytes;
    OK(checked_all_reduce(self->comm, count, 0));
    used = testnet_traffic(rail).sent_bytes - before > count * sizeof(uint32_t) / 5;
    OK(mcclBcast(&used, 1, mcclInt, 0, self->comm, NULL));
  }
}

static void set_switch(struct rank *self, int rail, const char *state) {
  if (self->index == 0)
    testnet_run(self->network, TESTNET_SWITCH, TEXT("ip link set switch%d %s", rail, state));
}

/* Rank 1 is already in its next call when rank 0 cuts the rail. Rail 0 is the one they met on. */
static void each_rail_can_die_and_is_used_again_when_it_returns(struct rank *self) {
  for (int rail = 1; rail >= 0; rail--) {
    reduce_until_rail_is_used(self, rail);
    set_switch(self, rail, "down");
    for (uint32_t call = 0; call < 3; call++) OK(checked_all_reduce(self->comm, 256 * KI, call));
    set_switch(self, rail, "up");
    reduce_until_rail_is_used(self, rail);
  }
}

static void unplug_the_last_host_from_rail_1(struct rank *self) {
  if (self->index == 2) testnet_run(self->network, TESTNET_SWITCH, "ip link set port1-2 nomaster");
}

static void a_rail_may_reach_only_some_ranks(struct rank *self) {
  reduce_until_rail_is_used(self, 1);
}

static void a_host_that_is_cut_off_is_named_at_the_timeout(struct rank *self) {
  OK(checked_all_reduce(self->comm, 100 * KI, 0));
  rank_meet(self);
  if (self->index == 2) testnet_run(self->network, TESTNET_SWITCH, "ip link set port0-2 nomaster");
  rank_meet(self);
  OK(mcclCommSetTimeout(self->comm, 1));
  FAILS(checked_all_reduce(self->comm, 100 * KI, 1), ANY_ERROR, "all_reduce #2",
        self->index == 2 ? "rank" : "rank 2", "reach|answer");
}

#define TWO_RAILS .network = {.rails = 2, .mbit = 200}, .settings = "MCCL_SOCKET_IFNAME=rail"

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_UDP(random_calls_survive_random_loss, .ranks = 4, ONE_RAIL, .prepare = drop_at_random,
             .variant = 1),
      ON_UDP(random_calls_survive_random_loss, .ranks = 2, ONE_RAIL, .prepare = drop_at_random,
             .variant = 15),
      ON_MIX(random_calls_survive_random_loss, .ranks = 4, .network.rails = 1,
             .prepare = drop_at_random, .variant = 5),
      ON_UDP(a_lost_packet_is_resent_while_its_sender_computes, .ranks = 2, ONE_RAIL),
      ON_UDP(destroying_a_child_waits_until_its_lost_packet_has_arrived, .ranks = 2, ONE_RAIL),
      ON_UDP(a_rank_that_sends_and_exits_is_heard_despite_loss, .ranks = 2, ONE_RAIL, .variant = 0),
      ON_UDP(a_rank_that_sends_and_exits_is_heard_despite_loss, .ranks = 2, ONE_RAIL, .variant = 1),
      ON_UDP(each_rail_can_die_and_is_used_again_when_it_returns, .ranks = 2, TWO_RAILS),
      ON_UDP(a_rail_may_reach_only_some_ranks, .ranks = 3, TWO_RAILS,
             .prepare = unplug_the_last_host_from_rail_1),
      ON_UDP(a_host_that_is_cut_off_is_named_at_the_timeout, .ranks = 3, ONE_RAIL),
  };
  return RUN_TESTS(tests, argc, argv);
}
