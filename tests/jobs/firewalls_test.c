/* Jobs on TCP, and through firewalls that drop UDP. */
#include <mccl_status.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/draw.h"
#include "tests/support/trial.h"
#include "transport/os/interfaces.h"
#include "transport/ports/tcp/tcp_preface.h"

#define DROP_UDP "meta l4proto udp drop"

static mcclStatus_t status_of(const struct rank *self) {
  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  OK(mcclCommGetStatus(self->comm, &status));
  return status;
}

static void start(struct rank *self) {
  rank_meet(self);
  OK(mcclCommInitFromEnv(&self->comm, NULL));
}

static void random_calls_are_right(struct rank *self) {
  uint64_t state = 5;
  for (int i = 0; i < 20; i++) {
    struct test_call call = test_call_draw(&state, self->ranks, 14);
    trial_run(self, &call);
  }
  OK(checked_all_reduce(self->comm, 2 * MI, 0));
  CHECK_EQUAL(status_of(self).tcpPeers, self->ranks - 1);
  CHECK_EQUAL(status_of(self).udpPeers, 0);
}

/* The log goes to a file in which the test can count warnings. */
static void capture_warnings(struct rank *self) {
  rank_set_launcher_variables(self);
  setenv("MCCL_DEBUG", "warn", 1);
  rank_set_file(self, "MCCL_DEBUG_FILE", "");
}

static int count_warnings(void) {
  FILE *log = fopen(getenv("MCCL_DEBUG_FILE"), "re");
  CHECK(log);
  int count = 0;
  for (char line[1024]; fgets(line, sizeof line, log); count++)
    CHECK_SAYS(line, "UDP does not pass", "TCP", "MCCL_PORT_RANGE");
  fclose(log);
  return count;
}

static void only_the_pairs_without_udp_take_tcp(struct rank *self) {
  if (self->index == 2) testnet_filter(self->network, 2, DROP_UDP);
  start(self);
  OK(checked_all_reduce(self->comm, 2 * MI, 0));
  CHECK_EQUAL(status_of(self).tcpPeers, self->index == 2 ? 2 : 1);
  CHECK_EQUAL(status_of(self).udpPeers, self->index == 2 ? 0 : 1);
  CHECK_EQUAL(count_warnings(), 1);
}

/* Reduces until all ranks have this many peers on TCP. */
static void reduce_until_on_tcp(struct rank *self, int peers) {
  for (int all = 0; !all;) {
    OK(checked_all_reduce(self->comm, 256 * KI, 0));
    all = status_of(self).tcpPeers == peers;
    OK(mcclAllReduce(&all, &all, 1, mcclInt, mcclMin, self->comm, NULL));
  }
}

/* Probes pass this filter, but no full datagram does. */
static void a_path_for_tiny_datagrams_only_is_left_for_tcp(struct rank *self) {
  testnet_filter(self->network, self->index, "udp length > 600 drop");
  start(self);
  reduce_until_on_tcp(self, 1);
  testnet_filter(self->network, self->index, NULL);
  reduce_until_on_tcp(self, 0);
  CHECK_EQUAL(count_warnings(), 1);
}

/* Rank 1 is already in its next call when rank 0 changes the firewall. */
static void udp_can_die_in_a_call_and_is_used_again_when_it_returns(struct rank *self) {
  start(self);
  for (int round = 0; round < 2; round++) {
    reduce_until_on_tcp(self, 0);
    if (self->index == 0) testnet_filter(self->network, round, DROP_UDP);
    reduce_until_on_tcp(self, 1);
    if (self->index == 0) testnet_filter(self->network, round, NULL);
  }
  reduce_until_on_tcp(self, 0);
  CHECK_EQUAL(count_warnings(), 1);
}

static void a_stopped_rank_is_not_mistaken_for_a_firewall(struct rank *self) {
  start(self);
  OK(checked_all_reduce(self->comm, 256 * KI, 0));
  rank_meet(self);
  if (self->index == 1) {
    rank_stop_after(self, 0, 1.5);
    sleep_seconds(0.2);
  }
  for (uint32_t call = 0; call < 20; call++) OK(checked_all_reduce(self->comm, 256 * KI, call));
  CHECK_EQUAL(status_of(self).tcpPeers, 0);
  CHECK_EQUAL(count_warnings(), 0);
}

/* Each host has two ranks, and the first port is the rendezvous's. */
static void tcp_needs_no_more_ports_than_udp(struct rank *self) {
  setenv("MCCL_PORT_RANGE", "47000-47002", 1);
  if (self->index % 2 == 0)
    testnet_filter(self->network, self->hosts[self->index],
                   "iifname lo accept\n" DROP_UDP "\n"
                   "tcp flags & (syn | ack) == syn tcp dport != 47000-47002 drop");
  start(self);
  trial_run(self,
            &(struct test_call){.collective = ALL_TO_ALL, .type = mcclInt64, .count = 50 * KI});
  CHECK_EQUAL(status_of(self).tcpPeers, 2);
}

enum damage { CUT, STALL, GARBAGE };

static void damage_stream(struct rank *self, int stream) {
  union address own = address_of_socket(stream), peer = address_of_peer(stream);
  if (self->job->variant == CUT)
    shutdown(stream, SHUT_RDWR);
  else if (self->job->variant == GARBAGE)
    send(stream, "GET / HTTP/1.1\r\n\r\n", 18, MSG_NOSIGNAL);
  else
    testnet_run(self->network, 0,
                TEXT("nft 'add table ip stall; add chain ip stall in { type filter hook input "
                     "priority 0; }; "
                     "add rule ip stall in tcp sport %u tcp dport %u drop'",
                     address_port(&peer), address_port(&own)));
}

/* Only the data's streams have a limit on unsent bytes. */
static int damage_streams(struct rank *self) {
  int count = 0;
  for (int fd = 0; fd < 256; fd++) {
    int limit = 0;
    getsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &limit, &(socklen_t){sizeof limit});
    if (limit <= 0) continue;
    damage_stream(self, fd);
    count++;
  }
  return count;
}

/* Rank 1 is already in its next call. */
static void a_damaged_stream_is_replaced(struct rank *self) {
  OK(checked_all_reduce(self->comm, MI, 0));
  if (self->index == 0) CHECK(damage_streams(self) > 0);
  for (uint32_t call = 1; call < 4; call++) OK(checked_all_reduce(self->comm, MI, call));
}

static union address listening_address(void) {
  for (int fd = 0; fd < 256; fd++) {
    int listens = 0;
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
    union address address = address_of_socket(fd);
    if (listens && address_is_loopback(&address)) return address;
  }
  FAIL("the rank has no TCP listener");
}

/* Some send a forged preface, some half of one, and some nothing. The oldest must be closed. */
static void strays_do_not_keep_a_stream_out(struct rank *self) {
  enum { STRAYS = 150 };
  static const uint8_t forged[TCP_PREFACE_BYTES] = {TCP_PREFACE_MARK, 0, 0, 0, 1, 0, 0, 0, 99};
  OK(checked_all_reduce(self->comm, MI, 0));
  int strays[STRAYS];
  union address address = listening_address();
  for (int i = 0; i < STRAYS; i++) {
    strays[i] = socket(address.any.sa_family, SOCK_STREAM, 0);
    CHECK(connect(strays[i], &address.any, address_size(&address)) == 0);
    send(strays[i], forged, i % 3 * sizeof forged / 2, MSG_NOSIGNAL);
  }
  for (int i = 0; i < 3; i++) CHECK(recv(strays[i], &(char){0}, 1, 0) <= 0);
  a_damaged_stream_is_replaced(self);
  for (int i = 0; i < STRAYS; i++) close(strays[i]);
}

static void a_pair_without_udp_or_tcp_is_named_by_all(struct rank *self) {
  OK(checked_all_reduce(self->comm, KI, 0));
  OK(mcclCommSetTimeout(self->comm, 3));
  rank_meet(self);
  if (self->index > 0)
    testnet_filter(self->network, self->index,
                   "ip saddr 10.77.0.1 accept\n" DROP_UDP "\ntcp flags & (syn | ack) == syn drop");
  rank_meet(self);
  FAILS(checked_all_reduce(self->comm, 100 * KI, 1), ANY_ERROR, "rank 1", "rank 2",
        "UDP or TCP|cannot reach each other");
}

#define HOSTS(list) .ranks = sizeof(list) - 1, .hosts = (list), .network.rails = 1
#define WATCHED(list) HOSTS(list), .manual_start = true, .prepare = capture_warnings

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_TCP(random_calls_are_right, .ranks = 4),
      ON_TCP(random_calls_are_right, .ranks = 3, .settings = "MCCL_THREADS=3"),
      ON_TCP(random_calls_are_right, .ranks = 2, .network = {.rails = 2, .families = IPV6_ONLY},
             .settings = "MCCL_SOCKET_IFNAME=rail"),
      ON_MIX(only_the_pairs_without_udp_take_tcp, WATCHED("012")),
      ON_MIX(only_the_pairs_without_udp_take_tcp, WATCHED("012"), .settings = "MCCL_THREADS=2"),
      ON_MIX(udp_can_die_in_a_call_and_is_used_again_when_it_returns, WATCHED("01")),
      ON_MIX(a_path_for_tiny_datagrams_only_is_left_for_tcp, WATCHED("01")),
      ON_MIX(a_stopped_rank_is_not_mistaken_for_a_firewall, WATCHED("012")),
      ON_MIX(tcp_needs_no_more_ports_than_udp, WATCHED("0011")),
      ON_TCP(a_damaged_stream_is_replaced, .ranks = 2, .variant = CUT),
      ON_TCP(a_damaged_stream_is_replaced, .ranks = 2, .variant = GARBAGE),
      ON_TCP(a_damaged_stream_is_replaced, .ranks = 2, .variant = STALL, .network.rails = 1),
      ON_TCP(strays_do_not_keep_a_stream_out, .ranks = 2, .variant = CUT),
      ON_MIX(a_pair_without_udp_or_tcp_is_named_by_all, HOSTS("012")),
  };
  return RUN_TESTS(tests, argc, argv);
}
