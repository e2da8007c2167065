/* Starting a TCP connection from a port of MCCL_PORT_RANGE. Any thread may call. */
#ifndef TRANSPORT_OS_TCP_DIAL_H
#define TRANSPORT_OS_TCP_DIAL_H

#include "transport/os/interfaces.h"

/* Returns a socket whose connection may still be under way, or -1 and errno. It leaves from the IP
 * address of `from`, and from one of `ports` if one is free. `open_socket` makes a non-blocking
 * socket that is registered with the fork guard. */
int tcp_dial(int (*open_socket)(int family), const union address *from, struct port_range ports,
             const union address *to);

#endif
