/* The verbs port by itself, on soft-RoCE. */
#include <errno.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/guest/guest.h"
#include "tests/support/job.h"
#include "tests/support/ports.h"
#include "transport/ports/verbs/verbs.h"
#include "transport/ports/verbs/verbs_address.h"

static struct error_text reason;

static struct port *try_open(const char *devices, int gid_index) {
  struct verbs_options options = {.devices = devices, .gid_index = gid_index};
  struct port *port = NULL;
  verbs_open(&options, &port, 1, &reason);
  return port;
}

static struct port *open_port(const char *devices) {
  struct port *port = try_open(devices, -1);
  if (!port) FAIL("%s", reason.text);
  return port;
}

static void finds_the_ipv4_gid_and_the_mtu(void **state) {
  (void)state;
  struct verbs_device list[VERBS_MAX_DEVICES];
  CHECK_EQUAL(verbs_list(&(struct verbs_options){.gid_index = -1}, list, &reason), 2);
  CHECK_SAYS(list[1].name, "rxe1:1");
  CHECK_SAYS(list[1].summary.text, "RoCE v2 GID 10.77.0.2 (index 1) on veth1, MTU 1024");
}

static void takes_nccl_device_lists(void **state) {
  (void)state;
  static const struct {
    const char *filter;
    bool first, second;
  } cases[] = {{"", 1, 1},      {"rxe", 1, 1},     {"rxe1", 0, 1},        {"=rxe", 0, 0},
               {"=rxe0", 1, 0}, {"=rxe0:1", 1, 0}, {"rxe0:2,rxe1", 0, 1}, {"^rxe0", 0, 1},
               {"^=rxe", 1, 1}, {"^=rxe1", 1, 0},  {"^rxe1:1", 1, 0},     {"^rxe1:2", 1, 1}};
  for (size_t i = 0; i < LENGTH(cases); i++) {
    struct verbs_device list[VERBS_MAX_DEVICES];
    CHECK(verbs_list(&(struct verbs_options){cases[i].filter, .gid_index = -1}, list, &reason));
    if (list[0].selected != cases[i].first || list[1].selected != cases[i].second)
      FAIL("\"%s\" takes the wrong devices", cases[i].filter);
  }
}

static void holds_as_many_datagrams_as_it_has_credits(void **state) {
  (void)state;
  struct port *a = open_port("rxe0"), *b = open_port("rxe1");
  CHECK_EQUAL(a->ops->reach(a, &b->address), REACH_DIRECT);
  CHECK_EQUAL(a->ops->reach(a, &a->address), REACH_SELF);
  unsigned sent = 0;
  for (unsigned read = 0; read < 3 * b->receive_credits; read++) {
    unsigned allowed = read + b->receive_credits - sent;
    send_to(a, &b->address, 0, 1024, allowed, sent);
    sent += allowed;
    expect(b, 1024, (uint8_t)read);
  }
  close_both(a, b);
}

static void carries_every_size_on_jumbo_frames(void **state) {
  (void)state;
  guest_ip("link set veth0 mtu 9000\nlink set veth1 mtu 9000");
  struct port *a = open_port("rxe0"), *b = open_port("rxe1");
  CHECK_EQUAL(a->datagram_bytes, 4096);
  for (size_t size = 1; size <= 4096; size += size < 256 ? 1 : 256) exchange(a, b, size);
  close_both(a, b);
}

static void never_sends_more_than_the_peer_can_take(void **state) {
  (void)state;
  guest_ip("link set veth0 mtu 9000");
  struct port *a = open_port("rxe0"), *b = open_port("rxe1");
  send_to(a, &b->address, 0, 1025, 1, 0);
  CHECK_EQUAL(a->send_error, EMSGSIZE);
  exchange(a, b, 1024);
  close_both(a, b);
}

static void works_with_only_ipv6(void **state) {
  (void)state;
  guest_ip("address flush dev veth0 scope global\naddress add fd77::1/64 dev veth0");
  struct port *a = open_port("rxe0"), *b = open_port("rxe0"), *ipv4 = open_port("rxe1");
  CHECK_SAYS(a->ops->format(&a->address).text, "fd77::1");
  CHECK_EQUAL(a->ops->reach(a, &ipv4->address), REACH_NONE);
  exchange(a, b, 1024);
  close_both(a, b);
  ipv4->ops->close(ipv4);
}

static void reports_congestion_marks(void **state) {
  (void)state;
  guest_run("tc qdisc replace dev veth0 root netem loss 100% ecn");
  struct port *a = open_port("rxe0"), *b = open_port("rxe1");
  send_to(a, &b->address, 0, 100, 1, 1);
  CHECK(expect(b, 100, 1).congested);
  close_both(a, b);
}

static void an_unroutable_gid_leaves_other_peers_working(void **state) {
  (void)state;
  struct port *a = open_port("rxe0"), *b = open_port("rxe1");
  struct verbs_address nowhere = verbs_address_unpack(&b->address);
  for (int routed = 0; routed < 2; routed++) {
    nowhere.gid.s6_addr[routed ? 13 : 15] = 99;
    struct port_address packed = verbs_address_pack(&nowhere);
    CHECK_EQUAL(a->ops->reach(a, &packed), routed ? REACH_ROUTED : REACH_DIRECT);
    a->send_error = 0;
    send_to(a, &packed, 1 + routed, 100, 1000, 0);
    CHECK(a->send_error == ENETUNREACH || a->send_error == EHOSTUNREACH);
  }
  exchange(a, b, 1024);
  close_both(a, b);
}

static void recovers_after_its_link_was_down(void **state) {
  struct port *a = open_port("rxe0"), *b = open_port("rxe1");
  exchange(a, b, 100);
  guest_ip("link set veth0 down");
  send_to(a, &b->address, 0, 1024, 20, 0);
  guest_restore(state);
  await_recovery(a, b);
  await_recovery(b, a);
  close_both(a, b);
}

static void recovers_from_an_oversized_datagram(void **state) {
  (void)state;
  struct port *small = open_port("rxe1");
  guest_ip("link set veth0 mtu 9000\nlink set veth1 mtu 9000");
  struct port *large = open_port("rxe0");
  struct verbs_address overstated = verbs_address_unpack(&small->address);
  overstated.mtu = 4096;
  struct port_address packed = verbs_address_pack(&overstated);
  send_to(large, &packed, 0, 4096, 1, 0);
  await_recovery(large, small);
  CHECK_EQUAL(small->send_error, EIO);
  await_recovery(small, large);
  close_both(large, small);
}

static void a_child_that_closes_it_leaves_the_parent_working(void **state) {
  (void)state;
  struct port *a = open_port("rxe0"), *b = open_port("rxe1");
  exchange(a, b, 1024);
  pid_t child = fork();
  if (child == 0) {
    close_both(a, b);
    _exit(0);
  }
  int status = -1;
  exchange(a, b, 1024);
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  exchange(a, b, 1024);
  close_both(a, b);
}

static void names_what_is_wrong_with_a_device(void **state) {
  (void)state;
  CHECK(!try_open("mlx5", -1));
  CHECK_SAYS(reason.text, "MCCL_IB_HCA=mlx5", "rxe0:1, rxe1:1");
  CHECK(!try_open("rxe0", 9));
  CHECK_SAYS(reason.text, "no GID at index 9", "MCCL_IB_GID_INDEX", "set it to ");
  guest_ip("link set veth0 mtu 900");
  CHECK(!try_open("rxe0", -1));
  CHECK_SAYS(reason.text, "MTU of 512", "1500");
  guest_ip("link set veth0 down");
  CHECK(!try_open("rxe0", -1));
  CHECK_SAYS(reason.text, "rxe0:1 is down", "bring up");
}

static void shrinks_its_pool_to_the_locked_memory_limit(struct rank *self) {
  (void)self;
  guest_limit_locked_memory(400);
  struct port *a = open_port("rxe0");
  CHECK_BELOW(a->receive_credits, 256);
  exchange(a, a, 1024);
  CHECK(!try_open("rxe0", -1));
  CHECK_SAYS(reason.text, "`ulimit -l` is 400 KiB", "168 KiB");
  a->ops->close(a);
}

int main(int argc, char **argv) {
  guest_require();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(finds_the_ipv4_gid_and_the_mtu),
      cmocka_unit_test(takes_nccl_device_lists),
      cmocka_unit_test(holds_as_many_datagrams_as_it_has_credits),
      cmocka_unit_test(an_unroutable_gid_leaves_other_peers_working),
      cmocka_unit_test(a_child_that_closes_it_leaves_the_parent_working),
      JOB_ENTRY("shrinks_its_pool_to_the_locked_memory_limit",
                .body = shrinks_its_pool_to_the_locked_memory_limit, .ranks = 1,
                .manual_start = true),
      cmocka_unit_test_teardown(carries_every_size_on_jumbo_frames, guest_restore),
      cmocka_unit_test_teardown(never_sends_more_than_the_peer_can_take, guest_restore),
      cmocka_unit_test_teardown(works_with_only_ipv6, guest_restore),
      cmocka_unit_test_teardown(reports_congestion_marks, guest_restore),
      cmocka_unit_test_teardown(recovers_after_its_link_was_down, guest_restore),
      cmocka_unit_test_teardown(recovers_from_an_oversized_datagram, guest_restore),
      cmocka_unit_test_teardown(names_what_is_wrong_with_a_device, guest_restore),
  };
  return RUN_TESTS(tests, argc, argv);
}
