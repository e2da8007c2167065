#include "transport/reliable/net_address.h"

#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

enum {
  FLAG_PORTS_NAMED = 1,
  SALT_OFFSET = 16,
  PORTS_OFFSET = 32,
  PORT_BYTES = 8 + PORT_ADDRESS_BYTES,
};

_Static_assert(PORTS_OFFSET + MAX_PORTS * PORT_BYTES <= NET_ADDRESS_BYTES,
               "an address lists every port");

void net_address_encode(const struct net_address_info *net_address,
                        uint8_t bytes[NET_ADDRESS_BYTES]) {
  memset(bytes, 0, NET_ADDRESS_BYTES);
  bytes[0] = PACKET_VERSION;
  bytes[1] = net_address->port_count;
  bytes[2] = net_address->ports_named ? FLAG_PORTS_NAMED : 0;
  memcpy(bytes + SALT_OFFSET, net_address->salt, SALT_BYTES);
  for (unsigned i = 0; i < net_address->port_count; i++) {
    uint8_t *entry = bytes + PORTS_OFFSET + i * PORT_BYTES;
    entry[0] = net_address->ports[i].kind;
    store_le(entry + 2, min_u64(net_address->ports[i].datagram_bytes, PACKET_MAX_BYTES), 2);
    store_le(entry + 4, net_address->ports[i].receive_credits, 4);
    memcpy(entry + 8, net_address->ports[i].address.bytes, PORT_ADDRESS_BYTES);
  }
}

bool net_address_decode(struct net_address_info *net_address,
                        const uint8_t bytes[NET_ADDRESS_BYTES]) {
  if (bytes[0] != PACKET_VERSION || bytes[1] > MAX_PORTS) return false;
  *net_address =
      (struct net_address_info){.port_count = bytes[1], .ports_named = bytes[2] & FLAG_PORTS_NAMED};
  memcpy(net_address->salt, bytes + SALT_OFFSET, SALT_BYTES);
  for (unsigned i = 0; i < net_address->port_count; i++) {
    const uint8_t *entry = bytes + PORTS_OFFSET + i * PORT_BYTES;
    struct net_address_port *port = &net_address->ports[i];
    *port = (struct net_address_port){.kind = entry[0],
                                      .datagram_bytes = load_le(entry + 2, 2),
                                      .receive_credits = load_le(entry + 4, 4)};
    memcpy(port->address.bytes, entry + 8, PORT_ADDRESS_BYTES);
    if (entry[0] >= PORT_KINDS || port->datagram_bytes < PORT_MIN_DATAGRAM_BYTES) return false;
  }
  return true;
}

uint32_t net_address_receive_credits(const struct net_address_info *net_address,
                                     enum port_kind kind) {
  uint64_t credits = UINT64_MAX;
  for (unsigned i = 0; i < net_address->port_count; i++)
    if (net_address->ports[i].kind == kind)
      credits = min_u64(credits, net_address->ports[i].receive_credits);
  return credits == UINT64_MAX ? 0 : credits;
}
