#include "transport/os/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

enum { IPV4_IN_IPV6 = 12 }; /* where a mapped address starts */

socklen_t address_size(const union address *address) {
  return address->any.sa_family == AF_INET6 ? sizeof address->v6 : sizeof address->v4;
}

uint16_t address_port(const union address *address) {
  return ntohs(address->any.sa_family == AF_INET6 ? address->v6.sin6_port : address->v4.sin_port);
}

void address_set_port(union address *address, uint16_t port) {
  if (address->any.sa_family == AF_INET6)
    address->v6.sin6_port = htons(port);
  else
    address->v4.sin_port = htons(port);
}

static union address plain_address(bool is_known, const union address *given) {
  union address address;
  memset(&address, 0, sizeof address);
  if (!is_known || given->any.sa_family == AF_UNIX) return address;
  if (given->any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&given->v6.sin6_addr))
    return *given;
  address.v4.sin_family = AF_INET;
  address.v4.sin_port = given->v6.sin6_port;
  memcpy(&address.v4.sin_addr, &given->v6.sin6_addr.s6_addr[IPV4_IN_IPV6],
         sizeof address.v4.sin_addr);
  return address;
}

union address address_of_socket(int socket) {
  union address own = {.v6 = {0}};
  return plain_address(getsockname(socket, &own.any, &(socklen_t){sizeof own}) == 0, &own);
}

union address address_of_peer(int socket) {
  union address peer = {.v6 = {0}};
  return plain_address(getpeername(socket, &peer.any, &(socklen_t){sizeof peer}) == 0, &peer);
}

bool address_is_loopback(const union address *address) {
  if (address->any.sa_family == AF_INET)
    return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  if (address->any.sa_family != AF_INET6) return false;
  const struct in6_addr *ip = &address->v6.sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(ip) ||
         (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[IPV4_IN_IPV6] == IN_LOOPBACKNET);
}

bool address_is_link_local(const union address *address) {
  return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

bool address_same_ip(const union address *a, const union address *b) {
  if (a->any.sa_family != b->any.sa_family) return false;
  if (a->any.sa_family == AF_INET) return a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
  return a->any.sa_family == AF_INET6 && IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

struct address_text address_format(const union address *address) {
  bool v6 = address->any.sa_family == AF_INET6;
  char ip[INET6_ADDRSTRLEN];
  const void *bytes = v6 ? (const void *)&address->v6.sin6_addr : &address->v4.sin_addr;
  if (!inet_ntop(address->any.sa_family, bytes, ip, sizeof ip))
    return (struct address_text){"no address"};

  struct address_text out;
  uint16_t port = address_port(address);
  if (port)
    snprintf(out.text, sizeof out.text, v6 ? "[%s]:%hu" : "%s:%hu", ip, port);
  else
    snprintf(out.text, sizeof out.text, "%s", ip);
  return out;
}
