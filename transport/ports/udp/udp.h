/* Ports on UDP sockets, with segmentation and receive offload (GSO and GRO) where the kernel has
 * them. Any thread may open one, and port.h has the rules for using it. */
#ifndef TRANSPORT_PORTS_UDP_UDP_H
#define TRANSPORT_PORTS_UDP_UDP_H

#include "transport/os/interfaces.h"
#include "transport/ports/port.h"

enum {
  UDP_BATCH_BYTES = 65000, /* a batch nearer the limit of 65,507 is not coalesced on receipt */
  UDP_CREDIT_BYTES = 1024,
  UDP_V4_HEADERS_BYTES = 28,
  UDP_V6_HEADERS_BYTES = 48,
  UDP_FLOWS = 4,
};

struct udp_options {
  struct port_range ports;
  bool one_machine; /* every address of the job is local, so loopback reaches them all */
  /* Another device is on the same subnet, so the route alone would not choose this one. */
  bool shares_subnet;
  int buffer_bytes; /* to ask the kernel for; 0 for the default */
};

/* Returns whether one of the `count` interfaces in `list` is another device on the same subnet. */
bool udp_shares_subnet(const struct interface *interface, const struct interface *list, int count);

/* On failure, returns NULL and sets `reason`. */
struct port *udp_open(const struct interface *interface, const struct udp_options *options,
                      struct error_text *reason);

#endif
