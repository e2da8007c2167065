#include "mccl/bootstrap/rendezvous_server.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>

#include "mccl/base/process.h"
#include "mccl/bootstrap/relay.h"
#include "mccl/bootstrap/relay_placement.h"
#include "mccl/bootstrap/rendezvous_errors.h"
#include "mccl/oob/countdown.h"
#include "mccl/oob/listener.h"
#include "transport/os/clock.h"

/* How long a failed server keeps listening, to give the cause to ranks that connect late. */
static const uint64_t linger_ns = NS_PER_S;
/* How long a rank 0 that is probably alone waits for a second rank. */
static const uint64_t alone_limit_ns = NS_PER_S;
/* What a process needs at the very least, besides the ranks' connections. */
enum { MIN_OTHER_DESCRIPTORS = 16 };
/* Ranks that have yet to find their place may take one in so many of the process's descriptors. */
enum { ARRIVALS_SHARE = 8 };

/* A connection whose handshake has succeeded. */
struct rendezvous_client {
  LIST_ENTRY(rendezvous_client) link;
  struct rendezvous_server *server;
  struct channel *channel;
  int rank;                       /* -1 until its hello */
  struct countdown silence_limit; /* since its host was last known to be there */
  bool result_pending;
  size_t gathered_sent;
};

struct rendezvous_server {
  enum { JOINING, GATHERING, CLOSING } phase;
  bool recurring, probably_alone;
  bool on_later_port;
  const char *advice;
  struct listener *listener; /* until every rank has joined */
  struct loop_timer *timer;
  uint64_t opened_ns, host_timeout_ns;
  struct countdown limit;
  LIST_HEAD(, rendezvous_client) clients;

  /* For a grow: how many of the parent's ranks have come, and the id's lifetime. */
  int old_ranks_heard;
  uint64_t timeout_ns;

  struct roster roster;
  int max_arrivals;
  struct welcome welcome;

  uint8_t *parts; /* of the all-gather that is coming in */
  size_t part_bytes;
  int contributed;
  uint8_t *gathered; /* of the previous all-gather, which may still be going out */
  size_t gathered_bytes;

  struct message final_message; /* when closing: a failure, or goodbye */
};

static void set_limit(struct rendezvous_server *server, uint64_t span_ns) {
  server->limit = countdown_start(span_ns);
  bool ticks = span_ns != NEVER_NS || server->host_timeout_ns;
  timer_set(server->timer, ticks ? deadline_after(earlier(span_ns, COUNTDOWN_TICK_NS)) : NEVER_NS);
}

static void shorten_limit(struct rendezvous_server *server, uint64_t span_ns) {
  set_limit(server, earlier(countdown_left(&server->limit), span_ns));
}

static void stop_listening(struct rendezvous_server *server) {
  listener_close(server->listener);
  server->listener = NULL;
}

/* The result is encrypted piece by piece as the socket accepts it, because a whole copy for each of
 * thousands of ranks would not fit in memory. */
static void send_pending(void *context) {
  struct rendezvous_client *client = context;
  const struct rendezvous_server *server = client->server;
  while (client->result_pending && !channel_has_backlog(client->channel)) {
    size_t size = server->gathered_bytes - client->gathered_sent;
    if (size > MESSAGE_MAX_PAYLOAD_BYTES) size = MESSAGE_MAX_PAYLOAD_BYTES;
    struct payload piece = {server->gathered + client->gathered_sent, size};
    channel_send(client->channel,
                 &(struct message){.type = MESSAGE_GATHER_RESULT, .payload = piece});
    client->gathered_sent += size;
    client->result_pending = client->gathered_sent < server->gathered_bytes;
  }
  if (server->phase != CLOSING || client->result_pending || client->rank < 0) return;
  channel_send(client->channel, &server->final_message);
  channel_finish(client->channel);
}

static void close_with(struct rendezvous_server *server, const struct message *final_message,
                       uint64_t limit_ns) {
  if (server->phase == CLOSING) return;
  server->phase = CLOSING;
  server->final_message = *final_message;
  set_limit(server, limit_ns);
  struct rendezvous_client *client;
  LIST_FOREACH(client, &server->clients, link) send_pending(client);
}

/* The old ranks of a grow may call long after a new rank has failed, and must learn the cause. */
static bool awaits_old_ranks(const struct rendezvous_server *server) {
  return server->roster.old_ranks > 0 && server->old_ranks_heard == 0;
}

/* Closes the rendezvous with this thread's error message. */
static void fail(struct rendezvous_server *server, mcclResult_t code) {
  struct message failure = {.type = MESSAGE_FAILURE, .failure = error_capture(code)};
  close_with(server, &failure, awaits_old_ranks(server) ? server->timeout_ns : linger_ns);
}

static void on_no_descriptors(void *context) {
  struct rendezvous_server *server = context;
  if (server->roster.ranks == 0) return; /* a hello is about to say how many are needed */
  if (server->roster.moving > 0) return; /* some are about to become free */
  int needed = process_descriptor_limit() + server->roster.ranks - server->roster.joined;
  fail(server, rendezvous_raise_too_few_descriptors(server->roster.ranks, needed));
}

static bool is_busy(void *context, int handshakes) {
  const struct rendezvous_server *server = context;
  int arrivals = handshakes + (server->phase == JOINING ? server->roster.moving : 0);
  struct rendezvous_client *client;
  LIST_FOREACH(client, &server->clients, link) arrivals += client->rank < 0;
  return arrivals >= server->max_arrivals;
}

static mcclResult_t check_client(struct rendezvous_server *server, const struct hello *hello) {
  bool is_first = !server->roster.slots;
  mcclResult_t result = roster_check(&server->roster, hello);
  if (result != mcclSuccess || !is_first) return result;
  int ranks = hello->ranks;
  set_limit(server, NEVER_NS);
  listener_expect(server->listener, MIN(ranks, server->max_arrivals));
  int kept = MIN(ranks, MAX_RANKS_WITHOUT_RELAYS);
  bool enough = process_descriptor_limit() >= kept + MIN_OTHER_DESCRIPTORS;
  return enough ? mcclSuccess : rendezvous_raise_too_few_descriptors(ranks, kept);
}

static void note_arrival(struct rendezvous_server *server, const struct rendezvous_client *client,
                         const struct hello *hello) {
  const union address *reached_at = channel_own_address(client->channel);
  bool is_local = reached_at->any.sa_family == AF_UNSPEC;
  if (!roster_add(&server->roster, hello, is_local)) return;
  if (!is_local) {
    server->welcome.one_machine = false;
    if (!address_is_loopback(reached_at)) server->welcome.route = *reached_at;
  } else {
    struct process_name own = process_name_own();
    if (process_name_equal(&hello->process, &own)) server->welcome.server_rank = hello->rank;
  }
}

/* A rank in this process gains nothing from a parent, and its children would cost descriptors. */
static void place(struct rendezvous_server *server, const struct rendezvous_client *client) {
  union address seen_at = channel_peer_address(client->channel);
  struct referral referral;
  if (client->rank != server->welcome.server_rank &&
      relay_placement_begin(&server->roster, client->rank, &seen_at, &referral))
    channel_send(client->channel, &(struct message){MESSAGE_REFERRAL, .referral = referral});
}

static void welcome_all_if_ready(struct rendezvous_server *server) {
  if (server->roster.joined < server->roster.ranks || server->roster.moving > 0) return;
  server->phase = GATHERING;
  set_limit(server, NEVER_NS);
  struct message welcome = {.type = MESSAGE_WELCOME, .welcome = server->welcome};
  struct rendezvous_client *client;
  LIST_FOREACH(client, &server->clients, link) {
    if (client->rank >= 0) channel_send(client->channel, &welcome);
  }
  keys_wipe(&welcome, sizeof welcome);
}

/* Whether this process has already joined here, and so is starting its next communicator. */
static bool is_early_for_next(const struct rendezvous_server *server, const struct hello *hello) {
  if (!server->recurring || server->phase != CLOSING || hello->rank >= server->roster.ranks)
    return false;
  return process_name_equal(&server->roster.slots[hello->rank].hello.process, &hello->process);
}

/* Release 0.1 names no job, and looks for its own only at the first port. */
static bool is_of_other_job(const struct rendezvous_server *server, const struct channel *channel,
                            const struct hello *hello) {
  if (!server->recurring || channel_has_job(channel)) return false;
  bool over_tcp = channel_own_address(channel)->any.sa_family != AF_UNSPEC;
  return hello->version == HELLO_VERSION || (over_tcp && server->on_later_port);
}

static void on_hello(struct rendezvous_server *server, struct rendezvous_client *client,
                     const struct hello *hello) {
  if (is_early_for_next(server, hello) || is_of_other_job(server, client->channel, hello)) {
    channel_send(client->channel, &(struct message){.type = MESSAGE_RETRY});
    channel_finish(client->channel);
    return;
  }
  if (hello->role == ROLE_OLD_RANK && server->old_ranks_heard++ == 0 && server->phase == CLOSING)
    set_limit(server, linger_ns);
  mcclResult_t result = server->phase == CLOSING ? mcclSuccess : check_client(server, hello);
  client->rank = hello->rank;
  note_arrival(server, client, hello);
  /* Stop before any welcome is sent, so that a fast rank that starts its next communicator does not
   * reach this server again. */
  if (server->roster.slots && server->roster.joined == server->roster.ranks &&
      server->old_ranks_heard >= server->roster.old_ranks)
    stop_listening(server);

  if (server->phase == CLOSING) {
    send_pending(client);
  } else if (result != mcclSuccess) {
    fail(server, result);
  } else {
    shorten_limit(server, hello->remaining_ns);
    place(server, client);
    welcome_all_if_ready(server);
  }
}

static void end_move(struct rendezvous_server *server, struct rendezvous_client *client,
                     bool has_moved) {
  union address seen_at = channel_peer_address(client->channel);
  relay_placement_end(&server->roster, client->rank, &seen_at, has_moved);
  if (has_moved) {
    channel_close(client->channel);
    LIST_REMOVE(client, link);
    free(client);
  }
  welcome_all_if_ready(server);
}

static void finish_all_gather(struct rendezvous_server *server) {
  free(server->gathered);
  server->gathered = server->parts;
  server->gathered_bytes = server->part_bytes * (size_t)server->roster.ranks;
  server->parts = NULL;
  server->contributed = 0;
  set_limit(server, NEVER_NS);
  for (int rank = 0; rank < server->roster.ranks; rank++)
    server->roster.slots[rank].contributed = false;
  struct rendezvous_client *client;
  LIST_FOREACH(client, &server->clients, link) {
    if (client->rank < 0) continue;
    client->result_pending = true;
    client->gathered_sent = 0;
    send_pending(client);
  }
}

static mcclResult_t take_part(struct rendezvous_server *server,
                              const struct rendezvous_client *client, int rank,
                              struct payload part) {
  struct rank_slot *slot = &server->roster.slots[rank];
  if (server->phase != GATHERING || slot->contributed || client->result_pending ||
      (server->parts && part.size != server->part_bytes))
    return rendezvous_raise_unexpected_message(&server->roster, rank);
  if (!server->parts) {
    server->parts = malloc(part.size * (size_t)server->roster.ranks + 1);
    server->part_bytes = part.size;
    if (!server->parts) return error_no_memory();
  }
  memcpy(server->parts + part.size * (size_t)rank, part.bytes, part.size);
  slot->contributed = true;
  shorten_limit(server, slot->hello.timeout_ns);
  if (++server->contributed == server->roster.ranks) finish_all_gather(server);
  return mcclSuccess;
}

/* `rank` is the client's own, or one for which it relays. */
static mcclResult_t take_message(struct rendezvous_server *server,
                                 const struct rendezvous_client *client, int rank,
                                 const struct message *message) {
  switch (message->type) {
  case MESSAGE_GATHER_PART: return take_part(server, client, rank, message->payload);
  case MESSAGE_GOODBYE:
    close_with(server, message, server->roster.slots[rank].hello.timeout_ns);
    return mcclSuccess;
  case MESSAGE_FAILURE:
    return error_raise(mcclRemoteError, "%s gave up: %s", roster_name(&server->roster, rank).text,
                       message->failure.text);
  default: return rendezvous_raise_unexpected_message(&server->roster, rank);
  }
}

static mcclResult_t take_forwarded(struct rendezvous_server *server,
                                   const struct rendezvous_client *client,
                                   const struct forwarded *forwarded) {
  int rank = forwarded->rank;
  if (rank >= server->roster.ranks || !server->roster.slots[rank].taken)
    return rendezvous_raise_unexpected_message(&server->roster, client->rank);
  if (forwarded->event == CHILD_ENDED) return rendezvous_raise_death(&server->roster, rank);
  if (forwarded->event == CHILD_SILENT)
    return rendezvous_raise_silence(&server->roster, rank, server->host_timeout_ns);
  struct message message;
  return message_parse(&message, forwarded->message.bytes, forwarded->message.size)
             ? take_message(server, client, rank, &message)
             : rendezvous_raise_unexpected_message(&server->roster, rank);
}

static void on_message(void *context, const struct message *message) {
  struct rendezvous_client *client = context;
  struct rendezvous_server *server = client->server;
  if (client->rank < 0 && message->type == MESSAGE_HELLO) {
    on_hello(server, client, &message->hello);
    return;
  }
  if (client->rank < 0 || server->phase == CLOSING) return;
  mcclResult_t result = mcclSuccess;
  bool ends_move = message->type == MESSAGE_MOVED || message->type == MESSAGE_STAYED;
  if (ends_move && server->roster.slots[client->rank].is_moving)
    end_move(server, client, message->type == MESSAGE_MOVED);
  else if (message->type == MESSAGE_FORWARDED)
    result = take_forwarded(server, client, &message->forwarded);
  else
    result = take_message(server, client, client->rank, message);
  if (result != mcclSuccess) fail(server, result);
}

static void on_client_end(void *context, int why) {
  (void)why;
  struct rendezvous_client *client = context;
  struct rendezvous_server *server = client->server;
  int rank = client->rank;
  LIST_REMOVE(client, link);
  free(client);
  if (rank >= 0 && server->phase != CLOSING)
    fail(server, rendezvous_raise_death(&server->roster, rank));
}

static void on_channel(void *context, struct channel *channel) {
  static const struct channel_handlers handlers = {
      .on_message = on_message, .on_drained = send_pending, .on_end = on_client_end};
  struct rendezvous_server *server = context;
  struct rendezvous_client *client = malloc(sizeof *client);
  if (!client) {
    channel_close(channel);
    fail(server, error_no_memory());
    return;
  }
  *client = (struct rendezvous_client){.server = server,
                                       .channel = channel,
                                       .rank = -1,
                                       .silence_limit = countdown_start(server->host_timeout_ns)};
  LIST_INSERT_HEAD(&server->clients, client, link);
  channel_set_handlers(channel, &handlers, client);
}

static void close_clients(struct rendezvous_server *server) {
  stop_listening(server);
  for (struct rendezvous_client *client = LIST_FIRST(&server->clients), *next; client;
       client = next) {
    next = LIST_NEXT(client, link);
    channel_close(client->channel);
    free(client);
  }
  LIST_INIT(&server->clients);
  server->phase = CLOSING;
}

static bool is_alone(const struct rendezvous_server *server) {
  return server->probably_alone && server->phase == JOINING && server->roster.joined == 1 &&
         clock_now_ns() - server->opened_ns > alone_limit_ns;
}

static void check_hosts(struct rendezvous_server *server) {
  if (!server->host_timeout_ns || server->phase == CLOSING) return;
  struct rendezvous_client *client;
  LIST_FOREACH(client, &server->clients, link) {
    if (client->rank < 0) continue;
    if (channel_is_answered(client->channel))
      client->silence_limit = countdown_start(server->host_timeout_ns);
    if (countdown_left(&client->silence_limit) > 0) continue;
    fail(server, rendezvous_raise_silence(&server->roster, client->rank, server->host_timeout_ns));
    return;
  }
}

static mcclResult_t raise_timeout(const struct rendezvous_server *server) {
  const struct roster *roster = &server->roster;
  uint64_t waited_ns = clock_now_ns() - server->opened_ns;
  if (roster->joined == roster->ranks) return rendezvous_raise_stall(roster, waited_ns);
  struct absence_clues clues = {listener_counters(server->listener), server->advice,
                                server->recurring};
  return rendezvous_raise_absence(roster, waited_ns, clues);
}

static void on_tick(void *context) {
  struct rendezvous_server *server = context;
  check_hosts(server);
  shorten_limit(server, NEVER_NS);
  if (server->limit.left_ns > 0 && !is_alone(server)) return;
  if (server->phase == CLOSING || !server->roster.slots) {
    close_clients(server);
    return;
  }
  fail(server, raise_timeout(server));
  if (!awaits_old_ranks(server)) stop_listening(server);
}

mcclResult_t rendezvous_server_open(struct loop *loop, struct rendezvous_address *rendezvous,
                                    uint64_t timeout_ns, struct rendezvous_server **server,
                                    bool *taken) {
  *taken = false;
  struct rendezvous_server *made = malloc(sizeof *made);
  if (!made) return error_no_memory();
  *made = (struct rendezvous_server){.recurring = rendezvous->recurring,
                                     .probably_alone = rendezvous->probably_alone,
                                     .advice = rendezvous->advice,
                                     .roster.old_ranks = rendezvous->old_ranks,
                                     .timeout_ns = timeout_ns,
                                     .max_arrivals = process_descriptor_limit() / ARRIVALS_SHARE,
                                     .timer = timer_open(loop, on_tick, made),
                                     .opened_ns = clock_now_ns(),
                                     .host_timeout_ns = rendezvous->host_timeout_ns,
                                     .welcome = {.one_machine = true, .server_rank = -1}};
  struct listener_options options = {
      .key = rendezvous->key,
      .job = rendezvous->job,
      .everywhere = rendezvous->everywhere,
      .ports = rendezvous->ports,
      .later_ports = rendezvous->port_count ? rendezvous->port_count - 1 : 0,
      .tcp_is_optional = rendezvous->tcp_is_optional,
      .second_name = rendezvous->has_release_0_1_name ? rendezvous->release_0_1_name : NULL,
      .context = made,
      .on_channel = on_channel,
      .on_no_descriptors = on_no_descriptors,
      .is_busy = is_busy};
  uint16_t first_port = rendezvous->endpoint.port;
  mcclResult_t result =
      made->timer && keys_random(&made->welcome.secret, SECRET_BYTES)
          ? listener_open(loop, &rendezvous->endpoint, &options, &made->listener, taken)
          : error_no_memory();
  keys_wipe(&options.key, sizeof options.key);
  if (result != mcclSuccess) {
    rendezvous_server_close(made);
    return result;
  }
  made->on_later_port = rendezvous->endpoint.port != first_port;
  set_limit(made, timeout_ns);
  *server = made;
  return mcclSuccess;
}

void rendezvous_server_close(struct rendezvous_server *server) {
  if (!server) return;
  close_clients(server);
  timer_close(server->timer);
  free(server->roster.slots);
  free(server->parts);
  free(server->gathered);
  keys_wipe(server, sizeof *server);
  free(server);
}

void rendezvous_server_fail(struct rendezvous_server *server, const struct error *error) {
  stop_listening(server);
  close_with(server, &(struct message){.type = MESSAGE_FAILURE, .failure = *error}, linger_ns);
  shorten_limit(server, linger_ns);
}

bool rendezvous_server_is_over(const struct rendezvous_server *server) {
  return server->phase == CLOSING && !server->listener && LIST_EMPTY(&server->clients);
}
