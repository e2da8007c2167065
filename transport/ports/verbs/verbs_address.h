/* The address of a queue pair, and which others it can reach. Any thread may call. */
#ifndef TRANSPORT_PORTS_VERBS_VERBS_ADDRESS_H
#define TRANSPORT_PORTS_VERBS_VERBS_ADDRESS_H

#include <infiniband/verbs.h>
#include <netinet/in.h>

#include "transport/ports/port.h"

struct verbs_address {
  struct in6_addr gid;
  uint32_t queue_pair;
  uint32_t queue_key; /* the device drops datagrams that do not carry it */
  uint16_t lid;       /* InfiniBand only */
  uint16_t mtu;
  uint8_t gid_type;    /* enum ibv_gid_type */
  uint8_t prefix_bits; /* of the GID's subnet, out of 128 */
  uint8_t needs_grh;   /* an InfiniBand port that takes no packet without a routing header */
};

struct port_address verbs_address_pack(const struct verbs_address *address);
struct verbs_address verbs_address_unpack(const struct port_address *packed);

enum port_reach verbs_address_reach(const struct verbs_address *from,
                                    const struct verbs_address *to);

/* "RoCE v2 GID 10.0.0.1" or "InfiniBand LID 7". */
struct port_text verbs_address_format(const struct verbs_address *address);

#endif
