/* When to probe a path, and when to bench it. One kind of probe finds paths, sizes their datagrams,
 * finds losses at the tail of a burst, fetches lost credit, and brings benched paths back. */
#include "transport/reliable/connection_parts.h"

/* Probes in a row that a path leaves unanswered before the others are asked too, before it is
 * benched in their favour, and before the fallbacks are tried. */
enum { DOUBT_PROBES = 2, BENCH_PROBES = 4, FALLBACK_PROBES = 6 };

/* Whether every path that has been tried, but for the fallbacks, has long been silent. */
static bool is_stranded(const struct connection *connection) {
  for (unsigned i = 0; i < connection->path_count; i++) {
    const struct path *path = &connection->paths[i];
    bool counts = path->live || (!path->route.fallback && !path->route.lane && !path->heard_ns);
    if (counts && path->unanswered < FALLBACK_PROBES) return false;
  }
  return true;
}

static bool lacks_credit(const struct connection *connection) {
  return outbox_is_full(&connection->outboxes[CHANNEL_COLLECTIVE]) ||
         outbox_is_full(&connection->outboxes[CHANNEL_POINT_TO_POINT]);
}

/* An idle connection probes nothing, and so has no deadline. */
static bool wants_probe(const struct connection *connection, unsigned index) {
  const struct path *path = &connection->paths[index];
  bool waiting = connection->flight_count || lacks_credit(connection);
  if (path->live)
    return path->congestion.in_flight_bytes || path->urgent ||
           (waiting && path->sizing.trial_bytes) ||
           (index == connection->current_path && !connection->flight_count && waiting);
  if (connection->preference && !waiting) return false;
  if (path->route.fallback) return is_stranded(connection);
  return !path->route.lane || connection->spraying || is_stranded(connection);
}

uint64_t probing_deadline(const struct connection *connection) {
  uint64_t deadline_ns = NEVER_NS;
  for (unsigned i = 0; connection->probing && i < connection->path_count; i++)
    if (wants_probe(connection, i))
      deadline_ns = least(deadline_ns, path_probe_deadline(&connection->paths[i]));
  return deadline_ns;
}

static void choose_preference(struct connection *connection) {
  connection->preference = 0;
  for (unsigned i = 0; i < connection->path_count; i++) {
    const struct path *path = &connection->paths[i];
    if (!path->live || path->preference <= connection->preference) continue;
    connection->preference = path->preference;
    connection->current_path = i;
  }
}

/* If all paths are silent, it is the peer that is away, and nothing need be sent again. */
static bool another_answers(const struct connection *connection, const struct path *silent) {
  for (unsigned i = 0; i < connection->path_count; i++)
    if (connection->paths[i].live && connection->paths[i].heard_ns > silent->probe_ns) return true;
  return false;
}

static void bench(struct connection *connection, unsigned index, uint64_t now_ns) {
  struct path *path = &connection->paths[index];
  flights_abandon(connection, index, now_ns);
  path->live = false;
  path->unasked_bytes = 0;
  congestion_init(&path->congestion);
  choose_preference(connection);
}

static void ask_the_others(struct connection *connection, const struct path *silent) {
  for (unsigned i = 0; i < connection->path_count; i++) {
    struct path *path = &connection->paths[i];
    if (path->live && path != silent && !path->congestion.in_flight_bytes) path->urgent = true;
  }
}

/* A probe that a busy port refuses counts as sent and lost, which keeps the timer moving. */
static void probe(struct connection *connection, unsigned index, uint64_t now_ns) {
  struct path *path = &connection->paths[index];
  struct packet packet = {.kind = PACKET_PROBE, .probe.path = index};
  uint32_t trial_bytes = path->unanswered < DOUBT_PROBES ? path->sizing.trial_bytes : 0;
  if (trial_bytes && !transmit_control(connection, path->route, &packet, trial_bytes, now_ns))
    trial_bytes = 0;
  path_on_probe_sent(path, connection->next_counter, trial_bytes, now_ns);
  transmit_control(connection, path->route, &packet, PACKET_OVERHEAD_BYTES, now_ns);
}

void probing_on_deadline(struct connection *connection, uint64_t now_ns) {
  for (unsigned i = 0; connection->probing && i < connection->path_count; i++) {
    struct path *path = &connection->paths[i];
    if (!wants_probe(connection, i) || now_ns < path_probe_deadline(path)) continue;
    bool alone = path->live && path->unanswered && another_answers(connection, path);
    if (alone) path->backoff = 0; /* the peer is there, and what this path holds is holding it up */
    if (alone && path->unanswered >= BENCH_PROBES)
      bench(connection, i, now_ns);
    else if (path->live && path->unanswered >= DOUBT_PROBES && !path->urgent)
      ask_the_others(connection, path);
    probe(connection, i, now_ns);
  }
}

/* The peer is back, so a path that is still silent and holds data has no excuse to back off. Its
 * timer restarts only once for each probe, or a path that keeps coming back would stop it. */
static void hurry_the_others(struct connection *connection, uint64_t now_ns) {
  for (unsigned i = 0; i < connection->path_count; i++) {
    struct path *path = &connection->paths[i];
    if (!path->unanswered || !path->backoff || !path->congestion.in_flight_bytes) continue;
    path->backoff = 0;
    path->timer_ns = now_ns;
  }
}

void probing_on_reply(struct connection *connection, const struct packet *reply,
                      uint64_t arrival_ns, uint64_t now_ns) {
  uint64_t counter = expand_below(connection->next_counter - 1, reply->probe.counter, 24);
  if (reply->probe.path >= connection->path_count || counter >= connection->next_counter) return;
  struct path *path = &connection->paths[reply->probe.path];
  if (counter == path->probe_counter && reply->timed == (uint16_t)counter)
    flights_take_timing(path, reply, path->probe_ns, 0, arrival_ns);
  bool was_live = path->live, was_silent = path->unanswered > DOUBT_PROBES;
  path_on_reply(path, counter, reply->probe.datagram_bytes, now_ns);
  if (was_silent) hurry_the_others(connection, now_ns);
  if (!was_live) choose_preference(connection);
}
