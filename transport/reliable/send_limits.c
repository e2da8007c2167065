/* How much may be sent now, by the peer's credit, the counters and the congestion windows. */
#include "transport/reliable/connection_parts.h"

/* How long after a loss a lane keeps to its own window. */
#define UNPOOLED_NS (20 * NS_PER_MS)
/* How long a lane stands down between two batches. */
#define STAND_DOWN_NS (20 * NS_PER_MS)

/* A bound on what is in flight, in a unit of its own. */
struct limit {
  uint64_t bound, used;
  uint64_t batch; /* the most to send at once, and so the most to wait for */
  uint32_t each;  /* of a packet */
};

/* How many of `count` packets may go. One always may if none is in flight, whatever the bound. */
static uint64_t apply_limit(struct limit limit, uint64_t count) {
  if (count * limit.each > limit.batch) count = most(limit.batch / limit.each, least(count, 1));
  return limit.used == 0 || limit.used + count * limit.each <= limit.bound ? count : 0;
}

static bool same_rail(const struct path *a, const struct path *b) {
  return a->route.local == b->route.local && a->route.remote == b->route.remote;
}

/* The path's congestion window. Every batch wakes both ranks, so where the lanes of a rail have
 * windows too small for a full one, they pool them and take turns. After a loss they do not,
 * since the queue behind a large batch would make random loss look like congestion. */
static struct limit window_limit(const struct connection *connection, const struct path *path,
                                 uint32_t datagram_bytes, uint64_t now_ns) {
  const struct congestion *own = &path->congestion;
  struct limit alone = {own->window_bytes, own->in_flight_bytes, congestion_batch_bytes(own),
                        datagram_bytes};
  if (path_lost_within(path, UNPOOLED_NS, now_ns)) return alone;
  struct limit pooled = {.each = datagram_bytes};
  unsigned lanes = 0;
  for (unsigned i = 0; i < connection->path_count; i++) {
    const struct path *other = &connection->paths[i];
    if (!same_rail(other, path) || !path_carries_data(connection, other)) continue;
    lanes++;
    pooled.bound += other->congestion.window_bytes;
    pooled.used += other->congestion.in_flight_bytes;
  }
  pooled.batch = least(congestion_turn_bytes(own, lanes), pooled.bound);
  if (pooled.batch <= alone.batch) return alone;
  if (alone.used >= alone.bound) pooled.bound = 0;
  return pooled;
}

/* Four least windows from each of many senders would overrun a shallow queue, so the further lanes
 * of a rail stand down while both they and the first are squeezed. They still send a batch now and
 * then, by which their windows grow again if only the first lane's route is congested. */
static bool stands_down(const struct connection *connection, const struct path *path,
                        uint64_t now_ns) {
  if (!path->route.lane || !congestion_is_squeezed(&path->congestion)) return false;
  if (!path->congestion.in_flight_bytes && now_ns >= path->heard_ns + STAND_DOWN_NS) return false;
  for (const struct path *first = connection->paths; first < path; first++)
    if (!first->route.lane && same_rail(first, path))
      return path_carries_data(connection, first) && congestion_is_squeezed(&first->congestion);
  return false;
}

unsigned admission_count(struct connection *connection, const struct path *path, uint64_t wanted,
                         uint32_t datagram_bytes, uint64_t now_ns) {
  if (stands_down(connection, path, now_ns)) return 0;
  const struct congestion *congestion = &path->congestion;
  const struct allowance *allowance = path_allowance(connection, path);
  uint32_t credits = allowance_limit(allowance, now_ns);
  uint32_t counters = connection->endpoint->limits.window_packets;
  uint32_t charge = port_charge(route_port(connection, path->route)->kind, datagram_bytes);
  uint64_t count = least(wanted, PORT_MAX_BATCH);
  count = apply_limit((struct limit){credits, allowance->in_flight, credits / 2, charge}, count);
  count = apply_limit(
      (struct limit){counters, flights_counters_awaited(connection), counters / 2, 1}, count);
  count = apply_limit(window_limit(connection, path, datagram_bytes, now_ns), count);
  if (!count) return 0;
  if (now_ns >= congestion->release_ns) return count;
  connection->paced_until_ns = least(connection->paced_until_ns, congestion->release_ns);
  return 0;
}

bool admission_wants_ack(struct connection *connection, const struct flight *flight) {
  struct path *path = &connection->paths[flight->path];
  struct allowance *allowance = path_allowance(connection, path);
  const struct congestion *congestion = &path->congestion;
  uint64_t awaited = flights_counters_awaited(connection);
  bool next_fits =
      congestion->in_flight_bytes + flight->piece.span.bytes <= congestion->window_bytes;
  if (next_fits && 2 * path->unasked_bytes < congestion->window_bytes &&
      2 * allowance->unasked < allowance_limit(allowance, flight->sent_ns) &&
      2 * awaited < connection->endpoint->limits.window_packets &&
      2 * connection->flight_count < MAX_FLIGHTS)
    return false;
  path->unasked_bytes = allowance->unasked = 0;
  return true;
}
