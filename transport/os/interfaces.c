#include "transport/os/interfaces.h"

#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "transport/os/standard_streams.h"

/* This MTU is assumed if the kernel does not report one. */
enum { ETHERNET_MTU = 1500 };

/* These are container and virtual-machine bridges, whose addresses tend to repeat on every host. */
static const char HOST_ONLY_NAMES[] = "docker,br-,virbr,lxcbr,lxdbr,podman,cni,kube-,nodelocal";

enum preference {
  PREFER_ROUTE,
  PREFER_DEFAULT_V4,
  PREFER_V4,
  PREFER_DEFAULT_V6,
  PREFER_V6,
  PREFER_ON_LOOPBACK, /* a routable address on `lo` */
  PREFER_BRIDGE,
  PREFER_LINK_LOCAL,
  PREFER_LOOPBACK,
  PREFERENCES
};

/* What decides the order of a list. */
struct ranking {
  const union address *route;
  char default_v4[IF_NAMESIZE], default_v6[IF_NAMESIZE];
};

/* `port` is negative for a network interface, whose name may itself contain a colon. */
static bool entry_matches(const char *entry, size_t length, bool whole, const char *name,
                          int port) {
  const char *colon = port < 0 ? NULL : memchr(entry, ':', length);
  if (colon) {
    /* NCCL's rail and plane may follow the port, and mean nothing here. */
    bool has_port = colon[1] >= '0' && colon[1] <= '9';
    if (has_port && strtol(colon + 1, NULL, 10) != port) return false;
    length = (size_t)(colon - entry);
  }
  if (length > 0 && entry[length - 1] == '*') return strncmp(entry, name, length - 1) == 0;
  return strncmp(entry, name, length) == 0 && (!whole || name[length] == '\0');
}

bool interfaces_filter_takes_port(const char *filter, const char *name, int port) {
  bool negated = false, whole = false, has_wanted = false, wanted = false;
  while (filter && *filter) {
    size_t length = strchr(", ^=", *filter) ? 0 : strcspn(filter, ", ");
    negated |= *filter == '^';
    whole = *filter == '=' || (whole && *filter != '^');
    bool matches = length > 0 && entry_matches(filter, length, whole, name, port);
    if (matches && negated) return false;
    wanted |= matches;
    has_wanted |= length > 0 && !negated;
    filter += length ? length : 1;
  }
  return wanted || !has_wanted;
}

bool interfaces_filter_takes(const char *filter, const char *name) {
  return interfaces_filter_takes_port(filter, name, -1);
}

static const union address *address_of(const struct ifaddrs *entry) {
  return (const union address *)entry->ifa_addr;
}

static bool is_usable(const struct ifaddrs *entry) {
  if (!entry->ifa_addr || !(entry->ifa_flags & IFF_UP)) return false;
  return entry->ifa_addr->sa_family == AF_INET || entry->ifa_addr->sa_family == AF_INET6;
}

/* One of the kernel's lists of routes, with a line for each. */
struct route_table {
  const char *path;
  int name_column, mask_column;
};

static const struct route_table ROUTES_V4 = {"/proc/thread-self/net/route", 0, 7};
static const struct route_table ROUTES_V6 = {"/proc/thread-self/net/ipv6_route", 9, 1};

/* Finds the interface of the first default route. The name stays empty if there is none. */
static void read_default_route(struct route_table routes, char name[IF_NAMESIZE]) {
  standard_streams_reserve();
  FILE *table = fopen(routes.path, "re");
  standard_streams_release();
  if (!table) return;
  for (char line[256]; !*name && fgets(line, sizeof line, table);) {
    const char *interface = NULL, *mask = NULL;
    char *rest, *word = strtok_r(line, " \t\n", &rest);
    for (int column = 0; word; column++, word = strtok_r(NULL, " \t\n", &rest)) {
      if (column == routes.name_column) interface = word;
      if (column == routes.mask_column) mask = word;
    }
    /* A route that rejects its packets is listed on `lo` or on `*`. */
    if (interface && mask && !mask[strspn(mask, "0")] && strcmp(interface, "lo") != 0 &&
        *interface != '*')
      snprintf(name, IF_NAMESIZE, "%s", interface);
  }
  fclose(table);
}

static enum preference preference_of(const struct ifaddrs *entry, const struct ranking *ranking) {
  const union address *address = address_of(entry);
  if (address_is_loopback(address)) return PREFER_LOOPBACK;
  if (ranking->route && address_same_ip(address, ranking->route)) return PREFER_ROUTE;
  if (address_is_link_local(address)) return PREFER_LINK_LOCAL;
  if (entry->ifa_flags & IFF_LOOPBACK) return PREFER_ON_LOOPBACK;
  bool v4 = address->any.sa_family == AF_INET;
  if (strcmp(entry->ifa_name, v4 ? ranking->default_v4 : ranking->default_v6) == 0)
    return v4 ? PREFER_DEFAULT_V4 : PREFER_DEFAULT_V6;
  if (interfaces_filter_takes(HOST_ONLY_NAMES, entry->ifa_name)) return PREFER_BRIDGE;
  return v4 ? PREFER_V4 : PREFER_V6;
}

static unsigned count_prefix_bits(const struct ifaddrs *entry) {
  const union address *mask = (const union address *)entry->ifa_netmask;
  if (!mask) return 0;
  if (entry->ifa_addr->sa_family == AF_INET) return __builtin_popcount(mask->v4.sin_addr.s_addr);
  unsigned bits = 0;
  for (size_t i = 0; i < sizeof mask->v6.sin6_addr; i++)
    bits += __builtin_popcount(mask->v6.sin6_addr.s6_addr[i]);
  return bits;
}

static unsigned read_mtu(const struct interface *interface) {
  int query = socket(interface->address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (query < 0) return ETHERNET_MTU;
  struct ifreq request = {0};
  memcpy(request.ifr_name, interface->name, sizeof request.ifr_name);
  bool known = ioctl(query, SIOCGIFMTU, &request) == 0;
  close(query);
  return known ? (unsigned)request.ifr_mtu : ETHERNET_MTU;
}

static struct interface describe(const struct ifaddrs *entry, enum preference preference) {
  struct interface interface = {.prefix_bits = count_prefix_bits(entry),
                                .loopback = preference == PREFER_LOOPBACK,
                                .host_only = preference >= PREFER_ON_LOOPBACK &&
                                             preference < PREFER_LOOPBACK};
  snprintf(interface.name, sizeof interface.name, "%s", entry->ifa_name);
  memcpy(&interface.address, entry->ifa_addr, address_size(address_of(entry)));
  interface.mtu = read_mtu(&interface);
  return interface;
}

static bool is_first_of_its_name(const struct ifaddrs *all, const struct ifaddrs *entry) {
  for (; all != entry; all = all->ifa_next)
    if (is_usable(all) && strcmp(all->ifa_name, entry->ifa_name) == 0) return false;
  return true;
}

static void explain_no_match(const struct ifaddrs *all, const char *filter,
                             struct error_text *reason) {
  char names[200] = "";
  size_t used = 0;
  for (const struct ifaddrs *entry = all; entry && used < sizeof names; entry = entry->ifa_next)
    if (is_usable(entry) && is_first_of_its_name(all, entry))
      used += snprintf(names + used, sizeof names - used, used ? ", %s" : "%s", entry->ifa_name);
  if (used)
    error_text_set(reason,
                   "MCCL_SOCKET_IFNAME=%.64s matches no interface that is up and has an address; "
                   "choose from %s",
                   filter, names);
  else
    error_text_set(reason, "no network interface is up and has an address; for a job on one host, "
                           "run `ip link set lo up`");
}

int interfaces_list_from(const union address *route, const char *filter, struct interface *list,
                         int capacity, struct error_text *reason) {
  struct ifaddrs *all;
  if (getifaddrs(&all) != 0) return error_text_from_errno(reason, "list the network interfaces");
  struct ranking ranking = {.route = route};
  read_default_route(ROUTES_V4, ranking.default_v4);
  read_default_route(ROUTES_V6, ranking.default_v6);
  int count = 0;
  for (enum preference preference = 0; preference < PREFERENCES; preference++) {
    if (preference == PREFER_LINK_LOCAL && count > 0 && !list[0].host_only) continue;
    for (const struct ifaddrs *entry = all; entry && count < capacity; entry = entry->ifa_next)
      if (is_usable(entry) && preference_of(entry, &ranking) == preference &&
          interfaces_filter_takes(filter, entry->ifa_name))
        list[count++] = describe(entry, preference);
  }
  if (count == 0) explain_no_match(all, filter ? filter : "", reason);
  freeifaddrs(all);
  return count;
}

int interfaces_list(const char *filter, struct interface *list, int capacity,
                    struct error_text *reason) {
  return interfaces_list_from(NULL, filter, list, capacity, reason);
}

int interfaces_choose_local(const struct interface *list, int count) {
  for (int i = 0; i < count; i++)
    if (list[i].loopback) return i;
  return 0;
}

int interfaces_list_scopes(uint32_t *scopes, int capacity) {
  struct ifaddrs *all;
  if (getifaddrs(&all) != 0) return 0;
  int count = 0;
  for (const struct ifaddrs *entry = all; entry && count < capacity; entry = entry->ifa_next) {
    if (!is_usable(entry) || !address_is_link_local(address_of(entry))) continue;
    uint32_t scope = address_of(entry)->v6.sin6_scope_id;
    if (count == 0 || scopes[count - 1] != scope) scopes[count++] = scope;
  }
  freeifaddrs(all);
  return count;
}

bool interfaces_bind(int socket, union address *address, struct port_range ports,
                     struct error_text *reason) {
  union address candidate = *address;
  for (unsigned port = ports.low; port <= ports.high; port++) {
    address_set_port(&candidate, (uint16_t)port);
    socklen_t size = address_size(&candidate);
    if (bind(socket, &candidate.any, size) == 0) {
      if (getsockname(socket, &candidate.any, &size) != 0)
        return error_text_from_errno(reason, "read a socket's address");
      address_set_port(address, address_port(&candidate));
      return true;
    }
    if (errno == EADDRINUSE && port != 0) continue;
    int code = errno;
    char action[sizeof "bind to " + sizeof(struct address_text)];
    snprintf(action, sizeof action, "bind to %s", address_format(&candidate).text);
    errno = code;
    return error_text_from_errno(reason, action);
  }
  address_set_port(&candidate, 0);
  return error_text_set(reason,
                        "every port of MCCL_PORT_RANGE=%u-%u is in use on %s; widen the range",
                        ports.low, ports.high, address_format(&candidate).text);
}
