/* Which addresses get probed, for hosts that exist only as lists of interfaces. */
#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "transport/ports/ip_address.h"
#include "transport/reliable/net_address.h"

struct host {
  struct net_address_info net_address;
  struct paper_port {
    struct port port;
    struct interface interface;
  } papers[MAX_PORTS];
  struct port *ports[MAX_PORTS];
};

static enum port_reach reach(const struct port *port, const struct port_address *address) {
  return ip_address_reach(&((const struct paper_port *)port)->interface, address, false);
}

/* From "DEVICE=ADDRESS ...". Subnets are /24 and /64. */
static void describe(struct host *host, const char *text, unsigned flows) {
  static const struct port_ops ops = {.reach = reach};
  char ip[INET6_ADDRSTRLEN];
  for (int used = 0;; text += used) {
    unsigned index = host->net_address.port_count;
    struct paper_port *paper = &host->papers[index];
    if (sscanf(text, " %15[^=]=%45s%n", paper->port.device, ip, &used) != 2) return;
    union address *address = &paper->interface.address;
    bool v6 = strchr(ip, ':');
    address->any.sa_family = v6 ? AF_INET6 : AF_INET;
    void *bytes = v6 ? (void *)&address->v6.sin6_addr : &address->v4.sin_addr;
    assert_int_equal(inet_pton(address->any.sa_family, ip, bytes), 1);
    paper->interface.prefix_bits = v6 ? 64 : 24;
    paper->port.ops = &ops;
    paper->port.flows = flows;
    host->ports[index] = &paper->port;
    host->net_address.ports[host->net_address.port_count++].address = ip_address_pack(address);
  }
}

/* A route reads "LOCAL>REMOTE", with "?" for a fallback and "+" for an extra flow. */
static void expect(const char *own, const char *other, bool named, unsigned flows,
                   const char *expected) {
  struct host here = {0}, there = {.net_address.ports_named = named};
  describe(&here, own, flows);
  describe(&there, other, flows);
  struct route routes[MAX_PATHS];
  unsigned count =
      net_address_find_routes(&there.net_address, here.ports, here.net_address.port_count, routes);
  char text[8 * MAX_PATHS] = "";
  for (unsigned i = 0; i < count; i++)
    sprintf(text + strlen(text), "%s%d>%d%s%s", i ? " " : "", routes[i].local, routes[i].remote,
            routes[i].fallback ? "?" : "", routes[i].flow ? "+" : "");
  assert_string_equal(text, expected);
}

static void rails_pair_up_by_subnet(void **state) {
  (void)state;
  expect("a=10.0.0.1 b=10.0.1.1", "b=10.0.1.2 a=10.0.0.2", false, 2, "0>1 1>0 0>0? 1>1? 0>1+ 1>0+");
  expect("a=10.0.0.1 b=10.0.1.1", "a=10.0.1.2", true, 1, "1>0 0>0?");
}

static void routed_interfaces_are_rails_only_if_named(void **state) {
  (void)state;
  expect("a=10.0.0.1 b=10.0.1.1", "a=10.1.0.1 b=10.1.1.1", false, 1, "0>0 0>1? 1>0? 1>1?");
  expect("a=10.0.0.1 b=10.0.1.1", "a=10.1.0.1 b=10.1.1.1", true, 1, "0>0 1>1 0>1? 1>0?");
}

static void an_address_that_both_hosts_have_is_never_probed(void **state) {
  (void)state;
  expect("a=10.0.0.1 docker0=172.17.0.1", "a=10.0.0.2 docker0=172.17.0.1", true, 1, "0>0");
}

static void hosts_behind_two_nats_keep_a_route_from_one_private_address(void **state) {
  (void)state;
  expect("a=192.168.1.2 b=10.0.0.1", "a=192.168.1.2 b=10.0.0.2", false, 1, "1>1 0>0?");
  expect("a=192.168.1.2", "a=10.0.0.2 b=192.168.1.2", false, 1, "0>0?");
}

static void ranks_on_one_host_use_their_common_address(void **state) {
  (void)state;
  expect("a=10.0.0.1", "a=10.0.0.1", false, 1, "0>0");
}

static void two_families_on_one_device_are_one_rail(void **state) {
  (void)state;
  expect("a=10.0.0.1 a=fd00::1", "a=fd00::2 a=10.0.0.2", false, 1, "0>1 1>0?");
  expect("a=10.0.0.1 a=fd00::1", "a=fd00::2", false, 1, "1>0");
}

static void there_is_no_route_across_families_or_out_of_loopback(void **state) {
  (void)state;
  expect("a=10.0.0.1", "a=fd00::2", false, 1, "");
  expect("a=10.0.0.1", "lo=127.0.0.1", false, 1, "");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(rails_pair_up_by_subnet),
      cmocka_unit_test(routed_interfaces_are_rails_only_if_named),
      cmocka_unit_test(an_address_that_both_hosts_have_is_never_probed),
      cmocka_unit_test(hosts_behind_two_nats_keep_a_route_from_one_private_address),
      cmocka_unit_test(ranks_on_one_host_use_their_common_address),
      cmocka_unit_test(two_families_on_one_device_are_one_rail),
      cmocka_unit_test(there_is_no_route_across_families_or_out_of_loopback),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
