/* Makes, uses and ends the connections. */
#include "mccl/control/peers.h"

#include <errno.h>
#include <stdlib.h>

#include "mccl/control/peers_private.h"
#include "mccl/oob/rank_names.h"
#include "transport/os/clock.h"

/* Up to this many stay open, since each new connection costs a TLS handshake. */
enum { MAX_UNTRIMMED_CONNECTIONS = 8 };

/* Writes the name of a rank's Unix socket into `endpoint`, and the key with which it listens. */
static bool derive_name_and_key(const struct peers *peers, int rank, struct endpoint *endpoint,
                                struct secret *key) {
  const uint8_t context[] = {(uint8_t)(rank >> 8), (uint8_t)rank};
  return keys_expand(endpoint->name, ENDPOINT_NAME_BYTES, &peers->secret, "control name", context,
                     sizeof context) &&
         keys_expand(key, sizeof *key, &peers->secret, "control key", context, sizeof context);
}

/* Call this when the connection can carry no more. Its messages may have been lost. */
static void stop_using(struct peers *peers, int rank, const struct control_connection *connection) {
  struct control_peer *peer = &peers->peer[rank];
  peer->hang_ups++;
  if (peer->send_connection == connection) {
    peer->send_connection = NULL;
    struct control_connection *each;
    LIST_FOREACH(each, &peers->connections, link) {
      if (each->rank == rank && each != connection && !each->sent_hang_up && !each->is_stalled)
        peer->send_connection = each;
    }
  }
  if (peer->state != PEER_CONNECTED || !peers->listener) return;
  if (!peer->send_connection) peer->state = peer->connector ? PEER_CONNECTING : PEER_IDLE;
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
  if (rank >= 0 && !ended_by_hang_up && state >= PEER_ABSENT) peers_set_state(peers, rank, state);
}

static void hang_up(struct control_connection *connection) {
  if (connection->sent_hang_up) return;
  struct peers *peers = connection->peers;
  channel_send(connection->channel, &(struct message){.type = MESSAGE_HANG_UP});
  connection->sent_hang_up = true;
  peers->connection_count--;
  stop_using(peers, connection->rank, connection);
  peers->peer[connection->rank].is_answered =
      peers_state(peers, connection->rank) == PEER_CONNECTED;
}

/* The connection leads to this rank, and works. */
static void identify(struct control_connection *connection, int rank) {
  struct control_peer *peer = &connection->peers->peer[rank];
  connection->rank = rank;
  connection->is_stalled = false;
  if (!peer->send_connection) peer->send_connection = connection;
  peer->is_answered = true;
  /* What failed during an outage says nothing about the network that has returned. */
  if (peer->is_out_of_reach && peer->was_dialled) peer->dial_answer = DIAL_YES;
  peer->is_out_of_reach = peer->has_lost_connection = false;
  peer->doubt = DOUBT_NONE;
  peers_set_state(connection->peers, rank, PEER_CONNECTED);
}

static void on_message(void *context, const struct message *message) {
  struct control_connection *connection = context;
  struct peers *peers = connection->peers;
  if (message->type == MESSAGE_PING) return;
  connection->needs_ping = channel_own_address(connection->channel)->any.sa_family != AF_UNSPEC;
  if (message->type == MESSAGE_GOODBYE) {
    channel_close(connection->channel);
    remove_connection(connection, PEER_LEFT);
  } else if (connection->rank >= 0 && message->type == MESSAGE_HANG_UP) {
    hang_up(connection);
    connection->received_hang_up = true;
    channel_finish(connection->channel);
  } else if (connection->rank >= 0 && message->type == MESSAGE_KEEP) {
    peers->peer[connection->rank].is_kept = true;
  } else if (connection->rank >= 0) {
    if (message_is_for_group(message) || message->type == MESSAGE_SIGNAL)
      connection->has_served = peers->may_trim = true;
    peers->peer[connection->rank].is_in_consensus |= message->type == MESSAGE_CONSENSUS;
    peers->handlers.on_message(peers->handlers.context, connection->rank, message);
  } else if (message->type == MESSAGE_PEER_HELLO && message->rank < peers->ranks &&
             message->rank != peers->rank) {
    identify(connection, message->rank);
  }
}

/* A kernel that gives up on a silent connection resets it when the network returns. */
static bool shows_death(const struct control_connection *connection, int why) {
  const struct peers *peers = connection->peers;
  if (why <= CHANNEL_CLOSED || why == ENOMEM || peers_is_gone(peers, connection->rank) ||
      peers_share_host(peers, connection->rank, peers->rank))
    return true;
  return (why == ECONNRESET || why == EPIPE) && !connection->is_stalled && !peers->doubts_resets;
}

static void on_end(void *context, int why) {
  struct control_connection *connection = context;
  struct peers *peers = connection->peers;
  int rank = connection->rank;
  if (rank < 0 || connection->received_hang_up || shows_death(connection, why)) {
    remove_connection(connection, PEER_DEAD);
    return;
  }
  struct control_peer *peer = &peers->peer[rank];
  bool was_in_use = !connection->is_stalled;
  if (was_in_use) stop_using(peers, rank, connection);
  remove_connection(connection, PEER_IDLE);
  if (peer->state >= PEER_CONNECTED || !peers->listener) return;
  peer->has_lost_connection = true;
  if (was_in_use && (why == ECONNRESET || why == EPIPE)) peer->doubt = DOUBT_RESET;
  if (was_in_use) peers->handlers.on_silence(peers->handlers.context, rank);
  peer->is_answered = false;
  peers_connect(peers, rank);
}

/* Takes ownership of the channel, even if it returns NULL. */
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
  /* This starts the probes now, in case the process is stopped before its first check. */
  channel_is_answered(channel);
  return connection;
}

static void on_connected(void *context, struct channel *channel, struct connector_failure failure) {
  struct control_peer *peer = context;
  struct peers *peers = peer->peers;
  int rank = (int)(peer - peers->peer);
  peer->connector = NULL;
  peer->failure = channel ? (struct connector_failure){CONNECTOR_NO_RESOURCES, ENOMEM} : failure;
  struct control_connection *connection = channel ? add_connection(peers, channel) : NULL;
  peer->has_failed_to_dial = !connection;
  if (connection) {
    peer->was_dialled = true;
    peer->dial_answer = DIAL_YES;
    channel_send(channel, &(struct message){.type = MESSAGE_PEER_HELLO, .rank = peers->rank});
    identify(connection, rank);
  } else {
    peers_on_dial_failed(peers, rank);
  }
}

void peers_dial(struct peers *peers, int rank) {
  struct control_peer *peer = &peers->peer[rank];
  if (peer->connector || peer->state > PEER_CONNECTED || rank == peers->rank || !peers->listener)
    return;
  if (clock_now_ns() < peer->reconnect_ns) return;
  struct connector_options options = {.endpoint = peers_address(peers, rank).endpoint,
                                      .ports = peers->ports,
                                      .is_brief = true,
                                      .context = peer,
                                      .on_done = on_connected};
  peer->peers = peers;
  if (derive_name_and_key(peers, rank, &options.endpoint, &options.key))
    peer->connector = connector_start(peers->loop, &options);
  keys_wipe(&options.key, sizeof options.key);
  peer->dialled_ns = clock_now_ns();
  if (peer->connector && peer->state == PEER_IDLE) peer->state = PEER_CONNECTING;
  if (!peer->connector) peer->failure = (struct connector_failure){CONNECTOR_NO_RESOURCES, ENOMEM};
}

void peers_connect(struct peers *peers, int rank) {
  if (peers->peer[rank].state == PEER_IDLE) peers_dial(peers, rank);
}

static void on_accepted(void *context, struct channel *channel) {
  add_connection(context, channel);
}

static bool on_stream(void *context, int socket, const uint8_t preface[TCP_PREFACE_BYTES]) {
  const struct peers_handlers *handlers = &((struct peers *)context)->handlers;
  return handlers->on_stream(handlers->context, socket, preface);
}

/* Data from a host that hears nothing would pass for an answer, and hold back the keepalives. So
 * whatever arrives is followed by a ping, and a stalled connection returns only with its
 * acknowledgement. */
static void check_connection(struct control_connection *connection) {
  bool is_answered = channel_is_answered(connection->channel);
  if (connection->sent_hang_up) {
    connection->is_stalled = !is_answered;
  } else if (!is_answered) {
    connection->is_confirming = false;
    if (connection->is_stalled) return;
    connection->is_stalled = true;
    stop_using(connection->peers, connection->rank, connection);
  } else if (connection->is_confirming) {
    connection->is_confirming = !channel_is_acknowledged(connection->channel);
    if (!connection->is_confirming) identify(connection, connection->rank);
  } else if (connection->is_stalled || connection->needs_ping) {
    channel_send(connection->channel, &(struct message){.type = MESSAGE_PING});
    connection->needs_ping = false;
    connection->is_confirming = connection->is_stalled;
  }
}

void peers_check_answers(struct peers *peers) {
  struct control_connection *each;
  LIST_FOREACH(each, &peers->connections, link) {
    if (each->rank >= 0) check_connection(each);
  }
  for (int rank = 0; rank < peers->ranks; rank++)
    if (!peers_is_gone(peers, rank)) peers_check_attempt(peers, rank);
}

static mcclResult_t start_listening(struct peers *peers, const struct membership *membership,
                                    const struct settings *settings, struct endpoint *endpoint) {
  struct listener_options options = {.everywhere =
                                         !settings->socket_ifname[0] && !membership->one_machine,
                                     .ports = endpoint_spare_ports(settings->ports),
                                     .context = peers,
                                     .on_channel = on_accepted,
                                     .on_stream = on_stream};
  bool taken;
  mcclResult_t result = derive_name_and_key(peers, peers->rank, endpoint, &options.key)
                            ? mcclSuccess
                            : error_no_memory();
  if (result == mcclSuccess && !membership->one_machine)
    result = endpoint_add_interfaces(endpoint, settings->socket_ifname, &membership->route);
  /* Data streams arrive at this listener too, so a local job that asks for them needs TCP. */
  if (result == mcclSuccess && membership->one_machine && settings->transport == TRANSPORT_TCP)
    result = endpoint_add_local_interface(endpoint, settings->socket_ifname, &membership->route);
  if (result == mcclSuccess)
    result = listener_open(peers->loop, endpoint, &options, &peers->listener, &taken);
  keys_wipe(&options.key, sizeof options.key);
  return result;
}

mcclResult_t peers_open(struct loop *loop, const struct membership *membership,
                        const struct settings *settings, const struct peers_handlers *handlers,
                        struct control_address *own, struct peers **peers) {
  struct peers *made = calloc(1, sizeof *made + (size_t)membership->ranks * sizeof *made->peer);
  if (!made) return error_no_memory();
  *made = (struct peers){.loop = loop,
                         .handlers = *handlers,
                         .rank = membership->rank,
                         .ranks = membership->ranks,
                         .secret = membership->secret,
                         .ports = settings->ports,
                         .server_rank = membership->server_rank,
                         .server_dialled = membership->server_dialled,
                         .server_address = membership->server_address};
  *own = (struct control_address){.process = process_name_own(),
                                  .host = membership->one_machine ? 0 : endpoint_own_host()};
  mcclResult_t result = start_listening(made, membership, settings, &own->endpoint);
  if (result == mcclSuccess) result = listener_check_room("connect to the neighbouring ranks");
  if (result != mcclSuccess) {
    peers_close(made);
    return result;
  }
  listener_expect(made->listener, made->ranks);
  *peers = made;
  return mcclSuccess;
}

mcclResult_t peers_take_addresses(struct peers *peers, uint8_t *addresses) {
  peers->addresses = addresses;
  struct control_address address;
  for (int rank = 0; rank < peers->ranks; rank++) {
    if (!control_address_parse(&address, addresses + (size_t)rank * CONTROL_ADDRESS_BYTES))
      return error_raise(mcclInternalError, "rank %d sent a malformed address", rank);
    peers->peer[rank].host = address.host;
  }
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

void peers_send(struct peers *peers, int rank, const struct message *message) {
  peers->peer[rank].is_in_consensus |= message->type == MESSAGE_CONSENSUS;
  if (peers->peer[rank].send_connection)
    channel_send(peers->peer[rank].send_connection->channel, message);
}

void peers_broadcast(struct peers *peers, const struct message *message) {
  struct control_connection *each;
  LIST_FOREACH(each, &peers->connections, link) channel_send(each->channel, message);
}

void peers_offer(struct peers *peers, int rank, const struct message *message) {
  const struct control_connection *connection = peers->peer[rank].send_connection;
  if (connection && !channel_has_backlog(connection->channel))
    channel_send(connection->channel, message);
}

void peers_offer_to_all(struct peers *peers, int except, const struct message *message) {
  struct control_connection *each;
  LIST_FOREACH(each, &peers->connections, link) {
    if (each->rank >= 0 && each->rank != except && peers->peer[each->rank].send_connection == each)
      peers_offer(peers, each->rank, message);
  }
}

void peers_keep(struct peers *peers, int rank) {
  if (!peers->peer[rank].is_kept) peers_send(peers, rank, &(struct message){.type = MESSAGE_KEEP});
  peers->peer[rank].is_kept = true;
}

void peers_trim(struct peers *peers, int previous, int next) {
  if (!peers->may_trim) return;
  peers->may_trim = false;
  struct control_connection *each = LIST_FIRST(&peers->connections);
  for (; each && peers->connection_count > MAX_UNTRIMMED_CONNECTIONS; each = LIST_NEXT(each, link))
    if (each->has_served && each->rank != previous && each->rank != next &&
        !peers->peer[each->rank].is_in_consensus && !peers->peer[each->rank].is_kept)
      hang_up(each);
}

static bool needs_replacement(const struct control_connection *connection) {
  return connection->is_stalled &&
         peers_state(connection->peers, connection->rank) < PEER_CONNECTED;
}

void peers_redial_stalled(struct peers *peers) {
  const struct control_connection *each;
  LIST_FOREACH(each, &peers->connections, link) {
    if (!needs_replacement(each)) continue;
    struct control_peer *peer = &peers->peer[each->rank];
    connector_cancel(peer->connector);
    peer->connector = NULL;
    peer->state = PEER_IDLE;
    peer->reconnect_ns = 0;
    peers_dial(peers, each->rank);
  }
}

bool peers_are_redialling(const struct peers *peers, bool only_answered) {
  const struct control_connection *each;
  LIST_FOREACH(each, &peers->connections, link) {
    struct connector *connector =
        needs_replacement(each) ? peers->peer[each->rank].connector : NULL;
    if (connector && (!only_answered || connector_is_answered(connector))) return true;
  }
  return false;
}

void peers_say_goodbye(struct peers *peers) {
  stop_connecting(peers);
  peers_broadcast(peers, &(struct message){.type = MESSAGE_GOODBYE});
  struct control_connection *each;
  LIST_FOREACH(each, &peers->connections, link) channel_finish(each->channel);
}

bool peers_have_unacknowledged(const struct peers *peers) {
  const struct control_connection *each;
  LIST_FOREACH(each, &peers->connections, link) {
    if (!each->is_stalled && !channel_is_acknowledged(each->channel)) return true;
  }
  return false;
}

bool peers_are_closed(const struct peers *peers) {
  const struct control_connection *each;
  LIST_FOREACH(each, &peers->connections, link) {
    if (!each->is_stalled) return false;
  }
  return true;
}
