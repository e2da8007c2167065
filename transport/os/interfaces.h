/* Choosing network interfaces, and binding sockets on them. Nothing here sends a packet or keeps
 * state, and any thread may call. */
#ifndef TRANSPORT_OS_INTERFACES_H
#define TRANSPORT_OS_INTERFACES_H

#include <net/if.h>

#include "transport/os/address.h"
#include "transport/os/error_text.h"

/* If both are zero, any port may be used. */
struct port_range {
  uint16_t low, high;
};

/* One address of an interface that is up. */
struct interface {
  char name[IF_NAMESIZE];
  union address address;
  unsigned prefix_bits;
  unsigned mtu;
  bool loopback; /* the address is one, which not every address on `lo` is */
  /* Other hosts may well have the same address, or no route to it: that of a container bridge, a
   * service address on `lo`, or a link-local one. */
  bool host_only;
};

/* NCCL's syntax: a comma-separated list of prefixes. The entries after a ^ are left out, and those
 * after an = are whole names. A filter that asks for no name takes all that it does not leave
 * out. */
bool interfaces_filter_takes(const char *filter, const char *name);
/* The same for a port of an RDMA device. An entry may then be "NAME:PORT". */
bool interfaces_filter_takes_port(const char *filter, const char *name, int port);

enum { INTERFACES_MAX_LISTED = 64 }; /* enough for a caller that chooses among them */

/* Lists up to `capacity` addresses that `filter` takes, the likeliest to reach other hosts first:
 * those of the default route lead, container bridges come late, and loopback last. IPv6 link-local
 * addresses are listed only if there is nothing better. Returns how many, or 0 with a reason that
 * names the interfaces that do exist. */
int interfaces_list(const char *filter, struct interface *list, int capacity,
                    struct error_text *reason);
/* The same, but an address that is known to reach another host comes before all others, if the
 * filter takes it. `route` may be NULL or AF_UNSPEC. */
int interfaces_list_from(const union address *route, const char *filter, struct interface *list,
                         int capacity, struct error_text *reason);

/* Returns the index of the address for ranks that share a network stack: the first on loopback, or
 * else the first of all. */
int interfaces_choose_local(const struct interface *list, int count);

/* Writes the indices of up to `capacity` interfaces that have an IPv6 link-local address, and
 * returns how many. A peer's link-local address may be on any of their links. */
int interfaces_list_scopes(uint32_t *scopes, int capacity);

/* Binds to `address` on a free port of `ports`, and writes that port back. */
bool interfaces_bind(int socket, union address *address, struct port_range ports,
                     struct error_text *reason);

#endif
