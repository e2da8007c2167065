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

static void every_pair_can_talk(struct rank *self) {
  OK(join(self));
  trial_run(self,
            &(struct test_call){.collective = ALL_TO_ALL, .type = mcclInt64, .count = 10 * KI});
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
  every_pair_can_talk(self);
  mcclComm_t part;
  OK(mcclCommSplit(self->comm, 0, 0, &part, NULL));
  OK(checked_all_reduce(part, 100 * KI, 0));
  OK(mcclCommDestroy(part));
}

static void a_firewall_that_blocks_udp_is_reported_at_start_up(struct rank *self) {
  if (self->index == 2) testnet_filter(self->network, 2, "meta l4proto udp drop");
  rank_meet(self);
  double start = seconds_now();
  FAILS(join(self), mcclRemoteError, "rank 2", "UDP", "firewall", "MCCL_PORT_RANGE");
  CHECK_BELOW(seconds_now() - start, 20);
}

static void a_server_that_cannot_be_reached_is_named(struct rank *self) {
  if (self->index == 0) return;
  setenv("MCCL_TIMEOUT", "0.5", 1);
  FAILS(join(self), mcclTimeout, "10.77.0.1", "rank 0");
}

#define HOSTS(start) .ranks = 3, .manual_start = true, .variant = (start), .network.rails = 1

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_UDP(every_pair_can_talk, HOSTS(BY_ID), .prepare = mislead_about_the_address),
      ON_UDP(every_pair_can_talk, HOSTS(BY_VARIABLES), .prepare = mislead_about_the_address),
      ON_UDP(every_pair_can_talk, HOSTS(BY_ID), .prepare = add_a_dead_end),
      ON_UDP(every_pair_can_talk, HOSTS(BY_VARIABLES), .prepare = add_a_dead_end),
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
