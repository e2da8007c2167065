#include "mccl/oob/endpoint.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "crypto/keys.h"
#include "mccl/base/error.h"
#include "mccl/base/machine.h"
#include "transport/os/fork_guard.h"
#include "transport/os/socket_option.h"
#include "transport/os/tcp_dial.h"

enum { MAX_SHOWN_ADDRESSES = 3 };

/* Connections can be idle for long, and firewalls drop idle connections. Only MCCL's timeouts
 * should decide that a peer is dead, so use the most probes that Linux allows. */
enum { KEEPALIVE_SECONDS = 60, KEEPALIVE_PROBES = 127 };

void endpoint_code(struct codec *codec, struct endpoint *endpoint) {
  size_t start = codec->used;
  codec_u16(codec, &endpoint->port);
  codec_bytes(codec, &endpoint->count, sizeof endpoint->count);
  if (!codec_require(codec, endpoint->count <= ENDPOINT_MAX_ADDRESSES)) return;
  for (int i = 0; i < endpoint->count; i++) {
    codec_ip(codec, &endpoint->addresses[i]);
    codec_require(codec, endpoint->addresses[i].any.sa_family != AF_UNSPEC && endpoint->port != 0);
  }
  codec_require(codec, codec->used - start <= ENDPOINT_MAX_CODED_BYTES);
}

struct endpoint_text endpoint_format(const struct endpoint *endpoint) {
  struct endpoint_text out = {"a local socket"};
  size_t used = 0;
  for (int i = 0; i < endpoint->count && i < MAX_SHOWN_ADDRESSES; i++) {
    union address address = endpoint->addresses[i];
    address_set_port(&address, endpoint->port);
    used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%s", i ? " or " : "",
                             address_format(&address).text);
  }
  if (endpoint->count > MAX_SHOWN_ADDRESSES)
    snprintf(out.text + used, sizeof out.text - used, " or %d more",
             endpoint->count - MAX_SHOWN_ADDRESSES);
  return out;
}

static bool is_encodable(struct endpoint endpoint) {
  uint8_t bytes[ENDPOINT_MAX_CODED_BYTES];
  struct codec codec = codec_writer(bytes, sizeof bytes);
  endpoint.port = 1;
  endpoint_code(&codec, &endpoint);
  return !codec.failed;
}

bool endpoint_has(const struct endpoint *endpoint, const union address *address) {
  for (int i = 0; i < endpoint->count; i++)
    if (address_same_ip(&endpoint->addresses[i], address)) return true;
  return false;
}

void endpoint_add(struct endpoint *endpoint, const union address *address) {
  if (endpoint_has(endpoint, address) || endpoint->count == ENDPOINT_MAX_ADDRESSES) return;
  endpoint->addresses[endpoint->count++] = *address;
  if (!is_encodable(*endpoint)) endpoint->count--;
}

void endpoint_add_forward(struct endpoint *endpoint, const union address *outside,
                          const union address *inside) {
  if (outside->any.sa_family == AF_UNSPEC || address_is_loopback(outside) ||
      endpoint_has(endpoint, outside) || !endpoint_has(endpoint, inside))
    return;
  struct endpoint before = *endpoint;
  endpoint->count = 0;
  endpoint_add(endpoint, outside);
  for (int i = 0; i < before.count; i++) endpoint_add(endpoint, &before.addresses[i]);
}

static bool is_listed(const struct interface *list, int count, const union address *address) {
  for (int i = 0; i < count; i++)
    if (address_same_ip(&list[i].address, address)) return true;
  return false;
}

mcclResult_t endpoint_add_interfaces(struct endpoint *endpoint, const char *filter,
                                     const union address *first) {
  struct interface list[INTERFACES_MAX_LISTED];
  struct error_text reason;
  int count = interfaces_list_from(first, filter, list, INTERFACES_MAX_LISTED, &reason);
  if (count == 0) return error_raise(mcclInvalidArgument, "%s", reason.text);

  for (int i = 0; i < count; i++)
    if (!list[i].loopback || list[0].loopback) endpoint_add(endpoint, &list[i].address);
  return mcclSuccess;
}

mcclResult_t endpoint_add_local_interface(struct endpoint *endpoint, const char *filter,
                                          const union address *first) {
  struct interface list[INTERFACES_MAX_LISTED];
  struct error_text reason;
  int count = interfaces_list_from(first, filter, list, INTERFACES_MAX_LISTED, &reason);
  if (count == 0) return error_raise(mcclSystemError, "%s", reason.text);
  endpoint_add(endpoint, &list[interfaces_choose_local(list, count)].address);
  return mcclSuccess;
}

void endpoint_keep(struct endpoint *endpoint, bool own) {
  if (endpoint->count == 0) return;
  struct interface list[INTERFACES_MAX_LISTED];
  struct error_text reason;
  int listed = interfaces_list("", list, INTERFACES_MAX_LISTED, &reason);
  uint8_t kept = 0;
  for (int i = 0; i < endpoint->count; i++)
    if (is_listed(list, listed, &endpoint->addresses[i]) == own)
      endpoint->addresses[kept++] = endpoint->addresses[i];
  endpoint->count = kept;
}

void endpoint_add_scopes(struct endpoint *endpoint) {
  for (int i = 0, given = endpoint->count; i < given; i++) {
    union address *address = &endpoint->addresses[i];
    if (!address_is_link_local(address) || address->v6.sin6_scope_id != 0) continue;
    uint32_t scopes[ENDPOINT_MAX_ADDRESSES];
    int count = interfaces_list_scopes(scopes, 1 + ENDPOINT_MAX_ADDRESSES - endpoint->count);
    for (int k = 0; k < count; k++) {
      union address *scoped = k == 0 ? address : &endpoint->addresses[endpoint->count++];
      *scoped = *address;
      scoped->v6.sin6_scope_id = scopes[k];
    }
  }
}

/* Machines that were restored from one snapshot differ only in the address. */
uint64_t endpoint_own_host(void) {
  struct machine machine = machine_identify();
  struct interface first;
  struct error_text reason;
  bool has_address = interfaces_list("", &first, 1, &reason) > 0;
  char text[256];
  snprintf(text, sizeof text, "%s %llu %s", machine.boot_id,
           (unsigned long long)machine.network_namespace,
           has_address ? address_format(&first.address).text : "");
  struct secret digest = {{0}};
  if (!fork_guard_is_exiting()) keys_extract(&digest, NULL, text, strlen(text));
  uint64_t host;
  memcpy(&host, digest.bytes, sizeof host);
  return host;
}

struct port_range endpoint_spare_ports(struct port_range ports) {
  if (ports.low < ports.high) ports.low++;
  return ports;
}

static int open_socket(int family) {
  int made = fork_guard_own(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (made < 0 || family == AF_UNIX) return made;
  /* Accepted sockets inherit these. */
  socket_option_set(made, SOL_SOCKET, SO_REUSEADDR, 1);
  socket_option_set(made, IPPROTO_TCP, TCP_NODELAY, 1);
  socket_option_set(made, SOL_SOCKET, SO_KEEPALIVE, 1);
  socket_option_set(made, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
  socket_option_set(made, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_SECONDS);
  socket_option_set(made, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
  return made;
}

static int keep_if(bool good, int socket) {
  if (good) return socket;
  fork_guard_close(socket);
  return -1;
}

static socklen_t local_address(const struct endpoint *endpoint, struct sockaddr_un *address) {
  *address = (struct sockaddr_un){.sun_family = AF_UNIX, .sun_path = "\0mccl-"};
  char *end = address->sun_path + 1 + strlen(address->sun_path + 1);
  for (int i = 0; i < ENDPOINT_NAME_BYTES; i++) end += snprintf(end, 3, "%02x", endpoint->name[i]);
  return (socklen_t)(end - (char *)address);
}

static bool peer_is_this_user(int socket) {
  struct ucred peer;
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
  if (peer.uid == geteuid()) return true;
  errno = EACCES;
  return false;
}

static int listen_at(int socket, const struct sockaddr *address, socklen_t size) {
  if (socket < 0) return -1;
  return keep_if(bind(socket, address, size) == 0 && listen(socket, MCCL_MAX_RANKS) == 0, socket);
}

int endpoint_listen_local(const struct endpoint *endpoint) {
  struct sockaddr_un address;
  socklen_t size = local_address(endpoint, &address);
  return listen_at(open_socket(AF_UNIX), (struct sockaddr *)&address, size);
}

int endpoint_connect_local(const struct endpoint *endpoint) {
  struct sockaddr_un address;
  socklen_t size = local_address(endpoint, &address);
  int made = open_socket(AF_UNIX);
  if (made < 0) return -1;
  return keep_if(connect(made, (struct sockaddr *)&address, size) == 0 && peer_is_this_user(made),
                 made);
}

static union address wildcard(sa_family_t family) {
  union address address;
  memset(&address, 0, sizeof address);
  address.any.sa_family = family;
  return address;
}

static int listen_on_port(union address address, uint16_t *port) {
  address_set_port(&address, *port);
  int made = open_socket(address.any.sa_family);
  if (made >= 0 && address.any.sa_family == AF_INET6)
    socket_option_set(made, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  made = listen_at(made, &address.any, address_size(&address));
  socklen_t size = sizeof address;
  if (made >= 0 && getsockname(made, &address.any, &size) == 0) *port = address_port(&address);
  return made;
}

int endpoint_listen_tcp(const union address *address, uint16_t *port) {
  if (address) return listen_on_port(*address, port);
  int made = listen_on_port(wildcard(AF_INET6), port);
  return made >= 0 || errno == EADDRINUSE ? made : listen_on_port(wildcard(AF_INET), port);
}

int endpoint_connect_tcp(const union address *address, struct port_range ports) {
  union address anywhere = wildcard(address->any.sa_family);
  return tcp_dial(open_socket, &anywhere, endpoint_spare_ports(ports), address);
}

int endpoint_accept(int listener) {
  union address peer = wildcard(AF_UNSPEC);
  socklen_t size = sizeof peer;
  int made = fork_guard_own(accept4(listener, &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (made < 0) return -1;
  return keep_if(peer.any.sa_family != AF_UNIX || peer_is_this_user(made), made);
}

union address endpoint_own_address(int socket) {
  union address own = address_of_socket(socket);
  address_set_port(&own, 0);
  return own;
}
