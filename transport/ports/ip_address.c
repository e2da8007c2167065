#include "transport/ports/ip_address.h"

#include <stdio.h>
#include <string.h>

/* The first byte is the IP version. Port and address are in network order. */
enum { PORT_OFFSET = 2, IP_OFFSET = 4 };

struct port_address ip_address_pack(const union address *address) {
  struct port_address packed = {{address->any.sa_family == AF_INET6 ? 6 : 4}};
  uint16_t port = htons(address_port(address));
  memcpy(packed.bytes + PORT_OFFSET, &port, sizeof port);
  if (address->any.sa_family == AF_INET6)
    memcpy(packed.bytes + IP_OFFSET, &address->v6.sin6_addr, sizeof address->v6.sin6_addr);
  else
    memcpy(packed.bytes + IP_OFFSET, &address->v4.sin_addr, sizeof address->v4.sin_addr);
  return packed;
}

union address ip_address_unpack(const struct port_address *packed) {
  union address address;
  memset(&address, 0, sizeof address);
  if (packed->bytes[0] == 6) {
    address.v6.sin6_family = AF_INET6;
    memcpy(&address.v6.sin6_port, packed->bytes + PORT_OFFSET, sizeof address.v6.sin6_port);
    memcpy(&address.v6.sin6_addr, packed->bytes + IP_OFFSET, sizeof address.v6.sin6_addr);
  } else if (packed->bytes[0] == 4) {
    address.v4.sin_family = AF_INET;
    memcpy(&address.v4.sin_port, packed->bytes + PORT_OFFSET, sizeof address.v4.sin_port);
    memcpy(&address.v4.sin_addr, packed->bytes + IP_OFFSET, sizeof address.v4.sin_addr);
  }
  return address;
}

struct port_text ip_address_format(const struct port_address *packed) {
  union address address = ip_address_unpack(packed);
  struct port_text out;
  snprintf(out.text, sizeof out.text, "%s", address_format(&address).text);
  return out;
}

static bool share_prefix(const uint8_t *a, const uint8_t *b, unsigned bits) {
  if (memcmp(a, b, bits / 8) != 0) return false;
  return bits % 8 == 0 || (a[bits / 8] ^ b[bits / 8]) >> (8 - bits % 8) == 0;
}

enum port_reach ip_address_reach(const struct interface *from, const struct port_address *packed,
                                 bool one_machine) {
  union address to = ip_address_unpack(packed);
  if (to.any.sa_family != from->address.any.sa_family) return REACH_NONE;
  if (address_same_ip(&to, &from->address)) return REACH_SELF;
  if (address_is_loopback(&to) != address_is_loopback(&from->address))
    return one_machine ? REACH_ROUTED : REACH_NONE;
  struct port_address own = ip_address_pack(&from->address);
  bool direct = share_prefix(own.bytes + IP_OFFSET, packed->bytes + IP_OFFSET, from->prefix_bits);
  return direct ? REACH_DIRECT : REACH_ROUTED;
}
