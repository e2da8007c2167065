/* The form in which UDP and TCP ports send their addresses to peers. Any thread may call. */
#ifndef TRANSPORT_PORTS_IP_ADDRESS_H
#define TRANSPORT_PORTS_IP_ADDRESS_H

#include "transport/os/interfaces.h"
#include "transport/ports/port.h"

struct port_address ip_address_pack(const union address *address);
/* The result's family is AF_UNSPEC if the bytes are not an address. */
union address ip_address_unpack(const struct port_address *packed);
struct port_text ip_address_format(const struct port_address *packed);

enum port_reach ip_address_reach(const struct interface *from, const struct port_address *packed,
                                 bool one_machine);

#endif
