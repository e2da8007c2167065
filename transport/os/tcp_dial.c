#include "transport/os/tcp_dial.h"

#include <errno.h>

#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"
#include "transport/os/socket_option.h"

/* After this many ports of the range have turned out to be taken, the kernel chooses one. */
enum { MAX_SOURCE_PORT_TRIES = 64 };

static int dial_from(int (*open_socket)(int family), union address from, uint16_t port,
                     const union address *to) {
  int made = open_socket(to->any.sa_family);
  if (made < 0) return -1;
  address_set_port(&from, port);
  /* Without a port, `connect` chooses one, which connections to other addresses can share. */
  if (port == 0) socket_option_set(made, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  if (bind(made, &from.any, address_size(&from)) == 0 &&
      (connect(made, &to->any, address_size(to)) == 0 || errno == EINPROGRESS))
    return made;
  fork_guard_close(made);
  return -1;
}

int tcp_dial(int (*open_socket)(int family), const union address *from, struct port_range ports,
             const union address *to) {
  unsigned span = ports.low ? ports.high - ports.low + 1U : 0;
  uint64_t start = clock_now_ns() / NS_PER_US;
  for (unsigned i = 0; i < span && i < MAX_SOURCE_PORT_TRIES; i++) {
    uint16_t port = (uint16_t)(ports.low + (start + i) % span);
    if (port == address_port(to)) continue; /* on one host it would connect to itself */
    int made = dial_from(open_socket, *from, port, to);
    if (made >= 0 || (errno != EADDRINUSE && errno != EADDRNOTAVAIL)) return made;
  }
  return dial_from(open_socket, *from, 0, to);
}
