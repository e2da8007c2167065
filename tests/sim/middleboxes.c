#include "tests/sim/middleboxes.h"

#include "mccl/sim/dice.h"
#include "mccl/sim/require.h"

/* A public host has its rank plus one as its address. A port receives on FIRST_PORT. */
enum { PRIVATE_HOST = 100, ATTACKER_HOST = 200, FIRST_PORT = 10, CONNECTED_PORT = 20 };

#define MAPPING_LIFE_NS (30 * NS_PER_S)

/* A datagram, a packet on a stream, or a signal. */
struct parcel {
  STAILQ_ENTRY(parcel) queue;
  struct site *from, *to;
  struct port_address source;
  uint16_t to_port;
  unsigned generation;
  size_t size;
  uint8_t bytes[];
};

static struct port_address pack(struct ip_address address) {
  struct port_address packed = {{0}};
  memcpy(packed.bytes, &address, sizeof address);
  return packed;
}

static struct ip_address unpack(const struct port_address *packed) {
  struct ip_address address;
  memcpy(&address, packed->bytes, sizeof address);
  return address;
}

static bool same(struct ip_address a, struct ip_address b) {
  return a.host == b.host && a.port == b.port;
}

static struct parcel *make_parcel(struct parcel head, const uint8_t *bytes, size_t size) {
  struct parcel *parcel = allocate(1, sizeof *parcel + size);
  *parcel = head;
  parcel->size = size;
  memcpy(parcel->bytes, bytes, size);
  return parcel;
}

static void carry(struct parcel *parcel, uint64_t delay_ns, event_fn arrive) {
  struct events *events = &parcel->to->internet->events;
  events_add(events, events->now_ns + delay_ns, arrive, parcel);
}

static void deliver(struct site_port *port, struct parcel *parcel) {
  STAILQ_INSERT_TAIL(&port->unread, parcel, queue);
  port->site->wake(port->site);
}

static uint16_t map_outwards(struct site *site, uint16_t port, struct ip_address remote) {
  if (site->middlebox == NO_MIDDLEBOX) return port;
  uint64_t now_ns = site->internet->events.now_ns;
  struct mapping *found = NULL, *oldest = site->mappings;
  for (struct mapping *each = site->mappings; each < site->mappings + MOST_MAPPINGS; each++) {
    if (each->until_ns > now_ns && each->inner_port == port && same(each->remote, remote))
      found = each;
    if (each->until_ns < oldest->until_ns) oldest = each;
  }
  if (!found) {
    found = oldest;
    *found = (struct mapping){port, port + site->port_offset, remote, 0};
    if (site->middlebox == SYMMETRIC_NAT) found->outer_port = ++site->next_port;
  }
  found->until_ns = now_ns + MAPPING_LIFE_NS;
  return found->outer_port;
}

static bool admits(const struct site *site, const struct parcel *parcel) {
  if (site->middlebox == NO_MIDDLEBOX) return parcel->to_port == FIRST_PORT;
  for (const struct mapping *each = site->mappings; each < site->mappings + MOST_MAPPINGS; each++)
    if (each->until_ns > site->internet->events.now_ns && each->outer_port == parcel->to_port &&
        same(each->remote, unpack(&parcel->source)))
      return each->inner_port == FIRST_PORT;
  return false;
}

static bool is_of_kind(const uint8_t *bytes, size_t size, enum packet_kind kind) {
  struct packet packet;
  return packet_decode(&packet, bytes, size) && packet.kind == kind;
}

static void datagram_arrives(void *subject) {
  struct parcel *parcel = subject;
  bool is_admitted = admits(parcel->to, parcel);
  parcel->to->internet->refused_data +=
      !is_admitted && is_of_kind(parcel->bytes, parcel->size, PACKET_DATA);
  if (is_admitted && !parcel->to->drops_udp_in)
    deliver(&parcel->to->udp, parcel);
  else
    free(parcel);
}

static void send_datagram(struct site *site, const struct port_batch *batch, const uint8_t *bytes,
                          size_t size) {
  struct internet *internet = site->internet;
  struct ip_address to = unpack(batch->address);
  if (to.host == ATTACKER_HOST) internet->bytes_to_attacker += size;
  REQUIRE(internet->bytes_to_attacker <= internet->bytes_from_attacker,
          "rank %d sends an attacker more than came from there", site->rank);
  if (to.host > internet->site_count || site->drops_udp_out) return;
  uint16_t port = !batch->flow && batch->any_source ? CONNECTED_PORT : FIRST_PORT + batch->flow;
  struct parcel head = {
      .to = &internet->sites[to.host - 1],
      .to_port = to.port,
      .source = pack((struct ip_address){site->rank + 1, map_outwards(site, port, to)})};
  if (draw_below(&internet->random, 1000) >= internet->loss_permille)
    carry(make_parcel(head, bytes, size), internet->delay_ns, datagram_arrives);
  if (draw_below(&internet->random, 1000) >= internet->raced_permille) return;
  head.source = pack((struct ip_address){ATTACKER_HOST, draw_below(&internet->random, 8)});
  /* Only a probe may be answered, so copies of data earn the attacker nothing. */
  if (is_of_kind(bytes, size, PACKET_PROBE)) internet->bytes_from_attacker += size;
  carry(make_parcel(head, bytes, size), internet->delay_ns / 2, datagram_arrives);
}

static struct simulated_stream *stream_between(struct site *site, int rank) {
  return rank < site->rank ? &site->internet->streams[rank][site->rank]
                           : &site->internet->streams[site->rank][rank];
}

static void close_stream(struct site *site, int rank) {
  struct simulated_stream *stream = stream_between(site, rank);
  *stream = (struct simulated_stream){.generation = stream->generation + 1};
  site->wake(site);
  site->wake(&site->internet->sites[rank]);
}

static void stream_packet_arrives(void *subject) {
  struct parcel *parcel = subject;
  struct simulated_stream *stream = stream_between(parcel->from, parcel->to->rank);
  if (stream->generation != parcel->generation || stream->is_stalled) {
    free(parcel);
    return;
  }
  stream->unacknowledged_bytes[parcel->from->rank] -= parcel->size;
  parcel->from->wake(parcel->from);
  deliver(&parcel->to->tcp, parcel);
}

static void send_on_stream(struct site *site, const struct port_batch *batch, const uint8_t *bytes,
                           size_t size) {
  struct internet *internet = site->internet;
  struct site *to = &internet->sites[batch->address_id / MAX_PORTS];
  struct simulated_stream *stream = stream_between(site, to->rank);
  uint64_t now_ns = internet->events.now_ns;
  if (!stream->is_open && to->middlebox != NO_MIDDLEBOX) return;
  if (!stream->is_open) stream->opened_ns = now_ns + 2 * internet->delay_ns;
  stream->is_open = true;
  stream->unacknowledged_bytes[site->rank] += size;
  struct parcel head = {.from = site,
                        .to = to,
                        .generation = stream->generation,
                        .source = pack((struct ip_address){site->rank + 1, FIRST_PORT})};
  uint64_t handshake_ns = stream->opened_ns > now_ns ? stream->opened_ns - now_ns : 0;
  carry(make_parcel(head, bytes, size), handshake_ns + internet->delay_ns, stream_packet_arrives);
}

static struct site_port *site_port_of(struct port *port) { return (struct site_port *)port; }

static bool reserve(struct port *port, size_t datagram_bytes, unsigned count,
                    struct port_room *room) {
  *room = (struct port_room){site_port_of(port)->outgoing, datagram_bytes, count};
  return true;
}

static void send_batch(struct port *port, const struct port_batch *batch) {
  struct site_port *own = site_port_of(port);
  for (unsigned i = 0; i < batch->count; i++)
    (port->kind == PORT_TCP ? send_on_stream : send_datagram)(
        own->site, batch, own->outgoing + i * batch->datagram_bytes,
        i + 1 < batch->count ? batch->datagram_bytes : batch->last_bytes);
}

static bool receive(struct port *port, struct port_arrival *arrival) {
  struct site_port *own = site_port_of(port);
  free(own->given);
  const struct parcel *next = own->given = STAILQ_FIRST(&own->unread);
  if (!next) return false;
  STAILQ_REMOVE_HEAD(&own->unread, queue);
  *arrival = (struct port_arrival){.bytes = next->bytes,
                                   .size = next->size,
                                   .datagram_bytes = next->size,
                                   .source = &next->source};
  return true;
}

static int prepare_sleep(struct port *port, struct pollfd fds[PORT_MAX_DESCRIPTORS]) {
  (void)fds;
  return STAILQ_EMPTY(&site_port_of(port)->unread) ? 0 : -1;
}

static enum port_reach reach(const struct port *port, const struct port_address *address) {
  return unpack(address).host == unpack(&port->address).host ? REACH_SELF : REACH_ROUTED;
}

static struct port_text format(const struct port_address *address) {
  struct port_text text;
  snprintf(text.text, sizeof text.text, "%u:%u", unpack(address).host, unpack(address).port);
  return text;
}

static void close_port(struct port *port) {
  while (receive(port, &(struct port_arrival){0})) continue;
}

static bool has_room(struct port *port, uint32_t address_id) {
  struct site *site = site_port_of(port)->site;
  return stream_between(site, (int)address_id / MAX_PORTS)->unacknowledged_bytes[site->rank] <
         site->internet->stream_buffer_bytes;
}

static void restart(struct port *port, uint32_t address_id) {
  struct site *site = site_port_of(port)->site;
  const struct simulated_stream *stream = stream_between(site, (int)address_id / MAX_PORTS);
  if (!stream->is_open || site->internet->events.now_ns < stream->opened_ns + NS_PER_S) return;
  site->internet->restarts++;
  close_stream(site, (int)address_id / MAX_PORTS);
}

static void signal_arrives(void *subject) {
  struct parcel *parcel = subject;
  struct path_signal signal;
  REQUIRE(path_signal_decode(&signal, parcel->bytes, parcel->size), "a signal is malformed");
  network_inbox_post_signal(&parcel->to->inbox, (uint32_t)parcel->from->rank, &signal);
  parcel->to->wake(parcel->to);
  free(parcel);
}

/* A signal may go through other ranks, so it takes up to three times as long as a packet. */
static void send_signal(void *context, int rank, const uint8_t *bytes, size_t size) {
  struct site *site = context;
  struct internet *internet = site->internet;
  if (draw_below(&internet->random, 1000) < internet->signal_loss_permille) return;
  carry(make_parcel((struct parcel){.from = site, .to = &internet->sites[rank]}, bytes, size),
        internet->delay_ns + draw(&internet->random) % (2 * internet->delay_ns), signal_arrives);
}

static void on_fallback(void *context, int rank, bool uses_tcp) {
  (void)rank;
  struct internet *internet = ((struct site *)context)->internet;
  ++*(uses_tcp ? &internet->fallbacks : &internet->returns);
}

static struct port *open_port(struct site *site, enum port_kind kind) {
  static const struct port_ops ops = {.reserve = reserve,
                                      .send = send_batch,
                                      .receive = receive,
                                      .prepare_sleep = prepare_sleep,
                                      .reach = reach,
                                      .format = format,
                                      .close = close_port,
                                      .has_room = has_room,
                                      .restart = restart};
  struct site_port *own = kind == PORT_TCP ? &site->tcp : &site->udp;
  uint16_t host = site->middlebox >= CONE_NAT ? PRIVATE_HOST : site->rank + 1;
  own->port = (struct port){.ops = &ops,
                            .kind = kind,
                            .address = pack((struct ip_address){host, FIRST_PORT}),
                            .datagram_bytes = kind == PORT_TCP ? PACKET_MAX_BYTES : 1472,
                            .receive_credits = kind == PORT_TCP ? 0 : 416,
                            .flows = kind == PORT_TCP ? 1 : site->internet->flows};
  own->site = site;
  STAILQ_INIT(&own->unread);
  return &own->port;
}

struct site *internet_add_site(struct internet *internet, enum middlebox middlebox,
                               struct network_parts *parts, struct network_options *options) {
  struct site *site = &internet->sites[internet->site_count];
  site->internet = internet;
  site->rank = options->rank = internet->site_count++;
  site->middlebox = middlebox;
  site->next_port = 30000;
  parts->ports[parts->port_count++] = open_port(site, PORT_UDP);
  parts->ports[parts->port_count++] = open_port(site, PORT_TCP);
  options->owner = (struct network_owner){site, &site->inbox, send_signal, on_fallback};
  return site;
}

void site_rebind(struct site *site) {
  memset(site->mappings, 0, sizeof site->mappings);
  if (site->middlebox == CONE_NAT) site->port_offset += 100;
}

void site_cut_streams(struct site *site) {
  for (int rank = 0; rank < site->internet->site_count; rank++) close_stream(site, rank);
}

void site_stall_streams(struct site *site) {
  for (int rank = 0; rank < site->internet->site_count; rank++)
    stream_between(site, rank)->is_stalled = stream_between(site, rank)->is_open;
}
