/* The name or address of rank 0's host. Any thread may call. */
#ifndef MCCL_BOOTSTRAP_MASTER_ADDRESS_H
#define MCCL_BOOTSTRAP_MASTER_ADDRESS_H

#include "mccl/base/error.h"
#include "mccl/bootstrap/launcher.h"
#include "mccl/oob/endpoint.h"

struct master_address {
  char name[LAUNCHER_HOST_BYTES];
  const char *variable; /* from which the name comes */
  struct error failure; /* of the latest attempt to resolve it */
};

/* Replaces the endpoint's addresses by those of the name, and returns whether they have changed. If
 * there are none, it records the failure and leaves the endpoint alone. It may block. */
bool master_address_resolve(struct master_address *master, struct endpoint *endpoint);

/* Whether the name may resolve later, as that of a container that is still starting will. */
bool master_address_may_appear(const struct master_address *master);

/* Whether this is "localhost", a loopback address or a wildcard address. Nothing is resolved. */
bool master_address_means_this_host(const char *name);

/* Whether MASTER_ADDR is an address with an interface, as in fe80::1%eth0. Nothing is resolved. */
bool master_address_is_link_local(void);

/* The address from which this host would reach MASTER_ADDR, or AF_UNSPEC. It may block. */
union address master_address_route(void);

#endif
