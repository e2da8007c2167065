/* Test hosts: network namespaces that have no name and end with the last process that holds them.
 *
 * Host h has an interface "railK" on each rail K, with 10.77.K.(h + 1)/24 and fd77:K::(h + 1)/64.
 * Its other end is "portK-h" on the bridge "switchK", in one more namespace. Nothing leads outside.
 */
#ifndef TESTS_SUPPORT_TESTNET_H
#define TESTS_SUPPORT_TESTNET_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { TESTNET_MAX_HOSTS = 16, TESTNET_SWITCH = TESTNET_MAX_HOSTS };

/* The contents of a key file, as `mccl keygen` writes one. */
#define TESTNET_KEY "8f3a1c5e7b9d2f406a8c0e1b3d5f7092c4e6a8b0d2f41638597b9dbf0e2c4a61"
#define TESTNET_OTHER_KEY "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

enum families { IPV4_ONLY, IPV6_ONLY, DUAL_STACK };

struct testnet_shape {
  int rails; /* 0: no test network */
  enum families families;
  int mtu;  /* 0: 1,500 */
  int mbit; /* each port's rate each way, with a queue of 2 ms; 0: unshaped */
  /* Hosts cut up UDP batches before sending, so that filters and MTUs act on single packets. */
  bool single_packets;
};

struct testnet {
  struct testnet_shape shape;
  int hosts;
  pid_t owner;
  int namespaces[TESTNET_MAX_HOSTS + 1];
};

/* False without the right to make namespaces. The process must have one thread. */
bool testnet_create(struct testnet *network, const struct testnet_shape *shape, int hosts);
/* Also takes a zeroed network. */
void testnet_destroy(struct testnet *network);

/* Moves the calling thread to a host, or to TESTNET_SWITCH. */
void testnet_enter(const struct testnet *network, int host);
/* Runs a shell script (ip, tc, nft) on a host or on TESTNET_SWITCH. It must succeed. */
void testnet_run(const struct testnet *network, int host, const char *script);
/* Host 0's address on rail 0. */
const char *testnet_first_address(const struct testnet *network);

/* Makes `host` a NAT, and moves the calling process to a new host behind it. Every such host has
 * the address 192.168.1.2 on "lan". `flags` are those of nftables' masquerade, such as "random".
 * The NAT has the table "ip nat", whose chain "arrive" drops new connections. Scripts for `host`
 * still run on the NAT. */
void testnet_hide_behind_nat(const struct testnet *network, int host, const char *flags);
/* Makes that NAT pass every new connection on to the host behind it. */
void testnet_forward_all_ports(const struct testnet *network, int host);

/* Applies an nftables rule to all that arrives at `host`, in place of the previous one. NULL only
 * removes that. */
void testnet_filter(const struct testnet *network, int host, const char *rule);
/* The packets that the rule's `counter` has seen. */
uint64_t testnet_filter_count(const struct testnet *network, int host);

struct traffic {
  uint64_t received_bytes, sent_bytes;
};

/* What has crossed a rail of the calling thread's host. */
struct traffic testnet_traffic(int rail);

#endif
