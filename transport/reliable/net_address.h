/* A rank's network address, which lists its ports and is exchanged at start-up, and the routes to
 * try to a peer. These functions keep no state. */
#ifndef TRANSPORT_RELIABLE_NET_ADDRESS_H
#define TRANSPORT_RELIABLE_NET_ADDRESS_H

#include "transport/ports/port.h"
#include "transport/reliable/keyring.h"
#include "transport/reliable/path.h"

enum { NET_ADDRESS_BYTES = 552 };

struct net_address_info {
  uint8_t salt[SALT_BYTES];
  /* The user chose the ports, so each is used as a rail even if it is behind a router. */
  bool ports_named;
  unsigned port_count;
  struct net_address_port {
    enum port_kind kind;
    uint32_t datagram_bytes, receive_credits;
    struct port_address address;
  } ports[MAX_PORTS];
};

void net_address_encode(const struct net_address_info *net_address,
                        uint8_t bytes[NET_ADDRESS_BYTES]);
/* Returns false if the bytes are not a network address of this version. */
bool net_address_decode(struct net_address_info *net_address,
                        const uint8_t bytes[NET_ADDRESS_BYTES]);

/* Returns the smallest receive buffer among the ports of that kind, or 0 if there is none. A sender
 * has one credit count for all its rails, so the smallest is the safe one. */
uint32_t net_address_receive_credits(const struct net_address_info *net_address,
                                     enum port_kind kind);

/* Lists the routes worth probing from `ports` to the owner of `peer`. Returns how many. */
unsigned net_address_find_routes(const struct net_address_info *peer, struct port *const *ports,
                                 unsigned port_count, struct route routes[MAX_PATHS]);

#endif
