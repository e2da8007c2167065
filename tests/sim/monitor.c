#include "tests/sim/monitor.h"

#include "mccl/sim/wire.h"
#include "transport/net/network_peer.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/grant.h"
#include "transport/reliable/packet.h"

/* The data from one rank to another, and what its receiver has allowed. */
struct direction {
  uint32_t largest_grant[PORT_KINDS];
  uint32_t most_per_round_trip[PORT_KINDS]; /* by the sender's measurements */
  uint32_t unread_credits[PORT_KINDS];      /* on the wire or in the receiver's buffer */
  /* This counts duplicates that were read, whose originals may be acknowledged while still in
   * transit. */
  uint64_t copied_credits;
};

static struct direction *direction(const struct monitor *monitor, const struct sim_port *from,
                                   const struct sim_port *to) {
  return &monitor->directions[from->owner.rank * monitor->ranks + to->owner.rank];
}

/* A stream that its receiver does not know yet has its link's capacity. One that it no longer knows
 * takes no memory. */
static void check_window(const struct monitor *monitor, const struct datagram *datagram,
                         const struct packet *packet) {
  int sender = datagram->from->owner.rank;
  struct network *receiver = monitor->networks[datagram->to->owner.rank];
  struct local_endpoint *endpoint = &receiver->endpoint;
  REQUIRE(endpoint->windows.granted_bytes <= endpoint->windows.bytes,
          "rank %d grants more than its pool holds", datagram->to->owner.rank);
  const struct stream_group *group =
      stream_index_find(&endpoint->groups, packet->stream / CHANNEL_COUNT);
  struct net_peer *peer = receiver->peers[sender];
  const struct receive_stream *stream =
      peer ? stream_index_find(&peer->connection.streams.receiving, packet->stream) : NULL;
  if (!group || (stream && stream->was_reset)) return;
  uint64_t released = stream ? stream->queue.released : endpoint->limits.first_message;
  int ahead = (int16_t)(packet->data.message - (uint16_t)released);
  uint32_t slots = group->capacity[packet->stream % CHANNEL_COUNT].messages +
                   (stream ? stream->window.extra : 0);
  REQUIRE(ahead < (int)slots,
          "credit is exceeded: rank %d has %d messages out to rank %d, for %u slots", sender,
          ahead + 1, datagram->to->owner.rank, slots);
}

static void check_buffer(const struct monitor *monitor, struct datagram *datagram) {
  const struct port *port = &datagram->to->port;
  struct direction *forth = direction(monitor, datagram->from, datagram->to);
  int sender = datagram->from->owner.rank;
  datagram->credits = port_credit_cost(port->kind, datagram->size);
  const struct connection *connection =
      &monitor->networks[sender]->peers[datagram->to->owner.rank]->connection;
  uint32_t *per_round_trip = &forth->most_per_round_trip[port->kind];
  *per_round_trip = max_u64(*per_round_trip, connection->send_credits[port->kind].per_round_trip);
  uint64_t share = grant_baseline(port->receive_credits, monitor->ranks) +
                   forth->largest_grant[port->kind] +
                   GRANT_MOST_ROUND_TRIPS * (uint64_t)*per_round_trip;
  uint64_t allowed = max_u64(share, datagram->credits); /* one packet may always go */
  /* A packet that is declared lost too soon has returned its credit, but is still in transit. */
  if (!monitor->orderly)
    allowed +=
        forth->copied_credits + network_read_counters(monitor->networks[sender]).retransmissions *
                                    port_credit_cost(port->kind, PACKET_MAX_BYTES);
  uint32_t *unread = &forth->unread_credits[port->kind];
  *unread += datagram->credits;
  REQUIRE(*unread <= allowed,
          "credit is exceeded: rank %d takes %u of rank %d's buffer, and may take %" PRIu64, sender,
          *unread, datagram->to->owner.rank, allowed);
}

static void on_sent(struct observer *observer, struct datagram *datagram) {
  struct monitor *monitor = (struct monitor *)observer;
  struct packet packet;
  REQUIRE(packet_decode(&packet, datagram->bytes, datagram->size), "rank %d sends no packet",
          datagram->from->owner.rank);
  struct direction *back = direction(monitor, datagram->to, datagram->from);
  uint32_t *grant = &back->largest_grant[datagram->from->port.kind];
  *grant = max_u64(*grant, packet.grant);
  if (packet.kind != PACKET_DATA) return;
  check_window(monitor, datagram, &packet);
  check_buffer(monitor, datagram);
}

static void on_gone(struct observer *observer, const struct datagram *datagram) {
  struct monitor *monitor = (struct monitor *)observer;
  direction(monitor, datagram->from, datagram->to)->unread_credits[datagram->to->port.kind] -=
      datagram->credits;
}

void monitor_on_polled(struct monitor *monitor) {
  struct reading *reading = &monitor->reading;
  if (!reading->reader) return;
  struct network_counters after = network_read_counters(reading->reader);
  uint64_t taken = after.packets_received - reading->before.packets_received;
  uint64_t rejected = after.rejected - reading->before.rejected;
  REQUIRE(taken + rejected == 1, "rank %d does not count a datagram once", reading->rank);
  REQUIRE(!taken || !reading->invalid, "rank %d takes an invalid datagram", reading->rank);
  REQUIRE(!taken || fingerprints_add(&monitor->taken, reading->print),
          "rank %d takes a datagram twice", reading->rank);
  reading->reader = NULL;
}

static void on_read(struct observer *observer, const struct datagram *datagram) {
  struct monitor *monitor = (struct monitor *)observer;
  monitor_on_polled(monitor);
  on_gone(observer, datagram);
  if (datagram->provenance == COPY)
    direction(monitor, datagram->from, datagram->to)->copied_credits +=
        port_credit_cost(datagram->to->port.kind, datagram->size);
  int rank = datagram->to->owner.rank;
  size_t tag_bytes = min_u64(datagram->size, AEAD_TAG_BYTES);
  monitor->reading = (struct reading){
      .reader = monitor->networks[rank],
      .before = network_read_counters(monitor->networks[rank]),
      .rank = rank,
      .invalid = datagram->provenance == INVALID,
      .print = fingerprint(0, datagram->bytes + datagram->size - tag_bytes, tag_bytes)};
}

void monitor_start(struct monitor *monitor) {
  monitor->observer = (struct observer){on_sent, on_gone, on_read};
  size_t count = (size_t)monitor->ranks * monitor->ranks;
  monitor->directions = allocate(count, sizeof *monitor->directions);
}

void monitor_free(struct monitor *monitor) {
  free(monitor->directions);
  fingerprints_free(&monitor->taken);
}
