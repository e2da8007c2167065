/* A connection's life and timers. */
#include <stdlib.h>

#include "transport/reliable/connection_parts.h"

static bool make_paths(struct connection *connection) {
  const struct endpoint *endpoint = connection->endpoint;
  struct route routes[MAX_PATHS];
  unsigned count =
      card_find_routes(&connection->card, endpoint->ports, endpoint->port_count, routes);
  connection->paths = calloc(most(count, 1), sizeof *connection->paths);
  if (!connection->paths) return false;
  connection->path_count = count;
  for (unsigned i = 0; i < count; i++) {
    struct path *path = &connection->paths[i];
    const struct port *port = route_port(connection, routes[i]);
    path->route = routes[i];
    path->preference = 1 + 2 * port->kind + !routes[i].fallback;
    path->urgent = true;
    congestion_init(&path->congestion);
    sizing_init(&path->sizing, least(port->datagram_bytes,
                                     connection->card.ports[routes[i].remote].datagram_bytes));
  }
  return true;
}

bool connection_init(struct connection *connection, struct endpoint *endpoint, uint32_t peer,
                     const struct card *card) {
  struct identity own = endpoint->identity, other = {.rank = peer};
  memcpy(other.salt, card->salt, SALT_BYTES);
  *connection = (struct connection){
      .endpoint = endpoint,
      .peer = peer,
      .sealing = {.source = &endpoint->keys, .sender = own, .receiver = other},
      .opening = {.source = &endpoint->keys, .sender = other, .receiver = own},
      .next_counter = endpoint->limits.first_counter,
      .ack_due_ns = NEVER_NS,
      .paced_until_ns = NEVER_NS,
      .card = *card,
  };
  receipts_init(&connection->receipts, endpoint->limits.first_counter);
  for (enum port_kind kind = 0; kind < PORT_KINDS; kind++)
    connection->allowances[kind].baseline =
        grant_baseline(card_receive_credits(card, kind), endpoint->ranks);
  for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
    struct message_pool *pool = &endpoint->pools[channel];
    outbox_init(&connection->outboxes[channel], pool, endpoint->limits.first_message);
    inbox_init(&connection->inboxes[channel], pool, endpoint->limits.first_message);
  }
  return make_paths(connection);
}

void connection_clear(struct connection *connection) {
  for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
    outbox_clear(&connection->outboxes[channel]);
    inbox_clear(&connection->inboxes[channel]);
  }
  keyring_clear(&connection->sealing);
  keyring_clear(&connection->opening);
  free(connection->paths);
}

uint64_t connection_next_deadline(const struct connection *connection) {
  uint64_t deadline_ns = probing_deadline(connection);
  if (!connection->ack_now) deadline_ns = least(deadline_ns, connection->ack_due_ns);
  for (enum port_kind kind = 0; kind < PORT_KINDS; kind++)
    deadline_ns = least(deadline_ns, loan_deadline(&connection->loans[kind]));
  return least(deadline_ns, connection->paced_until_ns);
}

void connection_on_deadline(struct connection *connection, uint64_t now_ns) {
  if (now_ns >= connection->ack_due_ns) connection->ack_now = true;
  if (now_ns >= connection->paced_until_ns) connection->paced_until_ns = NEVER_NS;
  for (enum port_kind kind = 0; kind < PORT_KINDS; kind++)
    loan_on_deadline(&connection->loans[kind], &connection->endpoint->grants[kind], now_ns);
  probing_on_deadline(connection, now_ns);
}

bool connection_has_backlog(const struct connection *connection) {
  return connection->outboxes[CHANNEL_COLLECTIVE].waiting_bytes ||
         connection->outboxes[CHANNEL_POINT_TO_POINT].waiting_bytes;
}

bool connection_ack_is_pressing(const struct connection *connection) {
  return connection->ack_now || inbox_owes_credit(&connection->inboxes[CHANNEL_COLLECTIVE]) ||
         inbox_owes_credit(&connection->inboxes[CHANNEL_POINT_TO_POINT]);
}

void connection_hasten_ack(struct connection *connection) {
  if (connection->ack_due_ns != NEVER_NS) connection->ack_now = true;
}

bool connection_is_settled(const struct connection *connection) {
  return !connection->flight_count && !connection_has_backlog(connection) &&
         connection->ack_due_ns == NEVER_NS;
}

uint64_t connection_silence_ns(const struct connection *connection, uint64_t now_ns) {
  uint64_t silence_ns = NEVER_NS;
  for (unsigned i = 0; i < connection->path_count; i++) {
    const struct path *path = &connection->paths[i];
    if (path->live)
      silence_ns = least(silence_ns, path->unanswered ? excess(now_ns, path->silent_since_ns) : 0);
  }
  return silence_ns;
}
