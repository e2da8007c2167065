#include "mccl/sim/wire.h"

#include "mccl/sim/draw.h"
#include "mccl/sim/faults.h"
#include "mccl/sim/fingerprints.h"
#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/packet.h"

/* A token bucket waits on a timer, which fires up to this late. Without that, hosts would stay in
 * step for ever, and their batches would never meet in a queue. It is Linux's default slack. */
#define TIMER_SLACK_NS (50 * NS_PER_US)

/* One direction of a cable. */
struct line {
  uint64_t free_ns; /* when it has sent all that it holds */
  /* These are about a token bucket's latest batch. */
  bool drops_batch;
  uint64_t batch_passes_ns;
  struct event_lane lane;
};

struct cable {
  struct line up, down;
  /* Jitter holds a datagram until then, and so all behind it, which catch up at twice the rate. */
  uint64_t held_until_ns;
};

void wire_init(struct wire *wire, const struct fabric *topology, struct events *events,
               struct faults *faults) {
  *wire =
      (struct wire){.topology = *topology,
                    .events = events,
                    .faults = faults,
                    .spine = spine_create(topology->spine, topology->hosts, topology->rail_count),
                    .cables = allocate(topology->hosts * MOST_RAILS, sizeof(struct cable))};
}

void wire_free(struct wire *wire) {
  for (int i = 0; i < wire->topology.hosts * MOST_RAILS; i++) {
    event_lane_free(&wire->cables[i].up.lane);
    event_lane_free(&wire->cables[i].down.lane);
  }
  free(wire->cables);
  free(wire->spine);
  free(wire->ports);
}

static struct cable *cable_of(const struct sim_port *port) {
  return &port->wire->cables[port->owner.host * MOST_RAILS + port->rail];
}

static const struct rail *rail_of(const struct sim_port *port) {
  return &port->wire->topology.rails[port->rail];
}

/* Puts a packet behind what a line holds, and returns when its last bit has passed. */
static uint64_t occupy(const struct wire *wire, struct line *line, uint64_t mbit, size_t size) {
  uint64_t now_ns = wire->events->now_ns, burst_bytes = wire->topology.burst_bytes;
  uint64_t burst_ns = burst_bytes ? burst_bytes * NS_PER_BYTE_AT_1_MBIT / mbit : 0;
  line->free_ns = max_u64(line->free_ns, saturating_sub(now_ns, burst_ns));
  line->free_ns += ((size + FRAMING_BYTES) * NS_PER_BYTE_AT_1_MBIT + mbit - 1) / mbit;
  return max_u64(line->free_ns, now_ns);
}

/* A token bucket passes a segmented batch whole, once it has the tokens for all of it. */
static uint64_t pass(const struct wire *wire, struct line *line, uint64_t mbit,
                     const struct datagram *datagram) {
  uint64_t now_ns = wire->events->now_ns, passed_ns = occupy(wire, line, mbit, datagram->size);
  if (!wire->topology.burst_bytes) return passed_ns;
  if (!datagram->is_joined) {
    passed_ns = line->free_ns + (uint64_t)datagram->rest_bytes * NS_PER_BYTE_AT_1_MBIT / mbit;
    if (passed_ns > now_ns) passed_ns += draw(&wire->faults->random) % TIMER_SLACK_NS;
    line->batch_passes_ns = max_u64(line->batch_passes_ns, passed_ns);
  }
  return max_u64(line->batch_passes_ns, now_ns);
}

static uint64_t queued_bytes(const struct wire *wire, const struct line *line,
                             const struct rail *rail) {
  return saturating_sub(line->free_ns, wire->events->now_ns) * rail->mbit / NS_PER_BYTE_AT_1_MBIT;
}

/* A token bucket also drops a segmented batch whole. */
static bool overflows(const struct wire *wire, struct line *line, const struct rail *rail,
                      const struct datagram *datagram) {
  uint64_t bytes = queued_bytes(wire, line, rail);
  if (!wire->topology.burst_bytes) return bytes > rail->queue_bytes;
  if (!datagram->is_joined)
    line->drops_batch = bytes + datagram->size + datagram->rest_bytes > rail->queue_bytes;
  return line->drops_batch;
}

bool wire_queue_foreign(struct wire *wire, int host, size_t size, uint64_t *passed_ns) {
  const struct rail *rail = &wire->topology.rails[0];
  struct line *down = &wire->cables[host * MOST_RAILS].down;
  bool fits = queued_bytes(wire, down, rail) <= rail->queue_bytes;
  *passed_ns = fits ? occupy(wire, down, rail->mbit, size) : down->free_ns;
  return fits;
}

static void reach_port(void *subject) {
  struct datagram *datagram = subject;
  struct sim_port *port = datagram->to;
  uint32_t charge = port_credit_cost(port->port.kind, datagram->size);
  if (port->unread_credits + charge > port->port.receive_credits) {
    port->wire->counters.buffer_drops++;
    datagram_drop(datagram, "buffer full");
    return;
  }
  port->unread_credits += charge;
  datagram->since_ns = port->wire->events->now_ns;
  STAILQ_INSERT_TAIL(&port->unread, datagram, queue);
  port->owner.wake(port->owner.subject);
  datagram_trace(datagram, "arrives");
}

static void queue_for_receiver(void *subject) {
  struct datagram *datagram = subject;
  struct wire *wire = datagram->to->wire;
  const struct rail *rail = rail_of(datagram->to);
  struct cable *cable = cable_of(datagram->to);
  uint64_t queue_bytes = queued_bytes(wire, &cable->down, rail);
  if (overflows(wire, &cable->down, rail, datagram)) {
    wire->counters.queue_drops++;
    datagram_drop(datagram, "queue full");
    return;
  }
  datagram->congested |=
      datagram->ecn_capable && rail->mark_bytes && queue_bytes > rail->mark_bytes;
  uint64_t passed_ns = pass(wire, &cable->down, rail->mbit, datagram);
  if (!wire->topology.burst_bytes)
    passed_ns = cable->held_until_ns =
        max_u64(cable->held_until_ns + datagram->size * NS_PER_BYTE_AT_1_MBIT / (2 * rail->mbit),
                passed_ns + datagram->jitter_ns);
  uint64_t flight_ns = rail->latency_ns + datagram->flow * rail->flow_skew_ns + datagram->late_ns;
  events_add_in_lane(wire->events, &cable->down.lane, passed_ns + flight_ns, reach_port, datagram);
}

static void reach_last_switch(void *subject) {
  struct datagram *datagram = subject;
  faults_forward(datagram->from->wire->faults, datagram, queue_for_receiver);
}

static void leave_send_buffer(const struct datagram *datagram) {
  struct sim_port *port = datagram->from;
  port->unsent_bytes -= datagram->size;
  if (!port->backed_up || !sim_port_has_room(port)) return;
  port->backed_up = false;
  port->owner.wake(port->owner.subject);
}

static void reach_switch(void *subject) {
  struct datagram *datagram = subject;
  leave_send_buffer(datagram);
  spine_forward(datagram->from->wire->spine, datagram, reach_last_switch);
}

void wire_send(struct wire *wire, struct datagram *datagram) {
  datagram_trace(datagram, "sent");
  struct observer *observer = datagram->from->owner.observer;
  if (observer) observer->on_sent(observer, datagram);
  /* The authentication tag depends on the whole packet, so hashing the tag is enough. */
  const uint8_t *tag = datagram->bytes + datagram->size - datagram->omitted - AEAD_TAG_BYTES;
  struct wire_counters *counters = &wire->counters;
  counters->history = fingerprint(counters->history + wire->events->now_ns, tag, AEAD_TAG_BYTES);
  counters->datagrams++;
  const struct rail *rail = rail_of(datagram->from);
  struct cable *cable = cable_of(datagram->from);
  /* A plain cable holds back the socket instead. */
  if (wire->topology.burst_bytes && overflows(wire, &cable->up, rail, datagram)) {
    counters->queue_drops++;
    leave_send_buffer(datagram);
    datagram_drop(datagram, "queue full");
    return;
  }
  uint64_t left_ns = pass(wire, &cable->up, max_u64(rail->host_mbit, rail->mbit), datagram);
  events_add_in_lane(wire->events, &cable->up.lane, left_ns, reach_switch, datagram);
}
