/* A port: one local end for datagrams, which may be lost, repeated or reordered on their way.
 *
 * It lends its buffers and never blocks. One thread at a time may use it. An implementation embeds
 * `struct port` and fills in all of it. */
#ifndef TRANSPORT_PORTS_PORT_H
#define TRANSPORT_PORTS_PORT_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Only ports of one kind talk to each other. A later kind is preferred where it answers. */
enum port_kind { PORT_UDP, PORT_VERBS, PORT_KINDS };

enum {
  MAX_PORTS = 12, /* of one rank, all kinds together: what a card has room for */
  PORT_ADDRESS_BYTES = 32,
  PORT_MIN_DATAGRAM_BYTES = 1024, /* every port and every path must carry this much */
  PORT_MAX_BATCH = 64,            /* datagrams */
  PORT_MAX_DESCRIPTORS = 2,
};

/* Travels in the card, so it has a fixed byte order. Only ports of its kind read it. */
struct port_address {
  uint8_t bytes[PORT_ADDRESS_BYTES];
};

struct port_text {
  char text[80];
};

/* What a port can tell about an address without sending to it. */
enum port_reach {
  REACH_NONE,   /* never to be sent to: another family, say, or malformed */
  REACH_ROUTED, /* perhaps, through a router */
  REACH_DIRECT, /* on the same subnet */
  REACH_SELF,   /* the port's own IP address: the same host, or one with a look-alike interface */
};

/* Datagram i is to be written at `bytes + i * stride`. */
struct port_room {
  uint8_t *bytes;
  size_t stride;
  unsigned count;
};

/* Datagrams for one address. All have `datagram_bytes`, but the last, which may have fewer. */
struct port_batch {
  const struct port_address *address;
  uint32_t address_id; /* rank * MAX_PORTS + its port's index: a key for what the port caches */
  unsigned flow;
  unsigned count;
  size_t datagram_bytes, last_bytes;
};

/* One datagram, or several back to back, of which all but the last have `datagram_bytes`. */
struct port_arrival {
  const uint8_t *bytes;
  size_t size, datagram_bytes;
  uint64_t waited_ns; /* between reaching this host and being read; 0 if unknown */
  bool congested;     /* marked by ECN */
};

struct port;

struct port_ops {
  /* Room for between 1 and `count` datagrams; false while the port is backed up. It changes
   * nothing: the caller may walk away. */
  bool (*reserve)(struct port *port, size_t datagram_bytes, unsigned count, struct port_room *room);
  /* Sends from the start of the room just reserved. What cannot be sent is lost. */
  void (*send)(struct port *port, const struct port_batch *batch);
  /* False if nothing has arrived. The bytes stay in place until the next `receive` or
   * `prepare_sleep`, whatever is sent meanwhile. */
  bool (*receive)(struct port *port, struct port_arrival *arrival);
  /* Gives descriptors that wake when something arrives or a backed-up port has room again. Returns
   * how many, or -1 if `receive` has something now that would not wake them. */
  int (*prepare_sleep)(struct port *port, struct pollfd fds[PORT_MAX_DESCRIPTORS]);
  enum port_reach (*reach)(const struct port *port, const struct port_address *address);
  struct port_text (*format)(const struct port_address *address);
  void (*close)(struct port *port);
};

struct port {
  const struct port_ops *ops;
  enum port_kind kind;
  struct port_address address;
  char device[64];          /* ports of one kind on one device are one rail */
  uint32_t datagram_bytes;  /* the largest that it sends or receives */
  uint32_t receive_credits; /* what it can hold unread, in the units of port_credit_cost */
  unsigned flows;           /* at least 1; routers may hash each onto a different way */
  int send_error;           /* the errno of the latest send that failed, or 0 */
};

/* What one unread datagram takes from `receive_credits`. On verbs that is a posted receive. On UDP
 * a credit is 1 KiB of socket buffer, and the kernel charges up to twice the length plus 1 KiB. */
static inline uint32_t port_credit_cost(enum port_kind kind, size_t datagram_bytes) {
  return kind == PORT_VERBS ? 1 : 1 + (uint32_t)((datagram_bytes + 511) / 512);
}

static inline const char *port_kind_name(enum port_kind kind) {
  return kind == PORT_VERBS ? "verbs" : "udp";
}

#endif
