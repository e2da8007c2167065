#include "transport/reliable/traversal.h"

#include "transport/reliable/connection_parts.h"
#include "transport/reliable/validation.h"

/* A path counts as silent once this many probes in a row are unanswered. */
enum { SILENT_PROBES = 3 };

/* The first request follows this much silence. Shorter pauses are common on a busy host. */
#define REQUEST_AFTER_NS (200 * NS_PER_MS)
/* Requests are a quarter of the silence apart, within these limits. The last applies while TCP
 * carries the data, when they only serve to reopen a NAT for UDP. */
#define SHORTEST_INTERVAL_NS (150 * NS_PER_MS)
#define LONGEST_INTERVAL_NS NS_PER_S
#define LONGEST_INTERVAL_ON_TCP_NS (30 * NS_PER_S)
/* TCP repairs a loss sooner than this. */
#define STALLED_NS (2 * NS_PER_S)

/* Returns since when all paths of one class have been silent, or NEVER_NS if one may be working or
 * none has been tried. */
static uint64_t silent_since_ns(const struct connection *connection, bool reliable) {
  uint64_t since_ns = NEVER_NS, heard_ns = 0;
  for (unsigned i = 0; i < connection->path_count; i++) {
    const struct path *path = &connection->paths[i];
    if (path->reliable != reliable) continue;
    if (path->live && !path->unanswered) return NEVER_NS;
    heard_ns = max_u64(heard_ns, path->live ? path->silent_since_ns : path->heard_ns);
    if (path->unanswered >= SILENT_PROBES) since_ns = min_u64(since_ns, path->silent_since_ns);
  }
  return max_u64(since_ns, heard_ns);
}

static uint64_t streams_silent_since_ns(const struct connection *connection) {
  return connection->traversal.uses_tcp ? silent_since_ns(connection, true) : NEVER_NS;
}

static bool has_stalled(const struct connection *connection, uint64_t now_ns) {
  uint64_t since_ns = streams_silent_since_ns(connection);
  return connection->traversal.answered_ns > since_ns &&
         now_ns >= max_u64(since_ns, connection->traversal.restarted_ns) + STALLED_NS;
}

static void send_signal(struct connection *connection, uint8_t flags) {
  const struct local_endpoint *endpoint = connection->endpoint;
  endpoint->hooks->send_signal(connection,
                               &(struct path_signal){.stripe = endpoint->keys.stripe,
                                                     .flags = flags,
                                                     .addresses = endpoint->public_addresses});
}

void traversal_on_probes_sent(struct connection *connection, uint64_t now_ns) {
  struct traversal *traversal = &connection->traversal;
  uint64_t datagrams_ns = silent_since_ns(connection, false);
  uint64_t streams_ns = streams_silent_since_ns(connection);
  bool streams_are_silent = saturating_sub(now_ns, streams_ns) >= REQUEST_AFTER_NS;
  uint64_t silence_ns = saturating_sub(now_ns, streams_are_silent ? streams_ns : datagrams_ns);
  uint64_t longest_ns =
      traversal->uses_tcp && !streams_are_silent ? LONGEST_INTERVAL_ON_TCP_NS : LONGEST_INTERVAL_NS;
  uint64_t interval_ns = min_u64(max_u64(silence_ns / 4, SHORTEST_INTERVAL_NS), longest_ns);
  if (silence_ns < REQUEST_AFTER_NS || now_ns < traversal->requested_ns + interval_ns) return;
  traversal->requested_ns = now_ns;
  send_signal(connection, (traversal->answered_ns > datagrams_ns ? SIGNAL_REPEATED : 0) |
                              (streams_are_silent ? SIGNAL_WANTS_TCP : 0) |
                              (has_stalled(connection, now_ns) ? SIGNAL_STALLED : 0));
}

static void punch_rails(struct connection *connection, bool reliable, bool fallbacks,
                        uint64_t now_ns) {
  for (unsigned i = 0; i < connection->path_count; i++) {
    struct path *path = &connection->paths[i];
    if (!path->route.flow && path->reliable == reliable && (fallbacks || !path->route.fallback) &&
        route_port(connection, path->route)->kind != PORT_VERBS)
      validation_punch(connection, path, now_ns);
  }
}

void traversal_punch(struct connection *connection, bool reliable, uint64_t now_ns) {
  punch_rails(connection, reliable, !reliable, now_ns);
}

static void restart_streams(struct connection *connection, uint64_t now_ns) {
  /* Both ends may ask at once, and a second restart would skip an address. */
  if (now_ns < connection->traversal.restarted_ns + STALLED_NS / 2) return;
  connection->traversal.restarted_ns = now_ns;
  for (unsigned i = 0; i < connection->path_count; i++) {
    struct path *path = &connection->paths[i];
    if (!path->reliable) continue;
    struct port *port = route_port(connection, path->route);
    port->ops->restart(port, route_address_id(connection, path->route));
    validation_try_next(path);
    path->urgent = true;
  }
}

static void start_tcp(struct connection *connection, uint64_t now_ns) {
  struct traversal *traversal = &connection->traversal;
  traversal->uses_tcp = true;
  traversal->requested_ns = now_ns;
  for (unsigned i = 0; i < connection->path_count; i++) {
    struct path *path = &connection->paths[i];
    path->urgent = true;
    if (path->reliable) path->unanswered = path->backoff = 0;
  }
}

/* Returns whether any address is new. */
static bool take_addresses(struct connection *connection,
                           const struct public_addresses *addresses) {
  bool is_new = false;
  for (unsigned port = 0; port < connection->peer_address.port_count; port++)
    if (addresses->known >> port & 1)
      is_new |= validation_add_candidate(connection, port, &addresses->of_port[port]);
  return is_new;
}

void traversal_on_signal(struct connection *connection, const struct path_signal *signal,
                         uint64_t now_ns) {
  struct traversal *traversal = &connection->traversal;
  bool has_new_address = take_addresses(connection, &signal->addresses);
  uint64_t datagrams_ns = silent_since_ns(connection, false);
  bool is_request = !(signal->flags & SIGNAL_ANSWER);
  if (is_request) {
    send_signal(connection, signal->flags | SIGNAL_ANSWER);
  } else {
    if (!traversal->first_answered_ns) traversal->first_answered_ns = now_ns;
    traversal->answered_ns = now_ns;
    if (datagrams_ns == NEVER_NS && streams_silent_since_ns(connection) == NEVER_NS) return;
  }
  bool stalled = signal->flags & SIGNAL_STALLED && (is_request || has_stalled(connection, now_ns));
  if (stalled) restart_streams(connection, now_ns);
  punch_rails(connection, false, true, now_ns);
  if (is_request && signal->flags & SIGNAL_WANTS_TCP)
    punch_rails(connection, true, stalled, now_ns);
  connection->endpoint->hooks->find_public_addresses(connection, stalled, now_ns);

  /* The datagram paths get one more round if there is a new address to punch on. */
  bool is_proven = !is_request && signal->flags & SIGNAL_REPEATED && !has_new_address &&
                   saturating_sub(now_ns, datagrams_ns) >= REQUEST_AFTER_NS;
  if (traversal->uses_tcp || !traversal->has_reliable_paths) return;
  if (is_proven) send_signal(connection, SIGNAL_WANTS_TCP);
  if (is_proven || (is_request && signal->flags & SIGNAL_WANTS_TCP)) start_tcp(connection, now_ns);
}

uint64_t traversal_pathless_ns(const struct connection *connection) {
  const struct traversal *traversal = &connection->traversal;
  return connection->preference ? 0 : traversal->answered_ns - traversal->first_answered_ns;
}
