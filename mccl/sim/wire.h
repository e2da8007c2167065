/* The simulated network. Each rail is one switch, with a cable to every host. A datagram waits its
 * turn on the sender's cable, meets the faults, waits in the switch's finite queue for the
 * receiver's cable, and lands in the finite buffer of a port. */
#ifndef MCCL_SIM_WIRE_H
#define MCCL_SIM_WIRE_H

#include "mccl/sim/datagram.h"
#include "mccl/sim/events.h"
#include "mccl/sim/spine.h"
#include "transport/ports/port.h"
#include "transport/ports/udp/udp.h"

enum {
  MOST_RAILS = MAX_DATAGRAM_PORTS,
  FRAMING_BYTES = 66, /* UDP 8, IPv4 20, Ethernet 18, and its preamble and gap 20 */
};

struct rail {
  enum port_kind kind;
  uint64_t mbit;
  uint64_t host_mbit;    /* from a host to the switch, if that is faster than `mbit` */
  uint64_t latency_ns;   /* one way */
  uint64_t flow_skew_ns; /* each flow is this much longer than the one before */
  unsigned flows;
  uint32_t datagram_bytes;
  uint64_t queue_bytes; /* of the switch, for each cable */
  uint64_t mark_bytes;  /* ECN marks what finds a longer queue; 0 for no marks */
  uint64_t send_buffer_bytes;
  uint32_t receive_credits;
  /* With a `group`, the rail has no switch. Hosts form groups of that many, and each host's cable
   * leads to the host `distance` places on in its group. Cables that lie side by side differ in
   * their `lane`. */
  struct direct_link {
    int group, distance, lane;
  } direct;
};

struct fabric {
  int hosts;
  unsigned rail_count;
  struct rail rails[MOST_RAILS];
  bool routed; /* rails of one kind reach each other too */
  struct spine_plan spine;
  /* If this is not 0, the hosts' cables are token buckets, which pass this much at once after a
   * pause. As in tc-tbf, a host then has a finite queue too, and a segmented batch is one packet.
   * They have no jitter. */
  uint64_t burst_bytes;
};

struct wire_counters {
  uint64_t bulk_batches, datagrams;
  uint64_t queue_drops, buffer_drops;
  uint64_t history; /* a fingerprint of all that was sent, and when */
};

struct wire {
  struct fabric topology;
  struct events *events;
  struct faults *faults;
  struct cable *cables;
  struct spine *spine;
  struct sim_port **ports; /* by address */
  unsigned port_count;
  struct wire_counters counters;
  bool omits_payloads; /* see lengths.h */
  bool traced;         /* print every datagram's fate */
};

/* The rank behind a port. */
struct port_owner {
  int rank, host;
  struct observer *observer; /* may be NULL */
  event_fn wake;             /* when something has arrived, or there is room to send again */
  /* The owner has sent or received, with this many system calls. */
  void (*spend)(void *subject, unsigned calls, size_t bytes);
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
  struct datagram *last_read; /* The network uses its bytes until it next receives or sleeps. */
  uint8_t outgoing[UDP_BATCH_BYTES];
};

static inline bool sim_port_has_room(const struct sim_port *port) {
  return port->unsent_bytes < port->wire->topology.rails[port->rail].send_buffer_bytes;
}

void wire_init(struct wire *wire, const struct fabric *topology, struct events *events,
               struct faults *faults);
void wire_free(struct wire *wire);

/* Takes ownership of the datagram. */
void wire_send(struct wire *wire, struct datagram *datagram);

/* Puts a packet of other traffic in the queue for a host on rail 0, and says when it has passed.
 * Returns false if the queue is full, and then says when it would have. */
bool wire_queue_foreign(struct wire *wire, int host, size_t size, uint64_t *passed_ns);

/* This is in port.c. The network closes the port, once no datagram is in transit. */
struct sim_port *sim_port_open(struct wire *wire, unsigned rail, struct port_owner owner);

#endif
