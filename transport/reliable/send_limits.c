/* How much may be sent now, given the peer's credit, the window of packet numbers and the
 * congestion windows. */
#include "transport/reliable/connection_parts.h"

/* For this long after a loss, a flow does not pool its window with the others. */
#define NO_POOLING_NS (20 * NS_PER_MS)
/* A throttled flow waits this long between two batches. */
#define THROTTLE_INTERVAL_NS (20 * NS_PER_MS)

enum { LOSS_FREE_ROUND_TRIPS = 16 };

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
  struct limit alone = {own->window_bytes, own->in_flight_bytes, congestion_batch_bytes(own),
                        datagram_bytes};
  if (path_lost_within(path, NO_POOLING_NS, now_ns)) return alone;
  struct limit pooled = {.each = datagram_bytes};
  unsigned flows = 0;
  for (const struct path *other = path->first_flow; other; other = other->next_flow) {
    if (!path_carries_data(connection, other)) continue;
    flows++;
    pooled.bound += other->congestion.window_bytes;
    pooled.used += other->congestion.in_flight_bytes;
  }
  pooled.batch = min_u64(congestion_pooled_batch_bytes(own, flows), pooled.bound);
  if (pooled.batch <= alone.batch) return alone;
  if (alone.used >= alone.bound) pooled.bound = 0;
  return pooled;
}

/* Each of a rail's four flows has a minimum congestion window of 3 KiB. With many senders, those
 * alone overflow a small switch buffer. So while flow 0 and this flow both have windows under 16
 * KiB, this one sends a batch only every 20 ms. Those batches let its window grow again if only the
 * route of flow 0 is congested. */
static bool is_throttled(const struct connection *connection, const struct path *path,
                         uint64_t now_ns) {
  if (!path->route.flow || !congestion_window_is_small(&path->congestion)) return false;
  if (!path->congestion.in_flight_bytes && now_ns >= path->heard_ns + THROTTLE_INTERVAL_NS)
    return false;
  return path_carries_data(connection, path->first_flow) &&
         congestion_window_is_small(&path->first_flow->congestion);
}

/* Only a paced path probes for a higher rate, and only while it loses nothing, because a loss may
 * mean that the receiver does not keep up. */
static bool may_probe(const struct path *path, uint64_t now_ns) {
  return congestion_is_paced(&path->congestion) &&
         !path_lost_within(path, LOSS_FREE_ROUND_TRIPS * path->congestion.round_trip_ns, now_ns);
}

unsigned send_limits_count(struct connection *connection, const struct path *path, uint64_t wanted,
                           uint32_t datagram_bytes, uint64_t now_ns) {
  if (is_throttled(connection, path, now_ns)) return 0;
  const struct congestion *congestion = &path->congestion;
  const struct send_credit *credit = path_send_credit(connection, path);
  uint32_t credits = send_credit_limit(credit, may_probe(path, now_ns), now_ns);
  uint32_t buffer = send_credit_buffer(credit, now_ns);
  uint32_t packets = connection->endpoint->limits.window_packets;
  uint32_t charge = port_credit_cost(route_port(connection, path->route)->kind, datagram_bytes);
  uint64_t count = min_u64(wanted, PORT_MAX_BATCH);
  count = apply_limit((struct limit){credits, credit->in_flight, buffer / 2, charge}, count);
  count = apply_limit(
      (struct limit){packets, sent_batches_unacked_range(connection), packets / 2, 1}, count);
  count = apply_limit(window_limit(connection, path, datagram_bytes, now_ns), count);
  if (!count) return 0;
  if (now_ns >= congestion->release_ns) return count;
  connection->paced_until_ns = min_u64(connection->paced_until_ns, congestion->release_ns);
  return 0;
}

bool send_limits_wants_ack(struct connection *connection, const struct sent_batch *batch) {
  struct path *path = &connection->paths[batch->path];
  struct send_credit *credit = path_send_credit(connection, path);
  const struct congestion *congestion = &path->congestion;
  uint64_t unacked = sent_batches_unacked_range(connection);
  bool next_fits =
      congestion->in_flight_bytes + batch->range.span.bytes <= congestion->window_bytes;
  if (next_fits && 2 * path->bytes_since_ack_request < congestion->window_bytes &&
      2 * credit->since_ack_request < send_credit_buffer(credit, batch->sent_ns) &&
      2 * unacked < connection->endpoint->limits.window_packets &&
      2 * connection->sent_batch_count < MAX_SENT_BATCHES)
    return false;
  path->bytes_since_ack_request = credit->since_ack_request = 0;
  return true;
}
