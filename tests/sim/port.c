/* A port on the simulated wire. It checks that its user follows transport/ports/port.h. */
#include "tests/sim/monitor.h"
#include "tests/sim/wire.h"
#include "transport/reliable/bytes.h"

static struct sim_port *sim_of(struct port *port) { return (struct sim_port *)port; }

static struct sim_port *find(const struct wire *wire, const struct port_address *address) {
  uint64_t number = load_le(address->bytes, 4);
  REQUIRE(number < wire->port_count, "an address is no port's");
  return wire->ports[number];
}

static bool has_room(const struct sim_port *port) {
  return port->unsent_bytes < port->wire->topology.rails[port->rail].send_buffer_bytes;
}

static enum port_reach reach(const struct port *port, const struct port_address *address) {
  const struct sim_port *own = (const struct sim_port *)port, *other = find(own->wire, address);
  if (other->rail == own->rail) return REACH_DIRECT;
  return own->wire->topology.routed && other->port.kind == port->kind ? REACH_ROUTED : REACH_NONE;
}

static bool reserve(struct port *port, size_t datagram_bytes, unsigned count,
                    struct port_room *room) {
  struct sim_port *own = sim_of(port);
  REQUIRE(count >= 1 && count <= PORT_MAX_BATCH && datagram_bytes <= port->datagram_bytes,
          "a port is asked for %u datagrams of %zu bytes", count, datagram_bytes);
  own->backed_up = !has_room(own);
  *room = (struct port_room){.bytes = own->outgoing,
                             .stride = datagram_bytes,
                             .count = min_u64(count, sizeof own->outgoing / datagram_bytes)};
  return !own->backed_up;
}

static void send_batch(struct port *port, const struct port_batch *batch) {
  struct sim_port *own = sim_of(port);
  struct datagram head = {.from = own, .to = find(own->wire, batch->address), .flow = batch->flow};
  REQUIRE(reach(port, batch->address) != REACH_NONE && batch->flow < port->flows &&
              batch->datagram_bytes <= head.to->port.datagram_bytes,
          "rank %d sends what cannot reach rank %d", own->owner.rank, head.to->owner.rank);
  own->wire->counters.bulk_batches += batch->datagram_bytes >= PORT_MIN_DATAGRAM_BYTES;
  for (unsigned i = 0; i < batch->count; i++) {
    head.size = i + 1 < batch->count ? batch->datagram_bytes : batch->last_bytes;
    own->unsent_bytes += head.size;
    wire_send(own->wire, datagram_make(&head, own->outgoing + i * batch->datagram_bytes));
  }
}

void sim_port_on_departure(const struct datagram *datagram) {
  struct sim_port *port = datagram->from;
  port->unsent_bytes -= datagram->size;
  if (!port->backed_up || !has_room(port)) return;
  port->backed_up = false;
  port->owner.wake(port->owner.subject);
}

bool sim_port_accept(struct datagram *datagram) {
  struct sim_port *port = datagram->to;
  uint32_t charge = port_credit_cost(port->port.kind, datagram->size);
  if (port->unread_credits + charge > port->port.receive_credits) return false;
  port->unread_credits += charge;
  datagram->since_ns = port->wire->events->now_ns;
  STAILQ_INSERT_TAIL(&port->unread, datagram, queue);
  port->owner.wake(port->owner.subject);
  return true;
}

static void take_back(struct sim_port *port) {
  free(port->reserved);
  port->reserved = NULL;
}

static bool receive(struct port *port, struct port_arrival *arrival) {
  struct sim_port *own = sim_of(port);
  take_back(own);
  struct datagram *next = own->reserved = STAILQ_FIRST(&own->unread);
  if (!next) return false;
  STAILQ_REMOVE_HEAD(&own->unread, queue);
  own->unread_credits -= port_credit_cost(port->kind, next->size);
  monitor_on_read(own->owner.monitor, next);
  *arrival = (struct port_arrival){.bytes = next->bytes,
                                   .size = next->size,
                                   .datagram_bytes = next->size,
                                   .waited_ns = own->wire->events->now_ns - next->since_ns,
                                   .congested = next->congested};
  return true;
}

static int prepare_sleep(struct port *port, struct pollfd fds[PORT_MAX_DESCRIPTORS]) {
  (void)fds;
  take_back(sim_of(port));
  return STAILQ_EMPTY(&sim_of(port)->unread) ? 0 : -1;
}

static struct port_text format(const struct port_address *address) {
  struct port_text text;
  snprintf(text.text, sizeof text.text, "port %" PRIu64, load_le(address->bytes, 4));
  return text;
}

static void close_port(struct port *port) {
  take_back(sim_of(port));
  free(port);
}

struct sim_port *sim_port_open(struct wire *wire, unsigned rail, struct port_owner owner) {
  static const struct port_ops ops = {.reserve = reserve,
                                      .send = send_batch,
                                      .receive = receive,
                                      .prepare_sleep = prepare_sleep,
                                      .reach = reach,
                                      .format = format,
                                      .close = close_port};
  const struct rail *kind = &wire->topology.rails[rail];
  struct sim_port *port = allocate(1, sizeof *port);
  port->port = (struct port){.ops = &ops,
                             .kind = kind->kind,
                             .device = {(char)('a' + rail)},
                             .datagram_bytes = kind->datagram_bytes,
                             .receive_credits = kind->receive_credits,
                             .flows = kind->flows};
  port->wire = wire;
  port->owner = owner;
  port->rail = rail;
  port->number = wire->port_count++;
  store_le(port->port.address.bytes, port->number, 4);
  STAILQ_INIT(&port->unread);
  struct sim_port **ports = realloc(wire->ports, wire->port_count * sizeof(struct sim_port *));
  REQUIRE(ports, "no memory for a port");
  wire->ports = ports;
  return ports[port->number] = port;
}
