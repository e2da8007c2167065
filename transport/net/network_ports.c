/* Choosing and opening the ports of a network on this machine. */
#include <string.h>

#include "transport/net/network_private.h"
#include "transport/ports/tcp/tcp.h"
#include "transport/ports/udp/udp.h"
#include "transport/ports/verbs/verbs.h"

enum { MAX_INTERFACES = 8 };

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
  int local = options->one_machine ? interfaces_choose_local(list, count) : 0;
  /* The listener of a local job takes streams on that one address. */
  if (list[local].loopback || (options->one_machine && options->kind == NETWORK_TCP)) {
    list[0] = list[local];
    return 1;
  }

  int kept = 1;
  for (int i = 1; i < count && kept < MAX_INTERFACES; i++)
    if (!list[i].loopback && (!list[i].host_only || is_set(options->interfaces)) &&
        !has_family_on_device(list, kept, &list[i]))
      list[kept++] = list[i];
  return kept;
}

static void add_port(struct network_parts *parts, struct port *port) {
  if (port) parts->ports[parts->port_count++] = port;
}

static struct port *open_tcp_port(const struct network_options *options,
                                  const struct interface *interface, unsigned index,
                                  struct error_text *reason) {
  return tcp_open(interface,
                  &(struct tcp_options){.listening_port = options->tcp_port,
                                        .ports = options->ports,
                                        .one_machine = options->one_machine,
                                        .secret = &options->owner.inbox->secret,
                                        .rank = (uint32_t)options->rank,
                                        .ranks = (uint32_t)options->ranks,
                                        .stripe = (uint8_t)options->stripe,
                                        .index = (uint8_t)index},
                  reason);
}

/* The first address must open. Any other that fails, such as a tentative IPv6 one, is left out. TCP
 * gets the entries that UDP and the `verbs_count` verbs ports leave. */
static bool open_ip_ports(const struct network_options *options, struct network_parts *parts,
                          unsigned verbs_count, bool wants_tcp, struct error_text *reason) {
  struct interface list[INTERFACES_MAX_LISTED];
  int count = interfaces_list_from(&options->route, options->interfaces, list,
                                   INTERFACES_MAX_LISTED, reason);
  if (count == 0) return false;
  count = choose_interfaces(options, list, count);
  struct udp_options udp = {.ports = options->ports, .one_machine = options->one_machine};
  unsigned most_udp = options->kind == NETWORK_TCP ? 0 : MAX_DATAGRAM_PORTS - verbs_count;
  for (int i = 0; i < count && parts->port_count < most_udp; i++) {
    udp.shares_subnet = udp_shares_subnet(&list[i], list, count);
    add_port(parts, udp_open(&list[i], &udp, reason));
    if (!parts->port_count) return false;
  }
  for (int i = 0; wants_tcp && i < count && parts->port_count + verbs_count < MAX_PORTS; i++)
    add_port(parts, open_tcp_port(options, &list[i], parts->port_count, reason));
  return parts->port_count > 0;
}

/* With `auto`, verbs may be missing. Verbs ports are opened first, so that they get their share of
 * the entries, but they are listed last. */
static bool open_ports(const struct network_options *options, struct network_parts *parts,
                       struct error_text *reason) {
  bool is_auto = options->kind == NETWORK_AUTO, wants_udp = is_auto || options->kind == NETWORK_UDP;
  bool wants_tcp = options->tcp_port && (is_auto || options->kind == NETWORK_TCP);
  if (options->kind == NETWORK_TCP && !wants_tcp)
    return error_text_set(reason, "MCCL_TRANSPORT is tcp, but this rank listens on no TCP port");
  struct verbs_options verbs = {options->devices, options->gid_index, options->route,
                                options->verbs};
  struct port *devices[MAX_DATAGRAM_PORTS];
  int count = 0;
  if (is_auto || options->kind == NETWORK_VERBS)
    count = verbs_open(&verbs, devices, MAX_DATAGRAM_PORTS - wants_udp, reason);
  bool opened = options->kind == NETWORK_VERBS
                    ? count > 0
                    : open_ip_ports(options, parts, count, wants_tcp, reason);
  for (int i = 0; i < count; i++) {
    if (opened)
      add_port(parts, devices[i]);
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
    error_text_set(reason, KEYS_NO_RANDOM_TEXT);
    return NULL;
  }
  return open_ports(options, &parts, reason) ? network_build(options, &parts, net_address, reason)
                                             : NULL;
}
