/* Ranks on several hosts find each other without help, or say what is in the way. */
#include <stdlib.h>

#include "tests/support/bulk.h"
#include "tests/support/container.h"
#include "tests/support/trial.h"

enum start { BY_ID, BY_VARIABLES };

static mcclResult_t join(struct rank *self) {
  if (self->job->variant == BY_ID) return rank_join(self, &self->comm, NULL);
  return mcclCommInitFromEnv(&self->comm, NULL);
}

static void exchange_with_all(struct rank *self) {
  trial_run(self,
            &(struct test_call){.collective = ALL_TO_ALL, .type = mcclInt64, .count = 10 * KI});
}

/* Each child has a first rank that is not the parent's. */
static void split_and_shrink(struct rank *self) {
  mcclComm_t child;
  OK(mcclCommSplit(self->comm, 0, -self->index, &child, NULL));
  OK(checked_all_reduce(child, 100 * KI, 0));
  OK(mcclCommDestroy(child));
  if (self->index != 0) {
    OK(mcclCommShrink(self->comm, (int[]){0}, 1, &child, NULL, MCCL_SHRINK_DEFAULT));
    OK(checked_all_reduce(child, 100 * KI, 0));
    OK(mcclCommDestroy(child));
  }
  rank_meet(self);
}

static void every_pair_can_talk(struct rank *self) {
  OK(join(self));
  exchange_with_all(self);
  split_and_shrink(self);
  /* With another setting, a child cannot share its parent's sockets, and starts up by itself. */
  setenv("MCCL_CIPHER", "openssl", 1);
  split_and_shrink(self);
}

/* As Debian writes /etc/hosts, and with Docker's bridge listed before the real interface. */
static void mislead_about_the_address(struct rank *self) {
  rank_set_launcher_variables(self);
  const char *name = TEXT("node%d", self->index);
  container_set_names(
      self, name,
      TEXT("127.0.0.1 localhost\n127.0.1.1 %s\n%s", name, self->index ? "10.77.0.1 node0\n" : ""));
  setenv("MASTER_ADDR", "node0", 1);
  testnet_run(self->network, self->index,
              "ip link add docker0 up type veth peer veth0\n"
              "ip link set veth0 up\n"
              "ip address add 172.17.0.1/16 dev docker0");
}

/* Nothing marks this one as a container's, and it comes first in every list. */
static void add_a_dead_end(struct rank *self) {
  rank_set_launcher_variables(self);
  testnet_run(self->network, self->index,
              "ip link add eth0 up type veth peer unused0\n"
              "ip link set unused0 up\n"
              "ip address add 10.1.0.1/24 dev eth0");
}

/* They have more addresses than an id can hold, and sort before the right interface. */
static void add_many_dead_ends(struct rank *self) {
  rank_set_launcher_variables(self);
  testnet_run(self->network, self->index,
              TEXT("for n in $(seq 24); do\n"
                   "  ip link add eth$n up type veth peer unused$n && ip link set unused$n up\n"
                   "  ip address add 192.168.$n.%d/24 dev eth$n\n"
                   "done",
                   self->index + 1));
}

/* Only the default route hints at the right interface. */
static void add_many_dead_ends_and_a_gateway(struct rank *self) {
  add_many_dead_ends(self);
  unsetenv("MASTER_ADDR");
  testnet_run(self->network, self->index, "ip route add default via 10.77.0.254");
}

/* As on a routed fabric whose links are unnumbered. */
static void move_the_address_to_loopback(struct rank *self) {
  rank_set_launcher_variables(self);
  testnet_run(self->network, self->index,
              TEXT("own=10.77.0.%d\n"
                   "ip address flush dev rail0\n"
                   "ip address add $own/32 dev lo\n"
                   "ip route add 10.77.0.0/24 dev rail0 src $own",
                   self->index + 1));
}

static void leave_only_link_local_addresses(struct rank *self) {
  rank_set_launcher_variables(self);
  setenv("MASTER_ADDR", "fe80::1%rail0", 1);
  testnet_run(self->network, self->index,
              TEXT("ip address flush dev rail0\n"
                   "ip address add fe80::%d/64 dev rail0 nodad",
                   self->index + 1));
}

/* As on two machines that are joined by a cable, and are each on a wireless network too. */
static void add_a_dead_end_to_link_local_addresses(struct rank *self) {
  add_a_dead_end(self);
  leave_only_link_local_addresses(self);
}

static void take_all_interfaces_down(struct rank *self) {
  rank_set_launcher_variables(self);
  setenv("LOCAL_WORLD_SIZE", TEXT("%d", self->ranks), 1);
  testnet_run(self->network, 0, "ip link set rail0 down && ip link set lo down");
}

/* The job's argument is the name. */
static void give_rank_0_a_name_for_itself(struct rank *self) {
  rank_set_launcher_variables(self);
  if (self->index == 0) setenv("MASTER_ADDR", self->job->argument, 1);
}

/* Ranks 0 and 1 share a host. */
static void tell_only_rank_1_localhost(struct rank *self) {
  rank_set_launcher_variables(self);
  setenv("LOCAL_WORLD_SIZE", self->index < 2 ? "2" : "1", 1);
  if (self->index == 1) setenv("MASTER_ADDR", "localhost", 1);
}

static void localhost_on_another_host_is_named(struct rank *self) {
  setenv("LOCAL_WORLD_SIZE", "1", 1);
  setenv("MASTER_ADDR", "localhost", 1);
  setenv("MCCL_TIMEOUT", "0.5", 1);
  FAILS(join(self), mcclTimeout, self->index ? "MASTER_ADDR means this one" : "did not join");
}

static const double LATE_SECONDS = 0.6;

static void withhold_the_name(struct rank *self) {
  rank_set_launcher_variables(self);
  container_set_names(self, TEXT("node%d", self->index), "127.0.0.1 localhost\n");
  setenv("MASTER_ADDR", "master-0", 1);
}

static void a_name_that_appears_late_is_awaited(struct rank *self) {
  if (self->index == 0) {
    sleep_seconds(LATE_SECONDS);
    for (int rank = 0; rank < self->ranks; rank++)
      container_change_hosts(self, rank, "10.77.0.1 master-0\n");
  }
  every_pair_can_talk(self);
}

static void a_name_that_never_appears_is_named(struct rank *self) {
  setenv("MCCL_TIMEOUT", "0.5", 1);
  FAILS(join(self), mcclTimeout, "resolve", "MASTER_ADDR");
}

static void a_route_that_appears_late_is_awaited(struct rank *self) {
  if (self->index == 1) testnet_run(self->network, 1, "ip route add unreachable 10.77.0.1/32");
  mcclUniqueId id = rank_share_id(self);
  if (self->index == 2) {
    sleep_seconds(LATE_SECONDS);
    testnet_run(self->network, 1, "ip route delete unreachable 10.77.0.1/32");
  }
  OK(self->job->variant == BY_ID ? mcclCommInitRank(&self->comm, self->ranks, id, self->index)
                                 : mcclCommInitFromEnv(&self->comm, NULL));
  exchange_with_all(self);
}

/* Rank 2 comes only after the others have been stopped for longer than their timeout. */
static void start_with_a_suspension(struct rank *self, double after_seconds) {
  const double timeout_seconds = 3, stop_seconds = 3.5;
  setenv("MCCL_TIMEOUT", TEXT("%g", timeout_seconds), 1);
  mcclUniqueId id = rank_share_id(self);
  if (self->index == 2) {
    rank_await_stop(self, 0);
    sleep_seconds(stop_seconds + 0.2);
  } else {
    rank_stop_after(self, after_seconds, stop_seconds);
  }
  OK(self->job->variant == BY_ID ? mcclCommInitRank(&self->comm, self->ranks, id, self->index)
                                 : mcclCommInitFromEnv(&self->comm, NULL));
  OK(mcclBarrier(self->comm, NULL));
}

static void a_suspension_does_not_count_against_the_timeout(struct rank *self) {
  start_with_a_suspension(self, 0.2);
}

/* The stop comes before the server has begun to probe its connections, which then look silent. */
static void a_suspension_does_not_count_against_the_host_timeout(struct rank *self) {
  setenv("MCCL_HOST_TIMEOUT", "2", 1);
  start_with_a_suspension(self, 0.05);
}

static void prefer_different_families(struct rank *self) {
  rank_set_launcher_variables(self);
  if (self->index % 2) setenv("MASTER_ADDR", "fd77::1", 1);
}

#define PORTS "47000-47009"

static void open_ten_ports(struct rank *self) {
  rank_set_launcher_variables(self);
  setenv("MCCL_PORT_RANGE", PORTS, 1);
  testnet_filter(self->network, self->hosts[self->index],
                 "iifname lo accept\n"
                 "udp dport != " PORTS " drop\n"
                 "tcp flags & (syn | ack) == syn tcp dport != " PORTS " drop");
}

static void a_port_range_holds_two_communicators(struct rank *self) {
  OK(join(self));
  exchange_with_all(self);
  mcclComm_t part;
  OK(mcclCommSplit(self->comm, 0, 0, &part, NULL));
  OK(checked_all_reduce(part, 100 * KI, 0));
  OK(mcclCommDestroy(part));
}

static void a_firewall_that_blocks_udp_is_reported_at_start_up(struct rank *self) {
  if (self->index == 2) testnet_filter(self->network, 2, "meta l4proto udp drop");
  rank_meet(self);
  double start = rank_clock(self);
  FAILS(join(self), mcclRemoteError, "rank 2", "UDP", "firewall", "MCCL_PORT_RANGE");
  CHECK_BELOW(rank_clock(self) - start, 20);
}

static void a_server_that_cannot_be_reached_is_named(struct rank *self) {
  if (self->index == 0) return;
  setenv("MCCL_TIMEOUT", "0.5", 1);
  FAILS(join(self), mcclTimeout, "10.77.0.1", "rank 0");
}

#define HOSTS(start) .ranks = 3, .manual_start = true, .variant = (start), .network.rails = 1

#define BOTH_WAYS(test, ...)                                                                       \
  ON_UDP(test, HOSTS(BY_ID), __VA_ARGS__), ON_UDP(test, HOSTS(BY_VARIABLES), __VA_ARGS__)

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      BOTH_WAYS(every_pair_can_talk, .prepare = mislead_about_the_address),
      BOTH_WAYS(every_pair_can_talk, .prepare = add_a_dead_end),
      BOTH_WAYS(every_pair_can_talk, .prepare = add_many_dead_ends),
      ON_UDP(every_pair_can_talk, HOSTS(BY_ID), .prepare = add_many_dead_ends_and_a_gateway),
      BOTH_WAYS(every_pair_can_talk, .prepare = move_the_address_to_loopback),
      BOTH_WAYS(every_pair_can_talk, .prepare = leave_only_link_local_addresses,
                .network.families = IPV6_ONLY),
      BOTH_WAYS(every_pair_can_talk, .prepare = add_a_dead_end_to_link_local_addresses,
                .network.families = IPV6_ONLY),
      ON_MIX(every_pair_can_talk, HOSTS(BY_ID), .hosts = "000",
             .prepare = take_all_interfaces_down),
      ON_MIX(every_pair_can_talk, HOSTS(BY_VARIABLES), .hosts = "000",
             .prepare = take_all_interfaces_down),
      ON_UDP(every_pair_can_talk, HOSTS(BY_VARIABLES), .prepare = give_rank_0_a_name_for_itself,
             .argument = "localhost"),
      ON_MIX(every_pair_can_talk, HOSTS(BY_VARIABLES), .prepare = give_rank_0_a_name_for_itself,
             .argument = "0.0.0.0"),
      ON_MIX(every_pair_can_talk, HOSTS(BY_VARIABLES), .hosts = "001",
             .prepare = tell_only_rank_1_localhost),
      ON_UDP(localhost_on_another_host_is_named, HOSTS(BY_VARIABLES),
             .prepare = rank_set_launcher_variables),
      ON_UDP(a_name_that_appears_late_is_awaited, HOSTS(BY_VARIABLES),
             .prepare = withhold_the_name),
      ON_UDP(a_name_that_never_appears_is_named, HOSTS(BY_VARIABLES), .prepare = withhold_the_name),
      BOTH_WAYS(a_route_that_appears_late_is_awaited, .prepare = rank_set_launcher_variables),
      BOTH_WAYS(a_suspension_does_not_count_against_the_timeout,
                .prepare = rank_set_launcher_variables),
      ON_UDP(a_suspension_does_not_count_against_the_host_timeout, HOSTS(BY_ID)),
      ON_UDP(every_pair_can_talk, HOSTS(BY_ID), .network.families = IPV6_ONLY),
      ON_UDP(every_pair_can_talk, HOSTS(BY_VARIABLES), .network.families = IPV6_ONLY,
             .prepare = rank_set_launcher_variables),
      ON_UDP(every_pair_can_talk, HOSTS(BY_VARIABLES), .network.families = IPV4_ONLY,
             .prepare = rank_set_launcher_variables),
      ON_UDP(every_pair_can_talk, HOSTS(BY_VARIABLES), .network.families = DUAL_STACK,
             .prepare = prefer_different_families),
      ON_UDP(a_port_range_holds_two_communicators, HOSTS(BY_ID), .prepare = open_ten_ports),
      ON_MIX(a_port_range_holds_two_communicators, HOSTS(BY_VARIABLES), .prepare = open_ten_ports),
      ON_UDP(a_firewall_that_blocks_udp_is_reported_at_start_up, HOSTS(BY_ID)),
      ON_UDP(a_server_that_cannot_be_reached_is_named, HOSTS(BY_VARIABLES),
             .prepare = rank_set_launcher_variables),
  };
  return RUN_TESTS(tests, argc, argv);
}
