#include "mccl/control/peers.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "mccl/oob/listener.h"
#include "mccl/oob/rank_names.h"
#include "transport/os/clock.h"

/* Two ranks that dial each other at once have two of these. */
struct connection {
  LIST_ENTRY(connection) link;
  struct peers *peers;
  struct channel *channel;
  int rank; /* -1 until its greeting */
};

struct peer {
  struct peers *peers;
  enum peer_state state;
  struct connector *dial;
  struct connector_failure connector_failure;
  uint64_t redial_ns;
  struct connection *outlet; /* always the same one, so that messages keep their order */
};

struct peers {
  struct loop *loop;
  struct peers_handlers handlers;
  int rank, ranks;
  struct secret secret;
  struct port_range ports;
  struct listener *listener; /* NULL after the goodbye */
  uint8_t *cards;
  LIST_HEAD(, connection) connections;
  struct peer peer[];
};

static bool derive(const struct peers *peers, int rank, struct endpoint *endpoint,
                   struct secret *key) {
  const uint8_t context[] = {(uint8_t)(rank >> 8), (uint8_t)rank};
  return keys_expand(endpoint->name, ENDPOINT_NAME_BYTES, &peers->secret, "control name", context,
                     sizeof context) &&
         keys_expand(key, sizeof *key, &peers->secret, "control key", context, sizeof context);
}

static void change(struct peers *peers, int rank, enum peer_state state) {
  struct peer *peer = &peers->peer[rank];
  /* A rank that was found absent can still turn out to have left or died. */
  if (!peers->listener || peer->state >= PEER_LEFT || peer->state == state) return;
  if (peer->state == PEER_ABSENT && state < PEER_ABSENT) return;
  peer->state = state;
  peers->handlers.on_change(peers->handlers.context, rank);
}

static void forget(struct connection *connection, enum peer_state state) {
  struct peers *peers = connection->peers;
  int rank = connection->rank;
  if (rank >= 0 && peers->peer[rank].outlet == connection) peers->peer[rank].outlet = NULL;
  LIST_REMOVE(connection, link);
  free(connection);
  if (rank >= 0) change(peers, rank, state);
}

static void identify(struct connection *connection, int rank) {
  struct peer *peer = &connection->peers->peer[rank];
  connection->rank = rank;
  if (!peer->outlet) peer->outlet = connection;
  change(connection->peers, rank, PEER_CONNECTED);
}

static void on_message(void *context, const struct message *message) {
  struct connection *connection = context;
  struct peers *peers = connection->peers;
  if (message->type == MESSAGE_GOODBYE) {
    channel_close(connection->channel);
    forget(connection, PEER_LEFT);
  } else if (connection->rank >= 0) {
    peers->handlers.on_message(peers->handlers.context, connection->rank, message);
  } else if (message->type == MESSAGE_GREETING && message->rank < peers->ranks &&
             message->rank != peers->rank) {
    identify(connection, message->rank);
  }
}

static void on_end(void *context, int why) {
  (void)why;
  forget(context, PEER_DEAD);
}

static struct connection *add_connection(struct peers *peers, struct channel *channel) {
  static const struct channel_handlers handlers = {.on_message = on_message, .on_end = on_end};
  struct connection *connection = malloc(sizeof *connection);
  if (!connection) {
    channel_close(channel);
    return NULL;
  }
  *connection = (struct connection){.peers = peers, .channel = channel, .rank = -1};
  LIST_INSERT_HEAD(&peers->connections, connection, link);
  channel_hand_over(channel, &handlers, connection);
  return connection;
}

static void on_accepted(void *context, struct channel *channel) {
  add_connection(context, channel);
}

static void on_dialled(void *context, struct channel *channel, struct connector_failure failure) {
  struct peer *peer = context;
  struct peers *peers = peer->peers;
  int rank = (int)(peer - peers->peer);
  peer->dial = NULL;
  peer->connector_failure =
      channel ? (struct connector_failure){CONNECTOR_NO_RESOURCES, ENOMEM} : failure;
  struct connection *connection = channel ? add_connection(peers, channel) : NULL;
  if (connection) {
    channel_send(channel, &(struct message){.type = MESSAGE_GREETING, .rank = peers->rank});
    identify(connection, rank);
  } else if (peer->state == PEER_DIALLING) {
    peer->redial_ns = deadline_after(PEERS_REDIAL_PAUSE_NS);
    enum connector_outcome outcome = peer->connector_failure.outcome;
    bool absent = outcome == CONNECTOR_ABSENT || outcome == CONNECTOR_STRANGER ||
                  outcome == CONNECTOR_WRONG_KEY;
    change(peers, rank, absent ? PEER_ABSENT : PEER_IDLE);
  }
}

void peers_connect(struct peers *peers, int rank) {
  struct peer *peer = &peers->peer[rank];
  if (peer->state != PEER_IDLE || rank == peers->rank || !peers->listener) return;
  if (clock_now_ns() < peer->redial_ns) return;
  struct connector_options options = {.endpoint = peers_card(peers, rank).endpoint,
                                      .ports = peers->ports,
                                      .context = peer,
                                      .on_done = on_dialled};
  peer->peers = peers;
  if (derive(peers, rank, &options.endpoint, &options.key))
    peer->dial = connector_start(peers->loop, &options);
  keys_wipe(&options.key, sizeof options.key);
  if (peer->dial) peer->state = PEER_DIALLING;
  if (!peer->dial)
    peer->connector_failure = (struct connector_failure){CONNECTOR_NO_RESOURCES, ENOMEM};
}

static mcclResult_t start_listening(struct peers *peers, const struct membership *membership,
                                    const struct settings *settings, struct endpoint *endpoint) {
  struct listener_options options = {.everywhere = !settings->socket_ifname[0],
                                     .ports = endpoint_spare_ports(settings->ports),
                                     .context = peers,
                                     .on_channel = on_accepted};
  bool taken;
  mcclResult_t result =
      derive(peers, peers->rank, endpoint, &options.key) ? mcclSuccess : error_no_memory();
  if (result == mcclSuccess && !membership->one_machine)
    result = endpoint_add_interfaces(endpoint, settings->socket_ifname, &membership->route);
  if (result == mcclSuccess)
    result = listener_open(peers->loop, endpoint, &options, &peers->listener, &taken);
  keys_wipe(&options.key, sizeof options.key);
  return result;
}

mcclResult_t peers_open(struct loop *loop, const struct membership *membership,
                        const struct settings *settings, const struct peers_handlers *handlers,
                        uint8_t card[CARD_BYTES], struct peers **peers) {
  struct peers *made = calloc(1, sizeof *made + (size_t)membership->ranks * sizeof *made->peer);
  if (!made) return error_no_memory();
  *made = (struct peers){.loop = loop,
                         .handlers = *handlers,
                         .rank = membership->rank,
                         .ranks = membership->ranks,
                         .secret = membership->secret,
                         .ports = settings->ports};
  struct card own = {.process = process_name_own()};
  mcclResult_t result = start_listening(made, membership, settings, &own.endpoint);
  if (result == mcclSuccess) result = listener_check_room("connect to the neighbouring ranks");
  if (result != mcclSuccess) {
    peers_close(made);
    return result;
  }
  listener_expect(made->listener, made->ranks);
  control_card_encode(&own, card);
  *peers = made;
  return mcclSuccess;
}

mcclResult_t peers_take_cards(struct peers *peers, uint8_t *cards) {
  peers->cards = cards;
  struct card card;
  for (int rank = 0; rank < peers->ranks; rank++)
    if (!card_parse(&card, cards + (size_t)rank * CARD_BYTES))
      return error_raise(mcclInternalError, "rank %d sent a malformed address", rank);
  return mcclSuccess;
}

static void stop_calls(struct peers *peers) {
  listener_close(peers->listener);
  peers->listener = NULL;
  for (int rank = 0; rank < peers->ranks; rank++) {
    connector_cancel(peers->peer[rank].dial);
    peers->peer[rank].dial = NULL;
  }
}

void peers_close(struct peers *peers) {
  if (!peers) return;
  stop_calls(peers);
  for (struct connection *each = LIST_FIRST(&peers->connections), *next; each; each = next) {
    next = LIST_NEXT(each, link);
    channel_close(each->channel);
    free(each);
  }
  free(peers->cards);
  keys_wipe(&peers->secret, sizeof peers->secret);
  free(peers);
}

struct card peers_card(const struct peers *peers, int rank) {
  struct card card;
  card_parse(&card, peers->cards + (size_t)rank * CARD_BYTES);
  return card;
}

enum peer_state peers_state(const struct peers *peers, int rank) { return peers->peer[rank].state; }

bool peers_is_gone(const struct peers *peers, int rank) {
  return peers->peer[rank].state >= PEER_ABSENT;
}

struct connector_failure peers_dial_failure(const struct peers *peers, int rank) {
  const struct peer *peer = &peers->peer[rank];
  return peer->dial ? connector_progress(peer->dial) : peer->connector_failure;
}

void peers_send(struct peers *peers, int rank, const struct message *message) {
  if (peers->peer[rank].outlet) channel_send(peers->peer[rank].outlet->channel, message);
}

void peers_broadcast(struct peers *peers, const struct message *message) {
  struct connection *each;
  LIST_FOREACH(each, &peers->connections, link) channel_send(each->channel, message);
}

void peers_mark_dead(struct peers *peers, int rank) { peers->peer[rank].state = PEER_DEAD; }

void peers_say_goodbye(struct peers *peers) {
  stop_calls(peers);
  peers_broadcast(peers, &(struct message){.type = MESSAGE_GOODBYE});
  struct connection *each;
  LIST_FOREACH(each, &peers->connections, link) channel_finish(each->channel);
}

bool peers_have_parted(const struct peers *peers) { return LIST_EMPTY(&peers->connections); }
