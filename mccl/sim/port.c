/* A port on the simulated wire. It checks that its user follows transport/ports/port.h. */
#include "mccl/sim/wire.h"
#include "transport/reliable/bytes.h"

static struct sim_port *sim_of(struct port *port) { return (struct sim_port *)port; }

static struct sim_port *find(const struct wire *wire, const struct port_address *address) {
  uint64_t number = load_le(address->bytes, 4);
  REQUIRE(number < wire->port_count, "an address is no port's");
  return wire->ports[number];
}

static struct direct_link direct_link_of(const struct sim_port *port) {
  return port->wire->topology.rails[port->rail].direct;
}

static bool leads_to(const struct sim_port *from, const struct sim_port *to) {
  struct direct_link link = direct_link_of(from);
  int host = from->owner.host;
  return link.group && link.lane == direct_link_of(to).lane &&
         to->owner.host == host - host % link.group + (host + link.distance) % link.group;
}

static enum port_reach reach(const struct port *port, const struct port_address *address) {
  const struct sim_port *own = (const struct sim_port *)port, *other = find(own->wire, address);
  if (direct_link_of(own).group || direct_link_of(other).group)
    return leads_to(own, other) && leads_to(other, own) ? REACH_DIRECT : REACH_NONE;
  if (other->rail == own->rail) return REACH_DIRECT;
  return own->wire->topology.routed && other->port.kind == port->kind ? REACH_ROUTED : REACH_NONE;
}

static bool reserve(struct port *port, size_t datagram_bytes, unsigned count,
                    struct port_room *room) {
  struct sim_port *own = sim_of(port);
  REQUIRE(count >= 1 && count <= PORT_MAX_BATCH && datagram_bytes <= port->datagram_bytes,
          "a port is asked for %u datagrams of %zu bytes", count, datagram_bytes);
  own->backed_up = !sim_port_has_room(own);
  *room = (struct port_room){.bytes = own->outgoing,
                             .stride = datagram_bytes,
                             .count = min_u64(count, sizeof own->outgoing / datagram_bytes)};
  return !own->backed_up;
}

static void send_batch(struct port *port, const struct port_batch *batch) {
  struct sim_port *own = sim_of(port);
  struct datagram head = {.from = own, .to = find(own->wire, batch->address), .flow = batch->flow};
  head.ecn_capable = batch->ecn_capable;
  head.segmented = batch->segmented;
  REQUIRE(reach(port, batch->address) != REACH_NONE && batch->flow < port->flows &&
              batch->datagram_bytes <= head.to->port.datagram_bytes,
          "rank %d sends what cannot reach rank %d", own->owner.rank, head.to->owner.rank);
  own->wire->counters.bulk_batches += batch->datagram_bytes >= PORT_MIN_DATAGRAM_BYTES;
  size_t bytes = (batch->count - 1) * batch->datagram_bytes + batch->last_bytes;
  bool is_one_packet = batch->segmented && bytes <= own->wire->topology.burst_bytes;
  own->owner.spend(own->owner.subject, 1, bytes);
  for (unsigned i = 0; i < batch->count; i++) {
    head.size = i + 1 < batch->count ? batch->datagram_bytes : batch->last_bytes;
    head.omitted = own->wire->omits_payloads ? datagram_omitted_bytes(head.size) : 0;
    head.follows = i > 0;
    head.is_joined = is_one_packet && i > 0;
    head.rest_bytes =
        is_one_packet && i == 0 ? bytes - head.size + (batch->count - 1) * FRAMING_BYTES : 0;
    own->unsent_bytes += head.size;
    wire_send(own->wire, datagram_make(&head, own->outgoing + i * batch->datagram_bytes));
  }
}

static void free_last_read(struct sim_port *port) {
  free(port->last_read);
  port->last_read = NULL;
}

static bool receive(struct port *port, struct port_arrival *arrival) {
  struct sim_port *own = sim_of(port);
  free_last_read(own);
  struct datagram *next = own->last_read = STAILQ_FIRST(&own->unread);
  if (!next) return false;
  STAILQ_REMOVE_HEAD(&own->unread, queue);
  own->unread_credits -= port_credit_cost(port->kind, next->size);
  own->owner.spend(own->owner.subject, !next->follows, next->size);
  if (own->owner.observer) own->owner.observer->on_read(own->owner.observer, next);
  *arrival = (struct port_arrival){.bytes = next->bytes,
                                   .size = next->size,
                                   .datagram_bytes = next->size,
                                   .waited_ns = own->wire->events->now_ns - next->since_ns,
                                   .congested = next->congested};
  return true;
}

static int prepare_sleep(struct port *port, struct pollfd fds[PORT_MAX_DESCRIPTORS]) {
  (void)fds;
  free_last_read(sim_of(port));
  return STAILQ_EMPTY(&sim_of(port)->unread) ? 0 : -1;
}

static struct port_text format(const struct port_address *address) {
  struct port_text text;
  snprintf(text.text, sizeof text.text, "port %" PRIu64, load_le(address->bytes, 4));
  return text;
}

static void close_port(struct port *port) {
  free_last_read(sim_of(port));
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
