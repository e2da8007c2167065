/* A port is a local end for datagrams, which may be lost, duplicated or reordered on their way.
 *
 * The port owns its buffers and lets the caller use them in place. No call blocks. The network that
 * opened it closes it, and one thread at a time may use it. An implementation embeds `struct port`
 * and fills in all of it. */
#ifndef TRANSPORT_PORTS_PORT_H
#define TRANSPORT_PORTS_PORT_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Only ports of one kind talk to each other. These numbers are on the wire. */
enum port_kind { PORT_UDP, PORT_VERBS, PORT_TCP, PORT_KINDS };

enum {
  /* A rank has at most this many UDP and verbs ports together. Its network address has room for one
   * more, so that TCP never takes the place of a rail. */
  MAX_DATAGRAM_PORTS = 12,
  MAX_PORTS = MAX_DATAGRAM_PORTS + 1,
  PORT_ADDRESS_BYTES = 32,
  PORT_MIN_DATAGRAM_BYTES = 1024, /* every port and every path must carry this much */
  PORT_MAX_BATCH = 64,            /* datagrams */
  PORT_MAX_DESCRIPTORS = 2,
};

/* This is sent to peers, so it has a fixed byte order. Only ports of the same kind interpret it. */
struct port_address {
  uint8_t bytes[PORT_ADDRESS_BYTES];
};

static inline bool port_address_equal(const struct port_address *a, const struct port_address *b) {
  return memcmp(a->bytes, b->bytes, PORT_ADDRESS_BYTES) == 0;
}

struct port_text {
  char text[80];
};

/* What a port can tell about an address without sending to it. */
enum port_reach {
  REACH_NONE,   /* never send to it: it is malformed, or of another family */
  REACH_ROUTED, /* it may be reachable through a router */
  REACH_DIRECT, /* on the same subnet */
  /* It is the port's own IP address: either the same host, or another with the same address. */
  REACH_SELF,
};

/* Buffer space for a batch. The caller writes datagram i at `bytes + i * stride`. */
struct port_room {
  uint8_t *bytes;
  size_t stride;
  unsigned count;
};

/* Datagrams for one address. All have `datagram_bytes`, but the last, which may have fewer. */
struct port_batch {
  const struct port_address *address;
  /* This is rank * MAX_PORTS + the port's index. A port may use it as a cache key. */
  uint32_t address_id;
  unsigned flow;
  unsigned count;
  size_t datagram_bytes, last_bytes;
  /* The peer is known to get datagrams from any source port. Otherwise those of flow 0 leave from
   * the port's own address, which is all that a NAT or a stateful firewall lets in. */
  bool any_source;
  /* A port that has these features uses them only if asked, since some paths drop such
   * datagrams. */
  bool ecn_capable, segmented;
};

/* One datagram, or several back to back, of which all but the last have `datagram_bytes`. */
struct port_arrival {
  const uint8_t *bytes;
  size_t size, datagram_bytes;
  uint64_t waited_ns; /* between reaching this host and being read; 0 if unknown */
  bool congested;     /* marked by ECN */
  /* Where it came from, which anyone can forge. NULL if the port cannot tell. */
  const struct port_address *source;
};

struct port;

struct port_ops {
  /* Reserves space for between 1 and `count` datagrams, or returns false while the port's send
   * queue is full. It changes nothing, so the caller need not send. */
  bool (*reserve)(struct port *port, size_t datagram_bytes, unsigned count, struct port_room *room);
  /* Sends from the start of the space just reserved. Datagrams that cannot be sent are dropped. */
  void (*send)(struct port *port, const struct port_batch *batch);
  /* Returns false if nothing has arrived. The bytes stay valid until the next `receive` or
   * `prepare_sleep`, whatever is sent meanwhile. */
  bool (*receive)(struct port *port, struct port_arrival *arrival);
  /* Gives descriptors that become ready when something arrives or a full send queue has space
   * again. Returns how many, or -1 if `receive` has something now that they would not signal. */
  int (*prepare_sleep)(struct port *port, struct pollfd fds[PORT_MAX_DESCRIPTORS]);
  enum port_reach (*reach)(const struct port *port, const struct port_address *address);
  struct port_text (*format)(const struct port_address *address);
  void (*close)(struct port *port);

  /* Only reliable ports have these two. They keep a stream for each `address_id`. */
  /* Returns whether the stream would take a whole batch now. */
  bool (*has_room)(struct port *port, uint32_t address_id);
  /* Closes a stream that has stalled, unless it is new. The next send dials again. */
  void (*restart)(struct port *port, uint32_t address_id);
};

struct port {
  const struct port_ops *ops;
  enum port_kind kind;
  struct port_address address;
  char device[64];          /* ports of one kind on one device are one rail */
  uint32_t datagram_bytes;  /* the largest that it sends or receives */
  uint32_t receive_credits; /* what it can hold unread, in the units of port_credit_cost */
  /* At least 1. ECMP routers may hash each flow onto a different route. */
  unsigned flows;
  int send_error;  /* the errno of the latest send that failed, or 0 */
  bool is_dormant; /* Nothing can arrive until it sends or is given a stream. */
};

/* Such a port retransmits, and controls congestion and flow, by itself. It loses datagrams only
 * when a stream ends. */
static inline bool port_kind_is_reliable(enum port_kind kind) { return kind == PORT_TCP; }

/* Returns how many of `receive_credits` one unread datagram uses. On verbs, a credit is a posted
 * receive. On UDP it is 1 KiB of socket buffer, and the kernel charges up to twice the length plus
 * 1 KiB. */
static inline uint32_t port_credit_cost(enum port_kind kind, size_t datagram_bytes) {
  return kind == PORT_VERBS ? 1 : 1 + (uint32_t)((datagram_bytes + 511) / 512);
}

/* Of the kinds that answer, the one with the highest priority carries the data. */
static inline unsigned port_kind_priority(enum port_kind kind) {
  return kind == PORT_VERBS ? 2 : kind == PORT_UDP;
}

static inline const char *port_kind_name(enum port_kind kind) {
  return kind == PORT_VERBS ? "verbs" : kind == PORT_TCP ? "tcp" : "udp";
}

#endif
