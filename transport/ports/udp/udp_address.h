/* A socket address as it travels in a card. */
#ifndef TRANSPORT_PORTS_UDP_UDP_ADDRESS_H
#define TRANSPORT_PORTS_UDP_UDP_ADDRESS_H

#include "transport/os/interfaces.h"
#include "transport/ports/port.h"

struct port_address udp_address_pack(const union address *address);
/* AF_UNSPEC if the bytes are no address. */
union address udp_address_unpack(const struct port_address *packed);
struct port_text udp_address_format(const struct port_address *packed);

enum port_reach udp_address_reach(const struct interface *from, const struct port_address *packed,
                                  bool one_machine);

#endif
