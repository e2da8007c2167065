/* A signal is what one end of a connection tells the other over the control plane, while no path
 * between them answers. docs/wire-format.md has the layout. Any thread may call. */
#ifndef TRANSPORT_RELIABLE_PATH_SIGNAL_H
#define TRANSPORT_RELIABLE_PATH_SIGNAL_H

#include "transport/ports/port.h"

enum { SIGNAL_MAX_BYTES = 4 + MAX_PORTS * PORT_ADDRESS_BYTES };

/* These are on the wire. An answer repeats the flags of its request. */
enum {
  SIGNAL_ANSWER = 1,
  SIGNAL_REPEATED = 2,  /* An earlier request was answered, and the paths are still silent. */
  SIGNAL_WANTS_TCP = 4, /* The receiver should dial too, since the sender may be unable to. */
  SIGNAL_STALLED = 8,   /* The streams are silent as well, so both ends should close them. */
};

/* The addresses at which other ranks see a rank's ports, where those differ from its own. */
struct public_addresses {
  uint16_t known; /* a bit for each port */
  struct port_address of_port[MAX_PORTS];
};

struct path_signal {
  uint8_t stripe, flags;
  struct public_addresses addresses;
};

/* Returns the size. */
size_t path_signal_encode(const struct path_signal *signal, uint8_t bytes[SIGNAL_MAX_BYTES]);
/* Returns false unless the bytes are exactly one signal. */
bool path_signal_decode(struct path_signal *signal, const uint8_t *bytes, size_t size);

#endif
