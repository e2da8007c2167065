/* Choosing and opening the ports of a network on this machine. */
#include <string.h>

#include "transport/net/network_private.h"
#include "transport/ports/udp/udp.h"
#include "transport/ports/verbs/verbs.h"

enum { MAX_ADDRESSES = 64, MAX_UDP_PORTS = 8 };

static bool is_set(const char *setting) { return setting && *setting; }

static bool has_family_on_device(const struct interface *list, int count,
                                 const struct interface *candidate) {
  for (int i = 0; i < count; i++)
    if (strcmp(list[i].name, candidate->name) == 0 &&
        list[i].address.any.sa_family == candidate->address.any.sa_family)
      return true;
  return false;
}

/* Loopback is used alone, and only if all ranks are local or there is nothing else. Container
 * bridges are used only if the user named them or they come first. Returns how many entries of the
 * list are kept. */
static int choose_interfaces(const struct network_options *options, struct interface *list,
                             int count) {
  for (int i = 0; i < count; i++) {
    if (!list[i].loopback || !(i == 0 || options->one_machine)) continue;
    list[0] = list[i];
    return 1;
  }

  int kept = 1;
  for (int i = 1; i < count && kept < MAX_UDP_PORTS; i++)
    if (!list[i].loopback && (!list[i].host_only || is_set(options->interfaces)) &&
        !has_family_on_device(list, kept, &list[i]))
      list[kept++] = list[i];
  return kept;
}

/* The first address must open. Any other that fails, such as a tentative IPv6 one, is left out. */
static bool open_udp_ports(const struct network_options *options, struct network_parts *parts,
                           int capacity, struct error_text *reason) {
  struct interface list[MAX_ADDRESSES];
  int count =
      interfaces_list_from(&options->route, options->interfaces, list, MAX_ADDRESSES, reason);
  if (count == 0) return false;
  count = choose_interfaces(options, list, count);
  struct udp_options udp = {.ports = options->ports, .one_machine = options->one_machine};
  for (int i = 0; i < count && i < capacity; i++) {
    struct port *port = udp_open(&list[i], &udp, reason);
    if (port)
      parts->ports[parts->port_count++] = port;
    else if (i == 0)
      return false;
  }
  return true;
}

/* With `auto`, verbs may be missing. Verbs ports are opened first, so that they get their share of
 * the MAX_PORTS entries, but UDP ports are listed first. */
static bool open_ports(const struct network_options *options, struct network_parts *parts,
                       struct error_text *reason) {
  bool wants_udp = options->kind != NETWORK_VERBS;
  struct verbs_options verbs = {options->devices, options->gid_index, options->route,
                                options->verbs};
  struct port *devices[MAX_PORTS];
  int count = 0;
  if (options->kind != NETWORK_UDP)
    count = verbs_open(&verbs, devices, MAX_PORTS - wants_udp, reason);
  bool opened = wants_udp ? open_udp_ports(options, parts, MAX_PORTS - count, reason) : count > 0;
  for (int i = 0; i < count; i++) {
    if (opened)
      parts->ports[parts->port_count++] = devices[i];
    else
      devices[i]->ops->close(devices[i]);
  }
  return opened;
}

struct network *network_open(const struct network_options *options, struct net_address *net_address,
                             struct error_text *reason) {
  struct network_parts parts = {
      .ports_named = is_set(options->interfaces) || is_set(options->devices),
      .limits = PROTOCOL_DEFAULTS,
  };
  if (!keys_random(parts.salt, sizeof parts.salt)) {
    error_text_set(reason, "OpenSSL has no random numbers to give; check its configuration");
    return NULL;
  }
  return open_ports(options, &parts, reason) ? network_build(options, &parts, net_address, reason)
                                             : NULL;
}
