#include "mccl/control/peers.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "mccl/oob/listener.h"
#include "mccl/oob/rank_names.h"
#include "transport/os/clock.h"

enum { MAX_UNTRIMMED_CONNECTIONS = 8 };

/* Two ranks that connect to each other at the same time have two of these. */
struct control_connection {
  LIST_ENTRY(control_connection) link;
  struct peers *peers;
  struct channel *channel;
  int rank;        /* -1 until its peer hello */
  bool has_served; /* a group's message has arrived on it */
  /* To hang up, each end sends one MESSAGE_HANG_UP as its last message. */
  bool sent_hang_up, received_hang_up;
};

struct control_peer {
  struct peers *peers;
  enum peer_state state;
  struct connector *connector;
  struct connector_failure failure;
  uint64_t reconnect_ns;
  unsigned departure_order, hang_ups;
  struct range_set closed_groups;
  /* Consensus needs ordered messages, and must notice a close, so peers_trim skips this peer. */
  bool is_in_consensus;
  struct control_connection
      *send_connection; /* always the same one, so that messages keep their order */
};

struct peers {
  struct loop *loop;
  struct peers_handlers handlers;
  int rank, ranks;
  struct secret secret;
  struct port_range ports;
  struct listener *listener; /* NULL after the goodbye */
  uint8_t *addresses;
  LIST_HEAD(, control_connection) connections;
  int connection_count;
  bool may_trim; /* a connection has served since the last peers_trim */
  unsigned departures;
  struct control_peer peer[];
};

static bool derive(const struct peers *peers, int rank, struct endpoint *endpoint,
                   struct secret *key) {
  const uint8_t context[] = {(uint8_t)(rank >> 8), (uint8_t)rank};
  return keys_expand(endpoint->name, ENDPOINT_NAME_BYTES, &peers->secret, "control name", context,
                     sizeof context) &&
         keys_expand(key, sizeof *key, &peers->secret, "control key", context, sizeof context);
}

static void set_state(struct peers *peers, int rank, enum peer_state state) {
  struct control_peer *peer = &peers->peer[rank];
  /* A rank that was found absent can still turn out to have left or died. */
  if (!peers->listener || peer->state >= PEER_LEFT || peer->state == state) return;
  if (peer->state == PEER_ABSENT && state < PEER_ABSENT) return;
  peer->state = state;
  if (state >= PEER_ABSENT) peer->departure_order = ++peers->departures;
  peers->handlers.on_change(peers->handlers.context, rank);
}

static void remove_connection(struct control_connection *connection, enum peer_state state) {
  struct peers *peers = connection->peers;
  int rank = connection->rank;
  if (rank >= 0 && peers->peer[rank].send_connection == connection)
    peers->peer[rank].send_connection = NULL;
  bool ended_by_hang_up = connection->received_hang_up;
  peers->connection_count -= !connection->sent_hang_up;
  LIST_REMOVE(connection, link);
  free(connection);
  if (rank >= 0 && !ended_by_hang_up) set_state(peers, rank, state);
}

static void hang_up(struct control_connection *connection) {
  if (connection->sent_hang_up) return;
  struct peers *peers = connection->peers;
  struct control_peer *peer = &peers->peer[connection->rank];
  channel_send(connection->channel, &(struct message){.type = MESSAGE_HANG_UP});
  connection->sent_hang_up = true;
  peers->connection_count--;
  peer->hang_ups++;
  if (peer->send_connection == connection) {
    peer->send_connection = NULL;
    struct control_connection *each;
    LIST_FOREACH(each, &peers->connections, link)
    if (each->rank == connection->rank && !each->sent_hang_up) peer->send_connection = each;
  }
  if (peer->state != PEER_CONNECTED) return;
  if (!peer->send_connection) peer->state = peer->connector ? PEER_CONNECTING : PEER_IDLE;
  peers->handlers.on_change(peers->handlers.context, connection->rank);
}

static void identify(struct control_connection *connection, int rank) {
  struct control_peer *peer = &connection->peers->peer[rank];
  connection->rank = rank;
  if (!peer->send_connection) peer->send_connection = connection;
  set_state(connection->peers, rank, PEER_CONNECTED);
}

static void on_message(void *context, const struct message *message) {
  struct control_connection *connection = context;
  struct peers *peers = connection->peers;
  if (message->type == MESSAGE_GOODBYE) {
    channel_close(connection->channel);
    remove_connection(connection, PEER_LEFT);
  } else if (connection->rank >= 0 && message->type == MESSAGE_HANG_UP) {
    hang_up(connection);
    connection->received_hang_up = true;
    channel_finish(connection->channel);
  } else if (connection->rank >= 0) {
    if (message_is_for_group(message)) connection->has_served = peers->may_trim = true;
    peers->peer[connection->rank].is_in_consensus |= message->type == MESSAGE_CONSENSUS;
    peers->handlers.on_message(peers->handlers.context, connection->rank, message);
  } else if (message->type == MESSAGE_PEER_HELLO && message->rank < peers->ranks &&
             message->rank != peers->rank) {
    identify(connection, message->rank);
  }
}

static void on_end(void *context, int why) {
  (void)why;
  remove_connection(context, PEER_DEAD);
}

static struct control_connection *add_connection(struct peers *peers, struct channel *channel) {
  static const struct channel_handlers handlers = {.on_message = on_message, .on_end = on_end};
  struct control_connection *connection = malloc(sizeof *connection);
  if (!connection) {
    channel_close(channel);
    return NULL;
  }
  *connection = (struct control_connection){.peers = peers, .channel = channel, .rank = -1};
  LIST_INSERT_HEAD(&peers->connections, connection, link);
  peers->connection_count++;
  channel_set_handlers(channel, &handlers, connection);
  return connection;
}

static void on_accepted(void *context, struct channel *channel) {
  add_connection(context, channel);
}

static void on_connected(void *context, struct channel *channel, struct connector_failure failure) {
  struct control_peer *peer = context;
  struct peers *peers = peer->peers;
  int rank = (int)(peer - peers->peer);
  peer->connector = NULL;
  peer->failure = channel ? (struct connector_failure){CONNECTOR_NO_RESOURCES, ENOMEM} : failure;
  struct control_connection *connection = channel ? add_connection(peers, channel) : NULL;
  if (connection) {
    channel_send(channel, &(struct message){.type = MESSAGE_PEER_HELLO, .rank = peers->rank});
    identify(connection, rank);
  } else if (peer->state == PEER_CONNECTING) {
    peer->reconnect_ns = deadline_after(PEERS_RECONNECT_PAUSE_NS);
    enum connector_outcome outcome = peer->failure.outcome;
    bool absent = outcome == CONNECTOR_ABSENT || outcome == CONNECTOR_OTHER_PROGRAM ||
                  outcome == CONNECTOR_WRONG_KEY;
    set_state(peers, rank, absent ? PEER_ABSENT : PEER_IDLE);
  }
}

void peers_connect(struct peers *peers, int rank) {
  struct control_peer *peer = &peers->peer[rank];
  if (peer->state != PEER_IDLE || rank == peers->rank || !peers->listener) return;
  if (clock_now_ns() < peer->reconnect_ns) return;
  struct connector_options options = {.endpoint = peers_address(peers, rank).endpoint,
                                      .ports = peers->ports,
                                      .context = peer,
                                      .on_done = on_connected};
  peer->peers = peers;
  if (derive(peers, rank, &options.endpoint, &options.key))
    peer->connector = connector_start(peers->loop, &options);
  keys_wipe(&options.key, sizeof options.key);
  if (peer->connector) peer->state = PEER_CONNECTING;
  if (!peer->connector) peer->failure = (struct connector_failure){CONNECTOR_NO_RESOURCES, ENOMEM};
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
                        uint8_t address[CONTROL_ADDRESS_BYTES], struct peers **peers) {
  struct peers *made = calloc(1, sizeof *made + (size_t)membership->ranks * sizeof *made->peer);
  if (!made) return error_no_memory();
  *made = (struct peers){.loop = loop,
                         .handlers = *handlers,
                         .rank = membership->rank,
                         .ranks = membership->ranks,
                         .secret = membership->secret,
                         .ports = settings->ports};
  struct control_address own = {.process = process_name_own()};
  mcclResult_t result = start_listening(made, membership, settings, &own.endpoint);
  if (result == mcclSuccess) result = listener_check_room("connect to the neighbouring ranks");
  if (result != mcclSuccess) {
    peers_close(made);
    return result;
  }
  listener_expect(made->listener, made->ranks);
  control_address_encode(&own, address);
  *peers = made;
  return mcclSuccess;
}

mcclResult_t peers_take_addresses(struct peers *peers, uint8_t *addresses) {
  peers->addresses = addresses;
  struct control_address address;
  for (int rank = 0; rank < peers->ranks; rank++)
    if (!control_address_parse(&address, addresses + (size_t)rank * CONTROL_ADDRESS_BYTES))
      return error_raise(mcclInternalError, "rank %d sent a malformed address", rank);
  return mcclSuccess;
}

static void stop_connecting(struct peers *peers) {
  listener_close(peers->listener);
  peers->listener = NULL;
  for (int rank = 0; rank < peers->ranks; rank++) {
    connector_cancel(peers->peer[rank].connector);
    peers->peer[rank].connector = NULL;
  }
}

void peers_close(struct peers *peers) {
  if (!peers) return;
  stop_connecting(peers);
  for (struct control_connection *each = LIST_FIRST(&peers->connections), *next; each;
       each = next) {
    next = LIST_NEXT(each, link);
    channel_close(each->channel);
    free(each);
  }
  for (int rank = 0; rank < peers->ranks; rank++) range_set_free(&peers->peer[rank].closed_groups);
  free(peers->addresses);
  keys_wipe(&peers->secret, sizeof peers->secret);
  free(peers);
}

struct control_address peers_address(const struct peers *peers, int rank) {
  struct control_address address;
  control_address_parse(&address, peers->addresses + (size_t)rank * CONTROL_ADDRESS_BYTES);
  return address;
}

enum peer_state peers_state(const struct peers *peers, int rank) { return peers->peer[rank].state; }

bool peers_is_gone(const struct peers *peers, int rank) {
  return peers->peer[rank].state >= PEER_ABSENT;
}

unsigned peers_departures(const struct peers *peers) { return peers->departures; }

unsigned peers_departure_order(const struct peers *peers, int rank) {
  return peers->peer[rank].departure_order;
}

struct range_set *peers_closed_groups(struct peers *peers, int rank) {
  return &peers->peer[rank].closed_groups;
}

uint8_t peers_epoch(const struct peers *peers, int rank) {
  return (uint8_t)(1 + peers->peer[rank].hang_ups % UINT8_MAX);
}

struct connector_failure peers_connect_failure(const struct peers *peers, int rank) {
  const struct control_peer *peer = &peers->peer[rank];
  return peer->connector ? connector_progress(peer->connector) : peer->failure;
}

void peers_send(struct peers *peers, int rank, const struct message *message) {
  peers->peer[rank].is_in_consensus |= message->type == MESSAGE_CONSENSUS;
  if (peers->peer[rank].send_connection)
    channel_send(peers->peer[rank].send_connection->channel, message);
}

void peers_broadcast(struct peers *peers, const struct message *message) {
  struct control_connection *each;
  LIST_FOREACH(each, &peers->connections, link) channel_send(each->channel, message);
}

void peers_mark_dead(struct peers *peers, int rank) {
  peers->peer[rank].state = PEER_DEAD;
  peers->peer[rank].departure_order = ++peers->departures;
}

void peers_trim(struct peers *peers, int previous, int next) {
  if (!peers->may_trim) return;
  peers->may_trim = false;
  struct control_connection *each = LIST_FIRST(&peers->connections);
  for (; each && peers->connection_count > MAX_UNTRIMMED_CONNECTIONS; each = LIST_NEXT(each, link))
    if (each->has_served && each->rank != previous && each->rank != next &&
        !peers->peer[each->rank].is_in_consensus)
      hang_up(each);
}

void peers_say_goodbye(struct peers *peers) {
  stop_connecting(peers);
  peers_broadcast(peers, &(struct message){.type = MESSAGE_GOODBYE});
  struct control_connection *each;
  LIST_FOREACH(each, &peers->connections, link) channel_finish(each->channel);
}

bool peers_are_closed(const struct peers *peers) { return LIST_EMPTY(&peers->connections); }
