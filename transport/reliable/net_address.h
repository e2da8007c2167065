/* What a rank tells the others about itself at start-up, and the routes that follow from it. */
#ifndef TRANSPORT_RELIABLE_NET_ADDRESS_H
#define TRANSPORT_RELIABLE_NET_ADDRESS_H

#include "transport/ports/port.h"
#include "transport/reliable/keyring.h"
#include "transport/reliable/path.h"

enum { NET_ADDRESS_BYTES = 512 };

struct net_address_info {
  uint8_t salt[SALT_BYTES];
  bool ports_named; /* the user chose them, so they are rails even if routers lie between */
  unsigned port_count;
  struct net_address_port {
    enum port_kind kind;
    uint32_t datagram_bytes, receive_credits;
    struct port_address address;
  } ports[MAX_PORTS];
};

void net_address_encode(const struct net_address_info *net_address,
                        uint8_t bytes[NET_ADDRESS_BYTES]);
/* False if the bytes are not a card of this version. */
bool net_address_decode(struct net_address_info *net_address,
                        const uint8_t bytes[NET_ADDRESS_BYTES]);

/* What every port of that kind can hold: a sender does not count its rails apart. 0 if none. */
uint32_t net_address_receive_credits(const struct net_address_info *net_address,
                                     enum port_kind kind);

/* Lists the routes worth probing from `ports` to the owner of `peer`. Returns how many. */
unsigned net_address_find_routes(const struct net_address_info *peer, struct port *const *ports,
                                 unsigned port_count, struct route routes[MAX_PATHS]);

#endif
