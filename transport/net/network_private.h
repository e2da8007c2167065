/* A network's internals, for the files of this folder and for tests that supply their own ports. */
#ifndef TRANSPORT_NET_NETWORK_PRIVATE_H
#define TRANSPORT_NET_NETWORK_PRIVATE_H

#include "transport/net/network.h"
#include "transport/net/network_peer.h"

/* All of a network's outside inputs. Given the same parts and calls, it behaves the same. */
struct network_parts {
  struct port *ports[MAX_PORTS];
  unsigned port_count;
  bool ports_named;
  uint8_t salt[SALT_BYTES];          /* its only randomness */
  uint64_t (*now_ns)(void *context); /* never 0; NULL for the monotonic clock */
  void *clock_context;
  struct protocol_limits limits;
};

/* Like network_open, but reads only the rank, ranks, cipher and capacity from the options. The
 * network owns the ports from here on, even if this fails. */
struct network *network_build(const struct network_options *options,
                              const struct network_parts *parts, struct net_address *net_address,
                              struct error_text *reason);

#endif
