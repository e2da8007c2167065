/* Choosing network interfaces, and binding sockets on them. Nothing here sends a packet or keeps
 * state, and any thread may call. */
#ifndef TRANSPORT_OS_INTERFACES_H
#define TRANSPORT_OS_INTERFACES_H

#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#include "transport/os/error_text.h"

union address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
};

struct address_text {
  char text[INET6_ADDRSTRLEN + sizeof "[]:65535"];
};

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
  bool loopback;
  bool host_only; /* a container bridge or the like, whose address other hosts may have too */
};

socklen_t address_size(const union address *address);
uint16_t address_port(const union address *address);
void address_set_port(union address *address, uint16_t port);
bool address_is_loopback(const union address *address);
/* Returns whether the family and IP address are equal, ignoring the ports. */
bool address_same_ip(const union address *a, const union address *b);
/* "10.0.0.1:47001" or "[fd00::1]:47001"; without the port if that is zero. */
struct address_text address_format(const union address *address);

/* NCCL's syntax: a comma-separated list of prefixes; a leading ^ negates it, and a leading = (after
 * any ^) asks for whole names. An empty filter takes every name. */
bool interfaces_filter_takes(const char *filter, const char *name);

/* Lists up to `capacity` addresses that `filter` takes, the likeliest to reach other hosts first:
 * container bridges come late, and loopback last. IPv6 link-local addresses are left out. Returns
 * how many, or 0 with a reason that names the interfaces that do exist. */
int interfaces_list(const char *filter, struct interface *list, int capacity,
                    struct error_text *reason);

/* Binds to `address` on a free port of `ports`, and writes that port back. */
bool interfaces_bind(int socket, union address *address, struct port_range ports,
                     struct error_text *reason);

#endif
