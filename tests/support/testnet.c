#include "tests/support/testnet.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/if_link.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/check.h"
#include "tests/support/shell.h"

static int open_own_namespace(void) {
  int namespace = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
  CHECK(namespace >= 0);
  return namespace;
}

/* -1 without the right. */
static int make_namespace(void) {
  int home = open_own_namespace();
  int made = -1;
  if (unshare(CLONE_NEWNET) == 0) {
    made = open_own_namespace();
    CHECK(setns(home, CLONE_NEWNET) == 0);
  }
  close(home);
  return made;
}

static void run_on(const struct testnet *network, int host, const char *script,
                   struct shell_result *result) {
  int home = open_own_namespace();
  testnet_enter(network, host);
  shell_run(script, result);
  CHECK(setns(home, CLONE_NEWNET) == 0);
  close(home);
  if (result->status) FAIL("this script failed:\n%s\n%s", script, result->output);
}

void testnet_run(const struct testnet *network, int host, const char *script) {
  struct shell_result result;
  run_on(network, host, script, &result);
}

static void shape_port(const struct testnet *network, int host, const char *device) {
  if (!network->shape.mbit) return;
  testnet_run(network, host,
              TEXT("tc qdisc add dev %s root tbf rate %dmbit burst 128k latency 2ms", device,
                   network->shape.mbit));
}

static void plug_in(const struct testnet *network, int host, int rail) {
  const struct testnet_shape *shape = &network->shape;
  int mtu = shape->mtu ? shape->mtu : 1500;
  const char *port = TEXT("port%d-%d", rail, host);
  const char *device = TEXT("rail%d", rail);
  testnet_run(network, TESTNET_SWITCH,
              TEXT("ip link add %s mtu %d master switch%d up type veth "
                   "peer %s mtu %d netns /proc/%d/fd/%d",
                   port, mtu, rail, device, mtu, network->owner, network->namespaces[host]));
  const char *ipv4 = TEXT("ip address add 10.77.%d.%d/24 dev %s", rail, host + 1, device);
  const char *ipv6 = TEXT("ip address add fd77:%d::%d/64 dev %s nodad", rail, host + 1, device);
  const char *no_ipv6 = "f=/proc/sys/net/ipv6/conf/all/disable_ipv6; [ ! -e $f ] || echo 1 >$f";
  testnet_run(network, host,
              TEXT("%s\n%s\nip link set lo up\nip link set %s up %s",
                   shape->families == IPV6_ONLY ? "" : ipv4,
                   shape->families == IPV4_ONLY ? no_ipv6 : ipv6, device,
                   shape->single_packets ? "gso_max_segs 1" : ""));
  shape_port(network, TESTNET_SWITCH, port);
  shape_port(network, host, device);
}

/* The kernel may take up to a second to notice a carrier, and drops packets until then. */
static void await_carriers(const struct testnet *network, int host) {
  testnet_run(network, host,
              "for i in $(seq 500); do\n"
              "  ip -br link | grep -v '^lo ' | grep -qv ' UP ' || exit 0; sleep 0.01\n"
              "done; ip link; exit 1");
}

bool testnet_create(struct testnet *network, const struct testnet_shape *shape, int hosts) {
  CHECK(hosts <= TESTNET_MAX_HOSTS);
  int switches = make_namespace();
  if (switches < 0) return false;
  *network = (struct testnet){.shape = *shape, .hosts = hosts, .owner = getpid()};
  network->namespaces[TESTNET_SWITCH] = switches;
  for (int host = 0; host < hosts; host++) network->namespaces[host] = make_namespace();
  for (int rail = 0; rail < shape->rails; rail++) {
    testnet_run(network, TESTNET_SWITCH,
                TEXT("ip link add switch%d up type bridge mcast_snooping 0", rail));
    for (int host = 0; host < hosts; host++) plug_in(network, host, rail);
  }
  for (int host = 0; host < hosts; host++) await_carriers(network, host);
  await_carriers(network, TESTNET_SWITCH);
  return true;
}

void testnet_destroy(struct testnet *network) {
  if (!network->hosts) return;
  for (int host = 0; host < network->hosts; host++) close(network->namespaces[host]);
  close(network->namespaces[TESTNET_SWITCH]);
  network->hosts = 0;
}

void testnet_enter(const struct testnet *network, int host) {
  CHECK(setns(network->namespaces[host], CLONE_NEWNET) == 0);
}

const char *testnet_first_address(const struct testnet *network) {
  return network->shape.families == IPV6_ONLY ? "fd77::1" : "10.77.0.1";
}

void testnet_hide_behind_nat(const struct testnet *network, int host, const char *flags) {
  CHECK(unshare(CLONE_NEWNET) == 0);
  struct testnet inside = {.namespaces = {open_own_namespace()}};
  testnet_run(
      network, host,
      TEXT("ip link add lan up type veth peer lan netns /proc/%d/fd/%d\n"
           "ip address add 192.168.1.1/24 dev lan\n"
           "echo 1 >/proc/sys/net/ipv4/ip_forward\n"
           "nft -f - <<'END'\ntable ip nat {\n"
           "chain arrive { type filter hook prerouting priority 0; iif rail0 ct state new drop; }\n"
           "chain leave { type nat hook postrouting priority 100; oif rail0 masquerade %s; }\n"
           "}\nEND",
           getpid(), inside.namespaces[0], flags));
  testnet_run(&inside, 0,
              "ip address add 192.168.1.2/24 dev lan\n"
              "ip link set lo up && ip link set lan up\n"
              "ip route add default via 192.168.1.1");
  await_carriers(&inside, 0);
  await_carriers(network, host);
  close(inside.namespaces[0]);
}

void testnet_forward_all_ports(const struct testnet *network, int host) {
  testnet_run(network, host,
              "nft 'flush chain ip nat arrive; add chain ip nat ports { type nat hook prerouting "
              "priority -100; }; add rule ip nat ports iif rail0 dnat to 192.168.1.2'");
}

void testnet_filter(const struct testnet *network, int host, const char *rule) {
  testnet_run(network, host,
              TEXT("nft -f - <<'END'\nflush ruleset\ntable inet test {\nchain arriving {\n"
                   "type filter hook input priority 0\n%s\n}\n}\nEND",
                   rule ? rule : ""));
}

uint64_t testnet_filter_count(const struct testnet *network, int host) {
  static const char label[] = "counter packets ";
  struct shell_result result;
  run_on(network, host, "nft list ruleset", &result);
  const char *counter = strstr(result.output, label);
  CHECK(counter);
  return strtoull(counter + strlen(label), NULL, 10);
}

struct traffic testnet_traffic(int rail) {
  const char *name = TEXT("rail%d", rail);
  struct ifaddrs *interfaces;
  CHECK(getifaddrs(&interfaces) == 0);
  struct ifaddrs *entry = interfaces;
  while (entry && !(entry->ifa_data && strcmp(entry->ifa_name, name) == 0)) entry = entry->ifa_next;
  CHECK(entry);
  const struct rtnl_link_stats *counters = entry->ifa_data;
  struct traffic traffic = {.received_bytes = counters->rx_bytes, .sent_bytes = counters->tx_bytes};
  freeifaddrs(interfaces);
  return traffic;
}
