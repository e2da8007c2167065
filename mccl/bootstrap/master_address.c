#include "mccl/bootstrap/master_address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "transport/os/fork_guard.h"

static struct error explain(const struct master_address *master, int code) {
  if (code == EAI_SYSTEM)
    return error_capture(error_from_errno("resolve the name of rank 0's host"));
  return error_capture(error_raise(
      mcclInvalidArgument,
      "cannot resolve %s%s%s: %s; set MASTER_ADDR to the name or address of rank 0's host, without "
      "a port",
      master->variable, strcmp(master->variable, "MASTER_ADDR") == 0 ? "=" : "'s first host, ",
      master->name, gai_strerror(code)));
}

/* Returns getaddrinfo's code. */
static int look_up(const char *name, struct endpoint *found) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *list;
  int code = getaddrinfo(name, NULL, &hints, &list);
  if (code != 0) return code;
  for (const struct addrinfo *entry = list; entry; entry = entry->ai_next) {
    union address address;
    if (entry->ai_addrlen > sizeof address) continue;
    memset(&address, 0, sizeof address);
    memcpy(&address, entry->ai_addr, entry->ai_addrlen);
    endpoint_add(found, &address);
  }
  freeaddrinfo(list);
  return 0;
}

bool master_address_resolve(struct master_address *master, struct endpoint *endpoint) {
  struct endpoint found = *endpoint;
  found.count = 0;
  int code = look_up(master->name, &found);
  master->failure = code == 0 ? (struct error){0} : explain(master, code);
  if (code != 0) return false;
  /* A name server may give the same addresses in another order each time. */
  bool changed = found.count != endpoint->count;
  for (int i = 0; i < found.count; i++) changed |= !endpoint_has(endpoint, &found.addresses[i]);
  *endpoint = found;
  return changed;
}

bool master_address_may_appear(const struct master_address *master) {
  return master->failure.code == mcclInvalidArgument && !strpbrk(master->name, " \t:/,$[]\"'");
}

bool master_address_means_this_host(const char *name) {
  union address address = {.v4.sin_family = AF_INET};
  if (inet_pton(AF_INET, name, &address.v4.sin_addr) == 1)
    return address_is_loopback(&address) || address.v4.sin_addr.s_addr == htonl(INADDR_ANY);
  address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6};
  if (inet_pton(AF_INET6, name, &address.v6.sin6_addr) == 1)
    return address_is_loopback(&address) || IN6_IS_ADDR_UNSPECIFIED(&address.v6.sin6_addr);
  return strcasecmp(name, "localhost") == 0;
}

bool master_address_is_link_local(void) {
  const char *name = getenv("MASTER_ADDR");
  return name && strchr(name, '%');
}

/* Connecting a UDP socket sends nothing, and makes the kernel choose a source address. */
union address master_address_route(void) {
  union address route = {.any.sa_family = AF_UNSPEC};
  const char *name = getenv("MASTER_ADDR");
  struct endpoint master = {0};
  if (!name || look_up(name, &master) != 0 || master.count == 0) return route;
  union address *address = &master.addresses[0];
  int probe = fork_guard_own(socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (probe >= 0 && connect(probe, &address->any, address_size(address)) == 0)
    route = endpoint_own_address(probe);
  fork_guard_close(probe);
  return route;
}
