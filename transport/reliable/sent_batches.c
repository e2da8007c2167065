/* What becomes of packets in flight. A packet is lost when a later one on the same path has arrived
 * and it has not; a timeout by itself only sends a probe. */
#include "transport/reliable/connection_parts.h"

static unsigned highest_bit(uint64_t mask) { return 63 - __builtin_clzll(mask); }

struct weight flight_weigh(const struct flight *flight, uint64_t mask, enum port_kind kind) {
  uint32_t full_bytes = flight->fragment_bytes;
  uint32_t last_bytes = flight->piece.span.bytes - (flight->packets - 1) * full_bytes;
  uint32_t last = mask >> (flight->packets - 1) & 1, full = __builtin_popcountll(mask) - last;
  uint32_t payload_bytes = full * full_bytes + last * last_bytes;
  return (struct weight){
      .packets = full + last,
      .payload_bytes = payload_bytes,
      .datagram_bytes = payload_bytes + (full + last) * PACKET_OVERHEAD_BYTES,
      .credits = full * port_charge(kind, full_bytes + PACKET_OVERHEAD_BYTES) +
                 last * port_charge(kind, last_bytes + PACKET_OVERHEAD_BYTES),
      .largest_bytes = (full ? full_bytes : last_bytes) + PACKET_OVERHEAD_BYTES,
  };
}

uint64_t flights_counters_awaited(const struct connection *connection) {
  if (!connection->flight_count) return 0;
  const struct flight *oldest = &connection->flights[0];
  return connection->next_counter - oldest->first_counter - __builtin_ctzll(oldest->outstanding);
}

/* Takes packets out of flight, and gives back the room that they took. */
static struct weight resolve(struct connection *connection, struct flight *flight, uint64_t mask,
                             bool lost, uint64_t now_ns) {
  struct path *path = &connection->paths[flight->path];
  struct weight weight = flight_weigh(flight, mask, route_port(connection, path->route)->kind);
  flight->outstanding &= ~mask;
  struct allowance *allowance = path_allowance(connection, path);
  allowance->in_flight -= weight.credits;
  allowance->unasked = least(allowance->unasked, allowance->in_flight);
  congestion_on_resolved(&path->congestion, weight.datagram_bytes, weight.packets, lost,
                         !flight->outstanding);
  sizing_on_data(&path->sizing, weight.largest_bytes, lost, now_ns);
  return weight;
}

static void acknowledge(struct connection *connection, struct flight *flight, uint64_t mask,
                        uint64_t now_ns) {
  struct weight weight = resolve(connection, flight, mask, false, now_ns);
  outbox_on_acknowledged(&connection->outboxes[flight->channel], flight->piece.number,
                         weight.payload_bytes);
  path_on_data_arrived(&connection->paths[flight->path], flight->first_counter + highest_bit(mask),
                       now_ns);
}

static void give_up(struct connection *connection, struct flight *flight, uint64_t mask,
                    uint64_t now_ns) {
  connection->endpoint->retransmissions += resolve(connection, flight, mask, true, now_ns).packets;
  path_on_data_lost(&connection->paths[flight->path], flight->first_counter + highest_bit(mask),
                    now_ns);
  struct span whole = flight->piece.span;
  for (; mask; mask &= mask - 1) {
    uint32_t skipped = __builtin_ctzll(mask) * flight->fragment_bytes;
    struct span span = {whole.offset + skipped,
                        least(flight->fragment_bytes, whole.bytes - skipped)};
    outbox_on_lost(&connection->outboxes[flight->channel],
                   (struct piece){flight->piece.number, span});
  }
}

static void compact(struct connection *connection) {
  unsigned kept = 0;
  for (unsigned i = 0; i < connection->flight_count; i++)
    if (connection->flights[i].outstanding) connection->flights[kept++] = connection->flights[i];
  connection->flight_count = kept;
}

void flights_take_timing(struct path *path, const struct packet *packet, uint64_t sent_ns,
                         uint64_t sending_ns, uint64_t arrival_ns) {
  if (packet->delay_us == PACKET_UNTIMED) return;
  struct delay_sample sample = {
      .round_trip_ns = excess(arrival_ns, sent_ns + packet->delay_us * NS_PER_US),
      .one_way_us = packet->arrival_us - sent_ns / NS_PER_US,
      .sending_ns = sending_ns,
      .congested = packet->congested,
  };
  congestion_on_delay(&path->congestion, sample, arrival_ns);
}

static void take_arrivals(struct connection *connection, const struct packet *packet,
                          const struct report *report, uint64_t arrival_ns, uint64_t now_ns) {
  for (unsigned i = 0; i < connection->flight_count; i++) {
    struct flight *flight = &connection->flights[i];
    if (flight->first_counter >= report->top) return;
    uint64_t arrived = flight->outstanding & report_bits(report, flight->first_counter);
    if (!arrived) continue;
    uint16_t timed = packet->timed - (uint16_t)flight->first_counter;
    if (timed < flight->packets && arrived >> timed & 1)
      flights_take_timing(&connection->paths[flight->path], packet, flight->sent_ns,
                          flight->sending_ns, arrival_ns);
    acknowledge(connection, flight, arrived, now_ns);
  }
}

static void find_losses(struct connection *connection, uint64_t now_ns) {
  for (unsigned i = 0; i < connection->flight_count; i++) {
    struct flight *flight = &connection->flights[i];
    const struct path *path = &connection->paths[flight->path];
    uint64_t overtaken =
        flight->outstanding & low_bits(excess(path->delivered, flight->first_counter));
    if (overtaken && path_gives_up(path, flight->sent_ns, now_ns))
      give_up(connection, flight, overtaken, now_ns);
  }
}

void flights_on_report(struct connection *connection, const struct packet *packet,
                       const struct report *report, bool complete, uint64_t arrival_ns,
                       uint64_t now_ns) {
  take_arrivals(connection, packet, report, arrival_ns, now_ns);
  if (complete) find_losses(connection, now_ns);
  compact(connection);
  for (unsigned i = 0; i < connection->path_count; i++) {
    struct path *path = &connection->paths[i];
    if (!path->live) continue;
    if (path->last_lost && report_bits(report, path->last_lost - 1) & 1) path_on_reordering(path);
    congestion_on_progress(&path->congestion, path->delivered, connection->next_counter);
  }
}

void connection_on_bulk_sent(struct connection *connection, uint64_t now_ns) {
  struct flight *newest = &connection->flights[connection->flight_count - 1];
  newest->sending_ns = least(now_ns - newest->sent_ns, UINT32_MAX);
  path_on_bulk_sent(&connection->paths[newest->path], now_ns);
}

void flights_abandon(struct connection *connection, unsigned path, uint64_t now_ns) {
  for (unsigned i = 0; i < connection->flight_count; i++) {
    struct flight *flight = &connection->flights[i];
    if (flight->path == path) give_up(connection, flight, flight->outstanding, now_ns);
  }
  compact(connection);
}
