#include "transport/net/unreachable.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

struct address_list {
  char text[120];
};

/* Formats the addresses of the peer's ports whose bits are set in `wanted`. */
static struct address_list list_addresses(const struct connection *connection, unsigned wanted) {
  const struct local_endpoint *endpoint = connection->endpoint;
  const struct port_ops *ops[PORT_KINDS] = {NULL};
  for (unsigned i = 0; i < endpoint->port_count; i++)
    ops[endpoint->ports[i]->kind] = endpoint->ports[i]->ops;
  struct address_list list = {""};
  size_t used = 0;
  for (unsigned i = 0; i < connection->peer_address.port_count && used < sizeof list.text; i++) {
    const struct net_address_port *port = &connection->peer_address.ports[i];
    if (!(wanted >> i & 1)) continue;
    struct port_text address = {"another transport"};
    if (ops[port->kind]) address = ops[port->kind]->format(&port->address);
    used += snprintf(list.text + used, sizeof list.text - used, used ? ", %s" : "%s", address.text);
  }
  return list;
}

bool unreachable_explain_no_route(const struct connection *connection, struct error_text *reason) {
  const struct port *own = connection->endpoint->ports[0];
  return error_text_set(
      reason,
      "rank %u (%s) has no address that rank %u (%s) can send to: give both the same "
      "MCCL_TRANSPORT, and name interfaces of one IP version in MCCL_SOCKET_IFNAME",
      connection->peer, list_addresses(connection, ~0U).text, connection->endpoint->identity.rank,
      own->ops->format(&own->address).text);
}

static const char *medium_name(enum port_kind kind) {
  return kind == PORT_UDP ? "UDP" : kind == PORT_TCP ? "TCP" : "verbs";
}

/* Returns whether either end has been seen at an address that it does not list. */
static bool involves_nat(const struct connection *connection) {
  for (unsigned i = 0; i < connection->path_count; i++)
    if (connection->paths[i].addresses) return true;
  return connection->endpoint->public_addresses.known;
}

static const char *suggest_fix(const struct connection *connection, enum port_kind kind) {
  if (kind == PORT_VERBS)
    return "choose devices on one fabric with MCCL_IB_HCA, or set MCCL_TRANSPORT=udp";
  if (involves_nat(connection))
    return "no direct path opens through NAT, and data is never relayed: forward MCCL_PORT_RANGE "
           "to one of the two hosts, or join them by a VPN";
  return "open MCCL_PORT_RANGE in the firewall, or choose an interface with MCCL_SOCKET_IFNAME";
}

/* Returns the first port on a silent path whose sending has failed, or NULL. */
static const struct port *find_failed_port(const struct connection *connection) {
  for (unsigned i = 0; i < connection->path_count; i++) {
    const struct port *port = connection->endpoint->ports[connection->paths[i].route.local];
    if (port->send_error && (i == 0 || connection->paths[i].unanswered)) return port;
  }
  return NULL;
}

bool unreachable_explain_silence(const struct connection *connection, struct error_text *reason) {
  const struct traversal *traversal = &connection->traversal;
  unsigned tried = 0;
  for (unsigned i = 0; i < connection->path_count; i++)
    if (i == 0 || connection->paths[i].unanswered) tried |= 1U << connection->paths[i].route.remote;
  const struct port *own = connection->endpoint->ports[connection->paths[0].route.local];
  const char *also = traversal->uses_tcp && traversal->has_datagram_paths ? " or TCP" : "";
  char error[96] = "", buffer[64];
  const struct port *failed = find_failed_port(connection);
  if (failed)
    snprintf(error, sizeof error, " (%s failed: %s%s)", medium_name(failed->kind),
             strerror_r(failed->send_error, buffer, sizeof buffer),
             failed->send_error == EMFILE ? "; raise ulimit -n" : "");
  if (connection->preference)
    return error_text_set(reason,
                          "rank %u (%s) has stopped answering over %s%s%s: it is not running, or "
                          "the network between them is down",
                          connection->peer, list_addresses(connection, tried).text,
                          medium_name(own->kind), also, error);
  return error_text_set(
      reason, "rank %u (%s) joined the job, but does not answer over %s%s from %s%s: %s",
      connection->peer, list_addresses(connection, tried).text, medium_name(own->kind), also,
      own->ops->format(&own->address).text, error, suggest_fix(connection, own->kind));
}
