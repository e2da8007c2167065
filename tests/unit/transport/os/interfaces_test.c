#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "transport/os/interfaces.h"

static union address parse(const char *ip, uint16_t port) {
  union address address = {0};
  address.any.sa_family = strchr(ip, ':') ? AF_INET6 : AF_INET;
  void *bytes = strchr(ip, ':') ? (void *)&address.v6.sin6_addr : &address.v4.sin_addr;
  assert_int_equal(inet_pton(address.any.sa_family, ip, bytes), 1);
  address_set_port(&address, port);
  return address;
}

static void filters_follow_nccl_syntax(void **state) {
  (void)state;
  static const struct {
    const char *filter, *name;
    bool taken;
  } cases[] = {
      {"", "eth0", true},          {NULL, "eth0", true},          {"eth", "eth0", true},
      {"ib,eth", "eth0", true},    {"ib, eth", "eth0", true},     {"ib,", "eth0", false},
      {"=eth", "eth0", false},     {"=eth0", "eth0", true},       {"^eth", "eth0", false},
      {"^docker", "eth0", true},   {"^=eth", "eth0", true},       {"^=lo,eth0", "eth0", false},
      {"eth0long", "eth0", false}, {"^", "eth0", true},           {"^lo,^ib0", "ib0", false},
      {"^lo,^ib0", "eth0", true},  {"=eth0,=eth1", "eth1", true}, {"eth,^eth1", "eth1", false},
      {"eth,^eth1", "ib0", false}, {"eth*", "eth0", true},        {"eth0:1", "eth0", false}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    assert_int_equal(interfaces_filter_takes(cases[i].filter, cases[i].name), cases[i].taken);
}

static void a_devices_entry_may_name_a_port(void **state) {
  (void)state;
  const char *first_port[] = {"mlx5:1", "mlx5_0:1:0", "=mlx5_0:1", "^mlx5:2", "^mlx5_1,^mlx5_0:2"};
  for (size_t i = 0; i < sizeof first_port / sizeof *first_port; i++) {
    assert_true(interfaces_filter_takes_port(first_port[i], "mlx5_0", 1));
    assert_false(interfaces_filter_takes_port(first_port[i], "mlx5_0", 2));
  }
  assert_false(interfaces_filter_takes_port("=mlx5_1:1", "mlx5_10", 1));
}

static void addresses_are_formatted_and_compared(void **state) {
  (void)state;
  union address v4 = parse("10.0.0.1", 47001), v6 = parse("fd00::1", 47001);
  union address bare = parse("fd00::1", 0), hostname = parse("127.0.1.1", 0);
  assert_string_equal(address_format(&v4).text, "10.0.0.1:47001");
  assert_string_equal(address_format(&v6).text, "[fd00::1]:47001");
  assert_string_equal(address_format(&bare).text, "fd00::1");
  assert_true(address_same_ip(&v6, &bare));
  assert_false(address_same_ip(&v4, &v6));
  assert_false(address_same_ip(&v4, &hostname));
  assert_true(address_is_loopback(&hostname));
  assert_false(address_is_loopback(&v4));
}

static void loopback_is_listed_last(void **state) {
  (void)state;
  struct interface list[64];
  struct error_text reason;
  int count = interfaces_list("", list, 64, &reason);
  assert_true(count > 0);
  for (int i = 1; i < count; i++) assert_true(list[i - 1].loopback <= list[i].loopback);

  assert_int_equal(interfaces_list("=lo", list, 1, &reason), 1);
  assert_true(address_is_loopback(&list[0].address));
  assert_int_equal(list[0].prefix_bits, 8);
  assert_true(list[0].mtu >= 1280);
}

static void a_filter_without_a_match_names_the_choices(void **state) {
  (void)state;
  struct interface list[1];
  struct error_text reason;
  assert_int_equal(interfaces_list("nosuch", list, 1, &reason), 0);
  assert_non_null(strstr(reason.text, "MCCL_SOCKET_IFNAME=nosuch"));
  assert_non_null(strstr(reason.text, "from lo"));
}

static void a_full_port_range_is_named(void **state) {
  (void)state;
  int first = socket(AF_INET, SOCK_DGRAM, 0), second = socket(AF_INET, SOCK_DGRAM, 0);
  union address address = parse("127.0.0.1", 0);
  struct error_text reason;
  assert_true(interfaces_bind(first, &address, (struct port_range){0, 0}, &reason));
  struct port_range taken = {address_port(&address), address_port(&address)};
  assert_int_not_equal(taken.low, 0);
  assert_false(interfaces_bind(second, &address, taken, &reason));
  assert_non_null(strstr(reason.text, "MCCL_PORT_RANGE"));

  struct port_range wider = {taken.low, taken.low + 100};
  assert_true(interfaces_bind(second, &address, wider, &reason));
  assert_in_range(address_port(&address), wider.low + 1, wider.high);
  close(first);
  close(second);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(filters_follow_nccl_syntax),
      cmocka_unit_test(a_devices_entry_may_name_a_port),
      cmocka_unit_test(addresses_are_formatted_and_compared),
      cmocka_unit_test(loopback_is_listed_last),
      cmocka_unit_test(a_filter_without_a_match_names_the_choices),
      cmocka_unit_test(a_full_port_range_is_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
