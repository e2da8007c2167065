/* Where a listener can be reached: at an abstract Unix socket from its own network namespace, and
 * over TCP from outside. The sockets made here are non-blocking, and registered with the fork
 * guard. The caller closes them with fork_guard_close. Any thread may call. */
#ifndef MCCL_OOB_ENDPOINT_H
#define MCCL_OOB_ENDPOINT_H

#include <mccl.h>

#include "mccl/oob/codec.h"
#include "transport/os/interfaces.h"

enum {
  ENDPOINT_NAME_BYTES = 16,
  ENDPOINT_MAX_CODED_BYTES = 88, /* what is left of a unique id: five IPv6 addresses */
  ENDPOINT_MAX_ADDRESSES = 17,   /* or this many of IPv4 */
};

struct endpoint {
  uint8_t name[ENDPOINT_NAME_BYTES]; /* of the Unix socket; public */
  uint16_t port;
  uint8_t count; /* 0: no TCP */
  union address addresses[ENDPOINT_MAX_ADDRESSES];
};

struct endpoint_text {
  char text[200];
};

/* Encodes or decodes the port and the addresses. The name is not sent, since both ends derive
 * it. */
void endpoint_code(struct codec *codec, struct endpoint *endpoint);
/* "10.0.0.1:47001 or [fd00::1]:47001", or "a local socket". It shows three addresses at most. */
struct endpoint_text endpoint_format(const struct endpoint *endpoint);

bool endpoint_has(const struct endpoint *endpoint, const union address *address);
/* Appends an address, unless it is there already or the list is full. */
void endpoint_add(struct endpoint *endpoint, const union address *address);
/* A NAT forwards `outside` to `inside`. If the endpoint has only the second, this puts the first
 * at the head of its list. */
void endpoint_add_forward(struct endpoint *endpoint, const union address *outside,
                          const union address *inside);
/* Appends this host's addresses that MCCL_SOCKET_IFNAME's `filter` takes, with `first` ahead if it
 * is one of them. Loopback is added only if there is nothing else. */
mcclResult_t endpoint_add_interfaces(struct endpoint *endpoint, const char *filter,
                                     const union address *first);
/* Appends the one address that ranks use if they all share this network namespace. */
mcclResult_t endpoint_add_local_interface(struct endpoint *endpoint, const char *filter,
                                          const union address *first);
/* Keeps only the addresses that this host has, or only those that it has not. */
void endpoint_keep(struct endpoint *endpoint, bool own);

/* Replaces each link-local address that names no interface by one for each link of this host. */
void endpoint_add_scopes(struct endpoint *endpoint);

/* These return a socket, or -1 and errno. */
int endpoint_listen_local(const struct endpoint *endpoint);
/* EACCES: another user listens there. */
int endpoint_connect_local(const struct endpoint *endpoint);
/* A NULL `address` is every address of both families. Port 0 is replaced by the one given. */
int endpoint_listen_tcp(const union address *address, uint16_t *port);
/* The connection may still be under way. It leaves from one of `ports` if one is free. */
int endpoint_connect_tcp(const union address *address, struct port_range ports);
/* EACCES: another user connected to the Unix socket, and was refused. */
int endpoint_accept(int listener);

/* The IP address of this end; AF_UNSPEC for a Unix socket. */
union address endpoint_own_address(int socket);

/* A number that differs between network namespaces, even if they have the same addresses. */
uint64_t endpoint_own_host(void);

/* MCCL_PORT_RANGE without its first port, which is kept free for the rendezvous of
 * mcclCommInitFromEnv. */
struct port_range endpoint_spare_ports(struct port_range ports);

#endif
