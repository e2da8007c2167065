#include "mccl/bootstrap/rendezvous_server.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "mccl/oob/countdown.h"
#include "mccl/oob/listener.h"
#include "mccl/oob/rank_names.h"
#include "transport/os/clock.h"

/* How long a failed server keeps listening, to give the cause to ranks that connect late. */
static const uint64_t linger_ns = NS_PER_S;
/* How long a rank 0 that is probably alone waits for a second rank. */
static const uint64_t alone_limit_ns = NS_PER_S;
/* What a process needs besides a descriptor for each rank: at the very least, and to be safe. */
enum { MIN_OTHER_DESCRIPTORS = 16, SAFE_OTHER_DESCRIPTORS = 128 };

/* A connection whose handshake has succeeded. */
struct rendezvous_client {
  LIST_ENTRY(rendezvous_client) link;
  struct rendezvous_server *server;
  struct channel *channel;
  int rank; /* -1 until its hello */
  bool result_pending;
  size_t gathered_sent;
};

struct rank_slot {
  bool taken, contributed;
  struct hello hello;
};

struct rendezvous_server {
  enum { JOINING, GATHERING, CLOSING } phase;
  bool recurring, probably_alone;
  bool on_later_port;
  const char *advice;
  struct listener *listener; /* until every rank has joined */
  struct loop_timer *timer;
  uint64_t opened_ns;
  struct countdown limit;
  LIST_HEAD(, rendezvous_client) clients;

  struct rank_slot *slots; /* from the first hello on */
  const struct hello *first;
  int ranks, joined;
  struct welcome welcome;

  uint8_t *parts; /* of the all-gather that is coming in */
  size_t part_bytes;
  int contributed;
  uint8_t *gathered; /* of the previous all-gather, which may still be going out */
  size_t gathered_bytes;

  struct message final_message; /* when closing: a failure, or goodbye */
};

static struct rank_text name_of(const struct rendezvous_server *server, int rank) {
  return rank_name(rank, &server->slots[rank].hello.process);
}

static void set_limit(struct rendezvous_server *server, uint64_t span_ns) {
  server->limit = countdown_start(span_ns);
  timer_set(server->timer,
            span_ns == NEVER_NS ? NEVER_NS : deadline_after(earlier(span_ns, COUNTDOWN_TICK_NS)));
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

/* Closes the rendezvous with this thread's error message. */
static void fail(struct rendezvous_server *server, mcclResult_t code) {
  struct message failure = {.type = MESSAGE_FAILURE, .failure = error_capture(code)};
  close_with(server, &failure, linger_ns);
}

static unsigned long long descriptor_limit(void) {
  struct rlimit limit;
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

static mcclResult_t too_few_descriptors(int ranks, unsigned long long needed) {
  return error_raise(
      mcclSystemError,
      "all %d ranks connect to one process on %s, whose `ulimit -n` is %llu: raise it to at "
      "least %llu",
      ranks, process_name_own().host, descriptor_limit(), needed + SAFE_OTHER_DESCRIPTORS);
}

static void on_no_descriptors(void *context) {
  struct rendezvous_server *server = context;
  if (server->ranks == 0) return; /* a hello is about to say how many are needed */
  unsigned long long needed = descriptor_limit() + (unsigned)(server->ranks - server->joined);
  fail(server, too_few_descriptors(server->ranks, needed));
}

static mcclResult_t allocate_slots(struct rendezvous_server *server, int ranks) {
  server->slots = calloc((size_t)ranks, sizeof *server->slots);
  if (!server->slots) return error_no_memory();
  server->ranks = ranks;
  set_limit(server, NEVER_NS);
  listener_expect(server->listener, ranks);
  bool enough = descriptor_limit() >= (unsigned)ranks + MIN_OTHER_DESCRIPTORS;
  return enough ? mcclSuccess : too_few_descriptors(ranks, (unsigned)ranks);
}

static mcclResult_t check_client(struct rendezvous_server *server, const struct hello *hello) {
  mcclResult_t result = check_hello(hello, server->first);
  if (result != mcclSuccess) return result;
  if (!server->slots) return allocate_slots(server, hello->ranks);
  if (!server->slots[hello->rank].taken) return mcclSuccess;
  const struct process_name *other = &server->slots[hello->rank].hello.process;
  return error_raise(mcclInvalidUsage,
                     "two processes claim rank %d: pid %d on %s, and pid %d on %s; give each its "
                     "own rank, and each job its own MASTER_PORT, MCCL_JOB_ID or unique id",
                     hello->rank, other->pid, other->host, hello->process.pid, hello->process.host);
}

static void note_arrival(struct rendezvous_server *server, const struct rendezvous_client *client,
                         const struct hello *hello) {
  if (hello->rank >= server->ranks || server->slots[hello->rank].taken) return;
  server->slots[hello->rank] = (struct rank_slot){.taken = true, .hello = *hello};
  server->joined++;
  if (!server->first) server->first = &server->slots[hello->rank].hello;

  const union address *reached_at = channel_own_address(client->channel);
  if (reached_at->any.sa_family != AF_UNSPEC) {
    server->welcome.one_machine = false;
    if (!address_is_loopback(reached_at)) server->welcome.route = *reached_at;
  } else {
    struct process_name own = process_name_own();
    if (process_name_equal(&hello->process, &own)) server->welcome.server_rank = hello->rank;
  }
}

static void welcome_all(struct rendezvous_server *server) {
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
  if (!server->recurring || server->phase != CLOSING || hello->rank >= server->ranks) return false;
  return process_name_equal(&server->slots[hello->rank].hello.process, &hello->process);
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
  mcclResult_t result = server->phase == CLOSING ? mcclSuccess : check_client(server, hello);
  client->rank = hello->rank;
  note_arrival(server, client, hello);
  /* Stop before any welcome is sent, so that a fast rank that starts its next communicator does not
   * reach this server again. */
  if (server->slots && server->joined == server->ranks) stop_listening(server);

  if (server->phase == CLOSING)
    send_pending(client);
  else if (result != mcclSuccess)
    fail(server, result);
  else if (server->joined == server->ranks)
    welcome_all(server);
  else
    shorten_limit(server, hello->remaining_ns);
}

static void finish_all_gather(struct rendezvous_server *server) {
  free(server->gathered);
  server->gathered = server->parts;
  server->gathered_bytes = server->part_bytes * (size_t)server->ranks;
  server->parts = NULL;
  server->contributed = 0;
  set_limit(server, NEVER_NS);
  struct rendezvous_client *client;
  LIST_FOREACH(client, &server->clients, link) {
    if (client->rank < 0) continue;
    server->slots[client->rank].contributed = false;
    client->result_pending = true;
    client->gathered_sent = 0;
    send_pending(client);
  }
}

static mcclResult_t unexpected_message(const struct rendezvous_server *server, int rank) {
  return error_raise(mcclInternalError, "%s sent an unexpected message during start-up",
                     name_of(server, rank).text);
}

static mcclResult_t take_part(struct rendezvous_server *server,
                              const struct rendezvous_client *client, struct payload part) {
  struct rank_slot *slot = &server->slots[client->rank];
  if (server->phase != GATHERING || slot->contributed || client->result_pending ||
      (server->parts && part.size != server->part_bytes))
    return unexpected_message(server, client->rank);
  if (!server->parts) {
    server->parts = malloc(part.size * (size_t)server->ranks + 1);
    server->part_bytes = part.size;
    if (!server->parts) return error_no_memory();
  }
  memcpy(server->parts + part.size * (size_t)client->rank, part.bytes, part.size);
  slot->contributed = true;
  shorten_limit(server, slot->hello.timeout_ns);
  if (++server->contributed == server->ranks) finish_all_gather(server);
  return mcclSuccess;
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
  switch (message->type) {
  case MESSAGE_GATHER_PART: result = take_part(server, client, message->payload); break;
  case MESSAGE_GOODBYE:
    close_with(server, message, server->slots[client->rank].hello.timeout_ns);
    break;
  case MESSAGE_FAILURE:
    result = error_raise(mcclRemoteError, "%s gave up: %s", name_of(server, client->rank).text,
                         message->failure.text);
    break;
  default: result = unexpected_message(server, client->rank);
  }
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
    fail(server,
         error_raise(mcclRemoteError, "%s died during start-up", name_of(server, rank).text));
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
  *client = (struct rendezvous_client){.server = server, .channel = channel, .rank = -1};
  LIST_INSERT_HEAD(&server->clients, client, link);
  channel_set_handlers(channel, &handlers, client);
}

static mcclResult_t raise_timeout(const struct rendezvous_server *server) {
  struct rank_set missing = {0};
  for (int rank = 0; rank < server->ranks; rank++) {
    const struct rank_slot *slot = &server->slots[rank];
    rank_set_put(&missing, rank, server->phase == JOINING ? !slot->taken : !slot->contributed);
  }
  struct rank_text list = rank_names(&missing);
  double waited_s = (double)(clock_now_ns() - server->opened_ns) / NS_PER_S;
  if (server->phase != JOINING)
    return error_raise(mcclTimeout, "start-up timed out after %.1f s: %s joined, and then stalled",
                       waited_s, list.text);
  struct listener_counters refused = listener_counters(server->listener);
  struct error_text advice;
  if (refused.wrong_keys > 0)
    error_text_set(&advice,
                   "the rendezvous server refused %u handshake%s with another key: give every rank "
                   "the same MCCL_KEY_FILE",
                   refused.wrong_keys, refused.wrong_keys == 1 ? "" : "s");
  else if (server->advice)
    error_text_set(&advice, "%s", server->advice);
  else
    error_text_set(
        &advice, "see that all %d ranks start and can reach %s, or raise MCCL_TIMEOUT%s",
        server->ranks, process_name_own().host,
        refused.other_jobs
            ? "; ranks with another MASTER_PORT, MCCL_JOB_ID or launcher were turned away"
            : "");
  return error_raise(mcclTimeout, "start-up timed out after %.1f s: %s did not join; %s", waited_s,
                     list.text, advice.text);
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
  return server->probably_alone && server->phase == JOINING && server->joined == 1 &&
         clock_now_ns() - server->opened_ns > alone_limit_ns;
}

static void on_tick(void *context) {
  struct rendezvous_server *server = context;
  shorten_limit(server, NEVER_NS);
  if (server->limit.left_ns > 0 && !is_alone(server)) return;
  if (server->phase == CLOSING || !server->slots) {
    close_clients(server);
    return;
  }
  fail(server, raise_timeout(server));
  stop_listening(server);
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
                                     .timer = timer_open(loop, on_tick, made),
                                     .opened_ns = clock_now_ns(),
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
      .on_no_descriptors = on_no_descriptors};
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
  free(server->slots);
  free(server->parts);
  free(server->gathered);
  keys_wipe(server, sizeof *server);
  free(server);
}

bool rendezvous_server_is_over(const struct rendezvous_server *server) {
  return server->phase == CLOSING && !server->listener && LIST_EMPTY(&server->clients);
}
