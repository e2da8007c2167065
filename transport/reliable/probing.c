/* When to probe a path, and when to mark it as failed. One kind of probe validates paths, discovers
 * their MTU, detects tail losses and revives failed paths. */
#include "transport/reliable/connection_parts.h"
#include "transport/reliable/traversal.h"

/* After these numbers of consecutive unanswered probes, the other paths are probed too, the path is
 * marked as failed if another answers, and the fallback routes are tried. */
enum { SUSPECT_PROBES = 2, FAILURE_PROBES = 4, FALLBACK_PROBES = 6 };

/* After this many packets, a second flow is probed even without bulk data. Its answer shows that
 * the peer gets datagrams from any source port, which lets the port send them faster. */
enum { PACKETS_BEFORE_SECOND_FLOW = 512 };

/* A peer that leaves a probe unread for longer than this is short of CPU time. It then counts as
 * slow for SLOW_PERIODS times that delay. */
#define SLOW_REPLY_NS (2 * NS_PER_MS)
enum { SLOW_PERIODS = 8 };

/* Returns whether every reliable path, or every other, has long been silent. Fallbacks and paths
 * that have not been tried do not count. */
static bool all_paths_are_silent(const struct connection *connection, bool reliable) {
  for (unsigned i = 0; i < connection->path_count; i++) {
    const struct path *path = &connection->paths[i];
    bool counts = path->live || (!path->route.fallback && !path->route.flow && !path->heard_ns);
    if (counts && path->reliable == reliable && path->unanswered < FALLBACK_PROBES) return false;
  }
  return true;
}

/* Only an end that has a link to the peer, or data left from one, needs working paths. */
static bool is_probing(const struct connection *connection) {
  return connection->streams.sending.root != NULL;
}

/* An idle connection probes nothing, and so has no deadline. */
static bool wants_probe(const struct connection *connection, unsigned index) {
  const struct path *path = &connection->paths[index];
  bool waiting = connection->sent_batch_count || !TAILQ_EMPTY(&connection->streams.blocked) ||
                 connection->is_checking;
  if (path->reliable && !connection->traversal.uses_tcp) return false;
  /* A stream that is full may have stalled, even if it holds only acknowledgements. */
  waiting |= path->reliable && connection_has_backlog(connection);
  if (path->live)
    return path->congestion.in_flight_bytes || path->urgent ||
           (waiting && path->pmtud.mtu_probe_bytes) ||
           (index == connection->current_path && !connection->sent_batch_count && waiting);
  if (connection->preference && !waiting) return false;
  if (path->route.fallback) return all_paths_are_silent(connection, path->reliable);
  uint64_t sent = connection->next_packet_number - connection->endpoint->limits.first_packet_number;
  return !path->route.flow || connection->has_sent_bulk ||
         (path->route.flow == 1 && sent >= PACKETS_BEFORE_SECOND_FLOW) ||
         all_paths_are_silent(connection, false);
}

static uint64_t probe_deadline(const struct connection *connection, const struct path *path) {
  bool is_slow = path->timer_ns < connection->slow_until_ns;
  return path_probe_deadline(path, is_slow ? connection->slow_reply_ns : 0);
}

uint64_t probing_deadline(const struct connection *connection) {
  uint64_t deadline_ns = NEVER_NS;
  for (unsigned i = 0; is_probing(connection) && i < connection->path_count; i++)
    if (wants_probe(connection, i))
      deadline_ns = min_u64(deadline_ns, probe_deadline(connection, &connection->paths[i]));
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

/* If all paths are silent, the peer is not running, and retransmitting elsewhere would not help. */
static bool another_answers(const struct connection *connection, const struct path *silent) {
  for (unsigned i = 0; i < connection->path_count; i++)
    if (connection->paths[i].live && connection->paths[i].heard_ns > silent->probe_ns) return true;
  return false;
}

static void mark_failed(struct connection *connection, unsigned index, uint64_t now_ns) {
  struct path *path = &connection->paths[index];
  sent_batches_abandon(connection, index, now_ns);
  path->live = false;
  path->bytes_since_ack_request = 0;
  path_reset_congestion(connection, path);
  choose_preference(connection);
}

static void probe_other_paths(struct connection *connection, const struct path *silent) {
  for (unsigned i = 0; i < connection->path_count; i++) {
    struct path *path = &connection->paths[i];
    if (path->live && path != silent && !path->congestion.in_flight_bytes) path->urgent = true;
  }
}

/* A probe that a busy port refuses counts as sent and lost, so that the timer still advances. */
static void probe(struct connection *connection, unsigned index, uint64_t now_ns) {
  struct path *path = &connection->paths[index];
  struct packet packet = {.kind = PACKET_PROBE, .probe.path = index};
  /* The peer's reply may be going to an address that a NAT has given up. It can learn the new one
   * only from the socket that receives. */
  if (path->unanswered >= SUSPECT_PROBES) path->any_source = false;
  if (!path->route.flow && !path->any_source) packet.stream |= PROBE_FROM_PORT;
  uint32_t mtu_probe_bytes = path->unanswered < SUSPECT_PROBES ? path->pmtud.mtu_probe_bytes : 0;
  if (mtu_probe_bytes &&
      !transmit_control(connection, path->route, &packet, mtu_probe_bytes, now_ns))
    mtu_probe_bytes = 0;
  path_on_probe_sent(path, connection->next_packet_number, mtu_probe_bytes, now_ns);
  transmit_control(connection, path->route, &packet, pmtud_plain_probe_bytes(&path->pmtud), now_ns);
}

void probing_on_deadline(struct connection *connection, uint64_t now_ns) {
  for (unsigned i = 0; is_probing(connection) && i < connection->path_count; i++) {
    struct path *path = &connection->paths[i];
    if (!wants_probe(connection, i) || now_ns < probe_deadline(connection, path)) continue;
    bool fails_alone = path->live && path->unanswered && another_answers(connection, path);
    if (fails_alone)
      /* Do not back off: the peer is running, and is waiting for the data on this path. */
      path->backoff = 0;
    if (fails_alone && path->unanswered >= FAILURE_PROBES)
      mark_failed(connection, i, now_ns);
    else if (path->live && path->unanswered >= SUSPECT_PROBES && !path->urgent)
      probe_other_paths(connection, path);
    probe(connection, i, now_ns);
    if (path->unanswered > SUSPECT_PROBES) traversal_on_probes_sent(connection, now_ns);
  }
}

/* The peer answers again, so silent paths with data in flight should be probed soon. A path's timer
 * restarts only once per probe. Otherwise another path that keeps failing and recovering would
 * postpone that probe for ever. */
static void reset_other_backoffs(struct connection *connection, uint64_t now_ns) {
  for (unsigned i = 0; i < connection->path_count; i++) {
    struct path *path = &connection->paths[i];
    if (!path->unanswered || !path->backoff || !path->congestion.in_flight_bytes) continue;
    path->backoff = 0;
    path->timer_ns = now_ns;
  }
}

/* A round trip leaves out the time that a packet waits at the peer. If the probe timeout did too,
 * the probes of many senders would fill a slow peer's buffer, and take up the time that it has. */
static void note_reply_delay(struct connection *connection, uint64_t delay_ns, uint64_t now_ns) {
  bool is_slow = now_ns < connection->slow_until_ns;
  if (delay_ns <= (is_slow ? connection->slow_reply_ns : SLOW_REPLY_NS)) return;
  connection->slow_reply_ns = delay_ns;
  connection->slow_until_ns = now_ns + SLOW_PERIODS * delay_ns;
}

/* TCP is tried only while no datagram path answers, so whichever answers first takes all the
 * data. */
static void settle_fallback(struct connection *connection, const struct path *answered,
                            uint64_t now_ns) {
  bool failed_any = false;
  for (unsigned i = 0; i < connection->path_count; i++) {
    const struct path *path = &connection->paths[i];
    if (!path->live || path->reliable == answered->reliable) continue;
    mark_failed(connection, i, now_ns);
    failed_any = true;
  }
  connection->traversal.uses_tcp = answered->reliable;
  if (answered->reliable || failed_any)
    connection->endpoint->hooks->on_fallback(connection, answered->reliable);
}

void probing_on_reply(struct connection *connection, const struct packet *reply,
                      uint64_t arrival_ns, uint64_t now_ns) {
  uint64_t packet_number = expand_below(connection->next_packet_number - 1,
                                        reply->probe.packet_number, PACKET_REPLY_NUMBER_BITS);
  if (reply->probe.path >= connection->path_count ||
      packet_number >= connection->next_packet_number)
    return;
  struct path *path = &connection->paths[reply->probe.path];
  const struct traversal *traversal = &connection->traversal;
  if (path->reliable && !traversal->uses_tcp) return;
  if (packet_number == path->probe_packet_number && reply->timed == (uint16_t)packet_number)
    sent_batches_take_timing(path, reply, path->probe_ns, 0, arrival_ns);
  note_reply_delay(connection, reply->delay_us * NS_PER_US, now_ns);
  connection->is_checking = false;
  bool was_live = path->live, was_silent = path->unanswered > SUSPECT_PROBES;
  path_on_reply(path, packet_number, reply->probe.datagram_bytes, now_ns);
  if (was_silent) reset_other_backoffs(connection, now_ns);
  if (!was_live) choose_preference(connection);
  if (traversal->uses_tcp && traversal->has_datagram_paths && !(path->reliable && was_live))
    settle_fallback(connection, path, now_ns);
  struct path *rail = path->first_flow;
  if (path != rail && !rail->addresses && !rail->keepalives_left) rail->any_source = true;
}
