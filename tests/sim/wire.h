/* The simulated network. Each rail is one switch, with a cable to every host. A datagram waits its
 * turn on the sender's cable, meets the faults, waits in the switch's finite queue for the
 * receiver's cable, and lands in the finite buffer of a port. */
#ifndef TESTS_SIM_WIRE_H
#define TESTS_SIM_WIRE_H

#include "tests/sim/datagram.h"
#include "tests/sim/events.h"
#include "transport/ports/port.h"

enum { MOST_RAILS = 3 };

struct rail {
  enum port_kind kind;
  uint64_t mbit;
  uint64_t latency_ns;   /* one way */
  uint64_t flow_skew_ns; /* each flow is this much longer than the one before */
  unsigned flows;
  uint32_t datagram_bytes;
  uint64_t queue_bytes; /* of the switch, for each cable */
  uint64_t mark_bytes;  /* ECN marks what finds a longer queue; 0 for no marks */
  uint64_t send_buffer_bytes;
  uint32_t receive_credits;
};

struct topology {
  int hosts;
  unsigned rail_count;
  struct rail rails[MOST_RAILS];
  bool routed; /* rails of one kind reach each other too */
};

struct wire_counters {
  uint64_t bulk_batches, datagrams, bytes_by_rail[MOST_RAILS];
  uint64_t queue_drops, buffer_drops, marks;
  uint64_t longest_queue_bytes;
  uint64_t history; /* a fingerprint of all that was sent, and when */
};

struct wire {
  struct topology topology;
  struct events *events;
  struct faults *faults;
  struct cable *cables;
  struct sim_port **ports; /* by address */
  unsigned port_count;
  struct wire_counters counters;
  bool traced; /* print every datagram's fate */
};

/* The rank behind a port. */
struct port_owner {
  int rank, host;
  struct monitor *monitor;
  event_fn wake; /* when something has arrived, or there is room to send again */
  void *subject;
};

struct sim_port {
  struct port port;
  struct wire *wire;
  struct port_owner owner;
  unsigned rail, number;
  uint64_t unsent_bytes;
  bool backed_up;
  uint32_t unread_credits;
  STAILQ_HEAD(, datagram) unread;
  struct datagram *reserved;
  uint8_t outgoing[65000];
};

void wire_init(struct wire *wire, const struct topology *topology, struct events *events,
               struct faults *faults);
void wire_free(struct wire *wire);

/* These take ownership of the datagram. An injected one starts at the switch, after the faults. */
void wire_send(struct wire *wire, struct datagram *datagram);
void wire_inject(struct wire *wire, struct datagram *datagram);
void wire_drop(struct wire *wire, struct datagram *datagram, const char *cause);

/* These are in port.c. The network closes the port, once no datagram is in transit. */
struct sim_port *sim_port_open(struct wire *wire, unsigned rail, struct port_owner owner);
/* The datagram has left its sender's buffer. */
void sim_port_on_departure(const struct datagram *datagram);
/* Returns false if the receiver's buffer is full. The caller then still owns the datagram. */
bool sim_port_accept(struct datagram *datagram);

#endif
