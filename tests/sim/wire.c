#include "tests/sim/wire.h"

#include "tests/sim/faults.h"
#include "tests/sim/fingerprints.h"
#include "tests/sim/monitor.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

/* UDP 8, IPv4 20, Ethernet 18, and its preamble and gap 20. */
enum { FRAMING_BYTES = 66 };

/* When each direction has sent all that it holds. */
struct cable {
  uint64_t up_free_ns, down_free_ns;
};

void wire_init(struct wire *wire, const struct topology *topology, struct events *events,
               struct faults *faults) {
  *wire = (struct wire){.topology = *topology,
                        .events = events,
                        .faults = faults,
                        .cables = allocate(topology->hosts * MOST_RAILS, sizeof(struct cable))};
}

void wire_free(struct wire *wire) {
  free(wire->cables);
  free(wire->ports);
}

static struct cable *cable_of(const struct sim_port *port) {
  return &port->wire->cables[port->owner.host * MOST_RAILS + port->rail];
}

static const struct rail *rail_of(const struct sim_port *port) {
  return &port->wire->topology.rails[port->rail];
}

/* Puts the datagram behind what a cable holds, and returns when its last bit has passed. */
static uint64_t occupy(uint64_t *free_ns, const struct sim_port *port, size_t size) {
  uint64_t mbit = rail_of(port)->mbit;
  *free_ns = max_u64(*free_ns, port->wire->events->now_ns);
  return *free_ns += ((size + FRAMING_BYTES) * 8000 + mbit - 1) / mbit;
}

static void trace(const struct wire *wire, const struct datagram *datagram, const char *what) {
  static const char *const kinds[] = {"data", "ack", "probe", "reply"};
  static const char *const provenances[] = {"", " (copy)", " (invalid)"};
  if (!wire->traced) return;
  printf("%12.3f us  %d.%u > %d.%u flow %u  %-11s %4zu B", (double)wire->events->now_ns / 1000,
         datagram->from->owner.rank, datagram->from->rail, datagram->to->owner.rank,
         datagram->to->rail, datagram->flow, what, datagram->size);
  struct packet packet;
  if (packet_decode(&packet, datagram->bytes, datagram->size)) {
    printf("  %s #%u ack_end %u ack_run %u grant %u credit %u/%u", kinds[packet.kind],
           packet.packet_number, packet.ack_end, packet.ack_run, packet.grant, packet.credit_stream,
           packet.credit_limit);
    if (packet.kind == PACKET_DATA)
      printf(" message %u/%u unit %u%s", packet.stream, packet.data.message, packet.data.unit,
             packet.ack_now ? " ack-now" : "");
  }
  printf("%s\n", provenances[datagram->provenance]);
}

void wire_drop(struct wire *wire, struct datagram *datagram, const char *cause) {
  trace(wire, datagram, cause);
  monitor_on_gone(datagram->to->owner.monitor, datagram);
  free(datagram);
}

static void reach_port(void *subject) {
  struct datagram *datagram = subject;
  struct wire *wire = datagram->to->wire;
  if (sim_port_accept(datagram)) {
    trace(wire, datagram, "arrives");
    return;
  }
  wire->counters.buffer_drops++;
  wire_drop(wire, datagram, "buffer full");
}

void wire_inject(struct wire *wire, struct datagram *datagram) {
  const struct rail *rail = rail_of(datagram->to);
  struct cable *cable = cable_of(datagram->to);
  uint64_t queue_bytes =
      saturating_sub(cable->down_free_ns, wire->events->now_ns) * rail->mbit / 8000;
  if (queue_bytes > rail->queue_bytes) {
    wire->counters.queue_drops++;
    wire_drop(wire, datagram, "queue full");
    return;
  }
  wire->counters.longest_queue_bytes = max_u64(wire->counters.longest_queue_bytes, queue_bytes);
  datagram->congested |= rail->mark_bytes && queue_bytes > rail->mark_bytes;
  wire->counters.marks += datagram->congested;
  wire->counters.bytes_by_rail[datagram->to->rail] += datagram->size;
  uint64_t passed_ns = occupy(&cable->down_free_ns, datagram->to, datagram->size);
  uint64_t flight_ns = rail->latency_ns + datagram->flow * rail->flow_skew_ns + datagram->late_ns;
  events_add(wire->events, passed_ns + flight_ns, reach_port, datagram);
}

static void reach_switch(void *subject) {
  struct datagram *datagram = subject;
  struct wire *wire = datagram->from->wire;
  sim_port_on_departure(datagram);
  faults_forward(wire->faults, wire, datagram);
}

void wire_send(struct wire *wire, struct datagram *datagram) {
  trace(wire, datagram, "sent");
  monitor_on_sent(datagram->from->owner.monitor, datagram);
  /* The authentication tag depends on the whole packet, so hashing the tag is enough. */
  const uint8_t *tag = datagram->bytes + datagram->size - AEAD_TAG_BYTES;
  struct wire_counters *counters = &wire->counters;
  counters->history = fingerprint(counters->history + wire->events->now_ns, tag, AEAD_TAG_BYTES);
  counters->datagrams++;
  uint64_t left_ns = occupy(&cable_of(datagram->from)->up_free_ns, datagram->from, datagram->size);
  events_add(wire->events, left_ns, reach_switch, datagram);
}
