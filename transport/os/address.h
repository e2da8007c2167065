/* Socket addresses of IPv4 and IPv6. Any thread may call. */
#ifndef TRANSPORT_OS_ADDRESS_H
#define TRANSPORT_OS_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

union address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
};

struct address_text {
  char text[INET6_ADDRSTRLEN + sizeof "[]:65535"];
};

socklen_t address_size(const union address *address);
uint16_t address_port(const union address *address);
void address_set_port(union address *address, uint16_t port);
bool address_is_loopback(const union address *address);
bool address_is_link_local(const union address *address); /* of IPv6 */
/* Returns whether the family and IP address are equal, ignoring the ports. */
bool address_same_ip(const union address *a, const union address *b);
/* The addresses of a socket's two ends, with IPv4 in its own form. AF_UNSPEC if it has none. */
union address address_of_socket(int socket);
union address address_of_peer(int socket);
/* "10.0.0.1:47001" or "[fd00::1]:47001"; without the port if that is zero. */
struct address_text address_format(const union address *address);

#endif
