#include "transport/ports/verbs/verbs_address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

enum { GID_BITS = 128, IPV4_IN_GID = 12 };

_Static_assert(sizeof(struct verbs_address) == PORT_ADDRESS_BYTES, "this layout is sent to peers");

/* Converts between host and network byte order, in either direction. */
static struct verbs_address swap_order(struct verbs_address address) {
  address.queue_pair = htonl(address.queue_pair);
  address.queue_key = htonl(address.queue_key);
  address.lid = htons(address.lid);
  address.mtu = htons(address.mtu);
  return address;
}

struct port_address verbs_address_pack(const struct verbs_address *address) {
  struct verbs_address swapped = swap_order(*address);
  struct port_address packed = {0};
  memcpy(packed.bytes, &swapped, offsetof(struct verbs_address, needs_grh) + 1);
  return packed;
}

struct verbs_address verbs_address_unpack(const struct port_address *packed) {
  struct verbs_address address;
  memcpy(&address, packed->bytes, sizeof address);
  return swap_order(address);
}

static unsigned common_bits(const struct in6_addr *a, const struct in6_addr *b) {
  unsigned bits = 0;
  while (bits < GID_BITS && !((a->s6_addr[bits / 8] ^ b->s6_addr[bits / 8]) & 0x80 >> bits % 8))
    bits++;
  return bits;
}

enum port_reach verbs_address_reach(const struct verbs_address *from,
                                    const struct verbs_address *to) {
  if (from->gid_type != to->gid_type ||
      IN6_IS_ADDR_V4MAPPED(&from->gid) != IN6_IS_ADDR_V4MAPPED(&to->gid) ||
      IN6_IS_ADDR_LINKLOCAL(&from->gid) != IN6_IS_ADDR_LINKLOCAL(&to->gid))
    return REACH_NONE;
  unsigned common = common_bits(&from->gid, &to->gid);
  if (common == GID_BITS) return REACH_SELF;
  if (common >= from->prefix_bits) return REACH_DIRECT;
  return from->gid_type == IBV_GID_TYPE_ROCE_V2 ? REACH_ROUTED : REACH_NONE;
}

struct port_text verbs_address_format(const struct verbs_address *address) {
  struct port_text out;
  if (address->gid_type == IBV_GID_TYPE_IB) {
    snprintf(out.text, sizeof out.text, "InfiniBand LID %u", address->lid);
    return out;
  }
  char gid[INET6_ADDRSTRLEN];
  bool v4 = IN6_IS_ADDR_V4MAPPED(&address->gid);
  inet_ntop(v4 ? AF_INET : AF_INET6, address->gid.s6_addr + (v4 ? IPV4_IN_GID : 0), gid,
            sizeof gid);
  snprintf(out.text, sizeof out.text, "RoCE v%d GID %s",
           address->gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 1, gid);
  return out;
}
