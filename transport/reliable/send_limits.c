/* How much may be sent now, given the peer's credit, the window of packet numbers and the
 * congestion windows. */
#include "transport/reliable/connection_parts.h"

/* For this long after a loss, a flow does not pool its window with the others. */
#define NO_POOLING_NS (20 * NS_PER_MS)
/* A throttled flow waits this long between two batches. */
#define THROTTLE_INTERVAL_NS (20 * NS_PER_MS)
/* A round trip that is this much above its minimum includes a queue. */
#define STANDING_QUEUE_NS (50 * NS_PER_US)

/* A long rail uses further flows from this many bytes a second on. */
enum { ONE_FLOW_BANDWIDTH = 3000000000 / 8 };

/* A bound on what is in flight, counted in credits, packets or bytes. */
struct limit {
  uint64_t bound, used;
  uint64_t batch; /* the most to send at once, and so the most to wait for */
  uint32_t each;  /* the cost of one packet */
};

/* Returns how many of `count` packets may be sent. If none is in flight, at least one may be,
 * whatever the bound. */
static uint64_t apply_limit(struct limit limit, uint64_t count) {
  if (count * limit.each > limit.batch)
    count = max_u64(limit.batch / limit.each, min_u64(count, 1));
  return limit.used == 0 || limit.used + count * limit.each <= limit.bound ? count : 0;
}

/* Returns the limit that congestion control sets. Every batch wakes both ranks, so when the flows
 * of a rail have windows too small for a full batch, they pool their windows and take turns. They
 * stop pooling after a loss, because the queue behind a large batch would make random loss look
 * like congestion. */
static struct limit window_limit(const struct connection *connection, const struct path *path,
                                 uint32_t datagram_bytes, uint64_t now_ns) {
  const struct congestion *own = &path->congestion;
  struct limit alone = {congestion_limit_bytes(own), own->in_flight_bytes,
                        congestion_batch_bytes(own), datagram_bytes};
  if (path_lost_within(path, NO_POOLING_NS, now_ns)) return alone;
  struct limit pooled = {.each = datagram_bytes};
  unsigned flows = 0;
  for (const struct path *other = path->first_flow; other; other = other->next_flow) {
    if (!path_carries_data(connection, other)) continue;
    flows++;
    pooled.bound += other->congestion.window_bytes;
    pooled.used += other->congestion.in_flight_bytes;
  }
  pooled.batch =
      congestion_pooled_batch_bytes(own, flows, pooled.bound, connection->endpoint->ranks - 1);
  if (pooled.batch <= alone.batch) return alone;
  if (alone.used >= alone.bound) pooled.bound = 0;
  return pooled;
}

/* Each of a rail's four flows has a minimum congestion window of 3 KiB. With many senders, those
 * alone overflow a small switch buffer. So while flow 0 and this flow are both squeezed, this one
 * sends only one batch in THROTTLE_INTERVAL_NS. Those batches let its window grow again if only the
 * route of flow 0 is congested. */
static bool is_throttled(const struct connection *connection, const struct path *path,
                         uint64_t now_ns) {
  if (!path->route.flow || !congestion_is_squeezed(&path->congestion)) return false;
  if (!path->congestion.in_flight_bytes && now_ns >= path->heard_ns + THROTTLE_INTERVAL_NS)
    return false;
  return path_carries_data(connection, path->first_flow) &&
         congestion_is_squeezed(&path->first_flow->congestion);
}

/* On a long path, four flows would only compete with each other, and take four shares from TCP. So
 * the others join flow 0 only at a rate at which a network may limit a single flow. */
static bool is_spare(const struct connection *connection, const struct path *path) {
  const struct path *first = path->first_flow;
  if (!path->route.flow || !congestion_is_paced(&first->congestion) ||
      !path_carries_data(connection, first))
    return false;
  uint64_t bandwidth = 0;
  for (const struct path *other = first; other; other = other->next_flow)
    bandwidth += other->congestion.delivery.bandwidth;
  return bandwidth < ONE_FLOW_BANDWIDTH;
}

/* A paced path needs credit for a higher rate than it has had, or it could not find one. */
static unsigned credit_round_trips(const struct congestion *congestion) {
  if (congestion_is_starting(congestion)) return GRANT_MOST_ROUND_TRIPS;
  return congestion_is_paced(congestion) ? 2 : 1;
}

/* A short path that already waits behind a queue gains nothing from a little more credit. Among
 * many senders that little differs, with the queues that their minimum round trips happened to
 * meet, and the whole job would wait for the senders that have least. */
static uint32_t credit_limit(const struct send_credit *credit, const struct path *path,
                             uint64_t now_ns) {
  const struct congestion *congestion = &path->congestion;
  uint32_t buffer = send_credit_buffer(credit, now_ns);
  uint64_t round_trip_ns =
      max_u64(congestion->round_trip_ns, path->first_flow->congestion.round_trip_ns);
  bool has_enough = !congestion_is_paced(congestion) && credit->per_round_trip < buffer / 2 &&
                    round_trip_ns > path_credit_round_trip_ns(path) + STANDING_QUEUE_NS;
  return has_enough ? buffer : send_credit_limit(credit, credit_round_trips(congestion), now_ns);
}

static uint32_t packet_window(const struct connection *connection, const struct path *path) {
  return connection->endpoint->limits.window_packets *
         (congestion_is_paced(&path->congestion) ? PACED_PACKET_WINDOWS : 1);
}

static struct limit packet_limit(const struct connection *connection, const struct path *path) {
  uint32_t packets = packet_window(connection, path);
  return (struct limit){packets, sent_batches_unacked_range(connection), packets / 2, 1};
}

unsigned send_limits_count(struct connection *connection, const struct path *path, uint64_t wanted,
                           uint32_t datagram_bytes, uint64_t now_ns) {
  uint64_t count = min_u64(wanted, PORT_MAX_BATCH);
  /* The port itself says when a reliable path is full. */
  if (path->reliable) return apply_limit(packet_limit(connection, path), count);
  if (is_spare(connection, path) || is_throttled(connection, path, now_ns)) return 0;
  const struct congestion *congestion = &path->congestion;
  const struct send_credit *credit = path_send_credit(connection, path);
  uint32_t credits = credit_limit(credit, path, now_ns);
  uint32_t buffer = send_credit_buffer(credit, now_ns);
  uint32_t charge = port_credit_cost(route_port(connection, path->route)->kind, datagram_bytes);
  count = apply_limit((struct limit){credits, credit->in_flight, buffer / 2, charge}, count);
  if (!count) {
    connection->bottleneck = BOTTLENECK_SOCKET_BUFFER;
    return 0;
  }
  count = apply_limit(packet_limit(connection, path), count);
  count = apply_limit(window_limit(connection, path, datagram_bytes, now_ns), count);
  if (count && now_ns >= congestion->pacer.release_ns) return count;
  connection->bottleneck = BOTTLENECK_WINDOW;
  if (count)
    connection->paced_until_ns = min_u64(connection->paced_until_ns, congestion->pacer.release_ns);
  return 0;
}

bool send_limits_wants_ack(struct connection *connection, const struct sent_batch *batch) {
  struct path *path = &connection->paths[batch->path];
  struct send_credit *credit = path_send_credit(connection, path);
  const struct congestion *congestion = &path->congestion;
  uint64_t unacked = sent_batches_unacked_range(connection);
  if (path->reliable)
    return batch->packets > 1 || 2 * unacked >= connection->endpoint->limits.window_packets;
  bool next_fits =
      congestion->in_flight_bytes + batch->range.span.bytes <= congestion->window_bytes;
  if (next_fits && 2 * path->bytes_since_ack_request < congestion->window_bytes &&
      2 * credit->since_ack_request < send_credit_buffer(credit, batch->sent_ns) &&
      2 * unacked < packet_window(connection, path) &&
      2 * connection->sent_batch_count < MAX_SENT_BATCHES)
    return false;
  path->bytes_since_ack_request = credit->since_ack_request = 0;
  return true;
}
