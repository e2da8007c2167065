/* Fuzzes the network address in which a rank lists its ports, and the port addresses in it. */
#include <arpa/inet.h>
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "transport/ports/ip_address.h"
#include "transport/reliable/net_address.h"

static union address own_address(unsigned subnet) {
  return (union address){.v4 = {AF_INET, htons(47001), {htonl(0x0a000001 | subnet << 8)}, {0}}};
}

static enum port_reach reach(const struct port *port, const struct port_address *address) {
  struct interface interface = {.address = ip_address_unpack(&port->address), .prefix_bits = 24};
  return ip_address_reach(&interface, address, false);
}

static void check_routes(const struct net_address_info *net_address) {
  static const struct port_ops ops = {.reach = reach};
  struct port ports[MAX_PORTS], *list[MAX_PORTS];
  for (unsigned i = 0; i < MAX_PORTS; i++) {
    union address address = own_address(i);
    ports[i] = (struct port){
        .ops = &ops, .address = ip_address_pack(&address), .device = {(char)('a' + i)}, .flows = 4};
    list[i] = &ports[i];
  }
  struct route routes[MAX_PATHS];
  unsigned count = net_address_find_routes(net_address, list, MAX_PORTS, routes);
  HOLDS(count <= MAX_PATHS);
  for (const struct route *route = routes; route < routes + count; route++) {
    HOLDS(route->local < MAX_PORTS && route->remote < net_address->port_count);
    const struct net_address_port *remote = &net_address->ports[route->remote];
    HOLDS(remote->kind == PORT_UDP && reach(list[route->local], &remote->address) != REACH_NONE);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
  uint8_t bytes[NET_ADDRESS_BYTES] = {0};
  memcpy(bytes, input, size < sizeof bytes ? size : sizeof bytes);
  struct net_address_info net_address;
  if (!net_address_decode(&net_address, bytes)) return 0;
  for (unsigned i = 0; i < net_address.port_count; i++) {
    struct port_text address = ip_address_format(&net_address.ports[i].address);
    HOLDS(memchr(address.text, '\0', sizeof address.text));
    HOLDS(net_address.ports[i].datagram_bytes >= PORT_MIN_DATAGRAM_BYTES);
  }
  check_routes(&net_address);
  return 0;
}

void fuzz_make_seeds(void) {
  struct net_address_info net_address = {.ports_named = true};
  while (net_address.port_count < MAX_PORTS) {
    union address address = own_address(net_address.port_count);
    address.v4.sin_addr.s_addr += htonl(net_address.port_count % 3);
    net_address.ports[net_address.port_count++] =
        (struct net_address_port){PORT_UDP, 1472, 416, ip_address_pack(&address)};
    uint8_t bytes[NET_ADDRESS_BYTES];
    net_address_encode(&net_address, bytes);
    fuzz_save_seed(bytes, sizeof bytes);
  }
}
