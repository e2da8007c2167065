#include "mccl/oob/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "mccl/base/log.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

enum {
  MAX_SOCKETS = 2 + ENDPOINT_MAX_ADDRESSES,
  ACCEPTS_PER_TURN = 16, /* well under LISTENER_MAX_STRAYS, so each is read before it is dropped */
  ANY_PORT_TRIES = 16,   /* The port that the kernel gives one address may be taken on another. */
};

/* A rank that is dropped for a slow handshake simply connects again. */
static const uint64_t handshake_limit_ns = 5 * NS_PER_S;
/* When thousands of ranks connect at once, handshakes are slow, and dropping them would only make
 * them all start again. So the limit is renewed this often for a client whose first TLS message was
 * valid. */
enum { MAX_RENEWALS = 11 };
/* A listener that is busy, or has no descriptors, stops accepting for this long. */
static const uint64_t pause_ns = 20 * NS_PER_MS;
/* A busy listener still accepts this often, so that clients that stall cannot shut the others
 * out. */
static const uint64_t busy_limit_ns = 250 * NS_PER_MS;

struct listen_socket {
  struct listener *listener;
  struct poller *poller;
  int socket;
};

/* A connection whose handshake has not finished. */
struct pending_connection {
  TAILQ_ENTRY(pending_connection) link;
  struct listener *listener;
  struct channel *channel;
  uint64_t deadline_ns;
  int renewals;
};

struct listener {
  struct loop *loop;
  struct listener_options options;
  struct listen_socket sockets[MAX_SOCKETS];
  int socket_count;
  TAILQ_HEAD(, pending_connection) pending; /* by deadline */
  int pending_count, expected;
  uint64_t accepted_ns;
  bool is_paused; /* until the timer expires */
  struct loop_timer *timer;
  struct listener_counters counters;
};

static void remove_pending(struct listener *listener, struct pending_connection *pending) {
  TAILQ_REMOVE(&listener->pending, pending, link);
  listener->pending_count--;
  free(pending);
}

static void drop(struct listener *listener, struct pending_connection *pending) {
  listener->counters.strays++;
  channel_close(pending->channel);
  remove_pending(listener, pending);
}

static struct pending_connection *oldest_unauthenticated(struct listener *listener) {
  struct pending_connection *pending = TAILQ_FIRST(&listener->pending);
  while (pending && channel_has_sent(pending->channel)) pending = TAILQ_NEXT(pending, link);
  return pending;
}

static void on_handshake_done(void *context, struct channel *channel) {
  struct listener *listener = ((struct pending_connection *)context)->listener;
  remove_pending(listener, context);
  listener->options.on_channel(listener->options.context, channel);
}

static void on_handshake_failed(void *context, int why) {
  struct listener *listener = ((struct pending_connection *)context)->listener;
  if (why != CHANNEL_WRONG_KEY && why != CHANNEL_OTHER_JOB) listener->counters.strays++;
  if (why == CHANNEL_OTHER_JOB && listener->counters.other_jobs++ == 0)
    log_line(LOG_LEVEL_INFO, "turned away a rank of another job");
  if (why == CHANNEL_WRONG_KEY && listener->counters.wrong_keys++ == 0)
    log_line(LOG_LEVEL_WARN, "refused a handshake with another key");
  remove_pending(listener, context);
}

static void on_stream(void *context, int socket, const uint8_t preface[TCP_PREFACE_BYTES]) {
  struct listener *listener = ((struct pending_connection *)context)->listener;
  const struct listener_options *options = &listener->options;
  remove_pending(listener, context);
  if (!options->on_stream || !options->on_stream(options->context, socket, preface))
    listener->counters.strays++;
}

static void set_accepting(struct listener *listener, bool open) {
  listener->is_paused = !open;
  for (int i = 0; i < listener->socket_count; i++)
    poller_want(listener->sockets[i].poller, open, false);
}

static void on_timer(void *context) {
  struct listener *listener = context;
  set_accepting(listener, true);
  struct pending_connection *pending = TAILQ_FIRST(&listener->pending);
  while (pending && pending->deadline_ns <= clock_now_ns()) {
    struct pending_connection *next = TAILQ_NEXT(pending, link);
    if (channel_has_sent(pending->channel) && pending->renewals++ < MAX_RENEWALS) {
      pending->deadline_ns = deadline_after(handshake_limit_ns);
      TAILQ_REMOVE(&listener->pending, pending, link);
      TAILQ_INSERT_TAIL(&listener->pending, pending, link);
      if (!next) next = pending;
    } else {
      drop(listener, pending);
    }
    pending = next;
  }
  if (pending) timer_set(listener->timer, pending->deadline_ns);
}

static void start_handshake(struct listener *listener, int socket) {
  static const struct channel_handlers handlers = {
      .on_open = on_handshake_done, .on_end = on_handshake_failed, .on_stream = on_stream};
  if (listener->pending_count >= LISTENER_MAX_STRAYS + listener->expected) {
    struct pending_connection *victim = oldest_unauthenticated(listener);
    drop(listener, victim ? victim : TAILQ_FIRST(&listener->pending));
  }
  struct pending_connection *pending = malloc(sizeof *pending);
  if (!pending) {
    fork_guard_close(socket);
    return;
  }
  *pending = (struct pending_connection){.listener = listener};
  pending->deadline_ns = deadline_after(handshake_limit_ns);
  pending->channel = channel_open(listener->loop, socket, HANDSHAKE_SERVER, &listener->options.key,
                                  &listener->options.job, &handlers, pending);
  if (!pending->channel) {
    free(pending);
    return;
  }
  if (listener->pending_count++ == 0 && !listener->is_paused)
    timer_set(listener->timer, pending->deadline_ns);
  TAILQ_INSERT_TAIL(&listener->pending, pending, link);
}

static void pause_accepting(struct listener *listener) {
  set_accepting(listener, false);
  timer_set(listener->timer, deadline_after(pause_ns));
}

static bool should_pause(const struct listener *listener) {
  if (!listener->options.is_busy || clock_now_ns() - listener->accepted_ns > busy_limit_ns)
    return false;
  int handshakes = 0;
  struct pending_connection *pending;
  TAILQ_FOREACH(pending, &listener->pending, link) handshakes += channel_has_sent(pending->channel);
  return listener->options.is_busy(listener->options.context, handshakes);
}

/* Frees a descriptor by dropping a connection that has sent nothing valid, or else stops accepting
 * for a moment. A connection that has just arrived first gets half of that pause to send its TLS
 * hello. */
static void on_accept_failed(struct listener *listener) {
  struct pending_connection *victim = oldest_unauthenticated(listener);
  if (victim && victim->deadline_ns - handshake_limit_ns + pause_ns / 2 < clock_now_ns()) {
    drop(listener, victim);
    return;
  }
  pause_accepting(listener);
  if (listener->pending_count == 0 && listener->options.on_no_descriptors)
    listener->options.on_no_descriptors(listener->options.context);
}

static void on_acceptable(void *context, bool failed) {
  (void)failed;
  struct listen_socket *listening = context;
  if (should_pause(listening->listener)) {
    pause_accepting(listening->listener);
    return;
  }
  listening->listener->accepted_ns = clock_now_ns();
  for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
    int socket = endpoint_accept(listening->socket);
    if (socket >= 0) {
      start_handshake(listening->listener, socket);
    } else if (errno == EACCES || errno == ECONNABORTED) {
      listening->listener->counters.strays++;
    } else {
      /* Without descriptors, accept fails even if no connection waits. Only the first call is known
       * to have had one. */
      if (errno != EAGAIN && i == 0) on_accept_failed(listening->listener);
      return;
    }
  }
}

static bool add_socket(struct listener *listener, int socket) {
  if (socket < 0) return false;
  struct listen_socket *listening = &listener->sockets[listener->socket_count];
  *listening = (struct listen_socket){
      listener, poller_open(listener->loop, socket, on_acceptable, listening), socket};
  if (listening->poller) listener->socket_count++;
  if (!listening->poller) errno = ENOMEM;
  return listening->poller != NULL;
}

static void close_sockets(struct listener *listener, int kept) {
  while (listener->socket_count > kept)
    poller_close(listener->sockets[--listener->socket_count].poller);
}

/* Returns 0 or an errno. An address that cannot be bound, such as a tentative IPv6 one, is
 * skipped. */
static int open_port(struct listener *listener, const struct endpoint *endpoint, uint16_t *port) {
  if (listener->options.everywhere)
    return add_socket(listener, endpoint_listen_tcp(NULL, port)) ? 0 : errno;
  int before = listener->socket_count;
  for (int i = 0; i < endpoint->count; i++) {
    if (add_socket(listener, endpoint_listen_tcp(&endpoint->addresses[i], port))) continue;
    int code = errno;
    if (code == EADDRNOTAVAIL) continue;
    close_sockets(listener, before);
    return code;
  }
  return listener->socket_count > before ? 0 : EADDRNOTAVAIL;
}

/* A free choice starts at the top of the range, because a rendezvous can only use the bottom. */
static mcclResult_t open_tcp(struct listener *listener, struct endpoint *endpoint, bool *taken) {
  struct port_range ports = listener->options.ports;
  bool given = endpoint->port != 0;
  if (given)
    ports = (struct port_range){endpoint->port,
                                (uint16_t)(endpoint->port + listener->options.later_ports)};
  int tries = ports.low ? ports.high - ports.low + 1 : ANY_PORT_TRIES;
  int code = EADDRINUSE;
  for (int i = 0; i < tries && (code == EADDRINUSE || code == EACCES); i++) {
    uint16_t port = (uint16_t)(given ? ports.low + i : ports.low ? ports.high - i : 0);
    code = open_port(listener, endpoint, &port);
    if (code == 0) endpoint->port = port;
  }
  if (code == 0 || listener->options.tcp_is_optional) return mcclSuccess;
  *taken = code == EADDRINUSE;
  if (*taken && ports.low)
    return error_raise(
        mcclSystemError, "TCP ports %u to %u are all in use%s", ports.low, ports.high,
        given ? "" : ": widen MCCL_PORT_RANGE; each rank on a host takes one at every start-up");
  char action[sizeof(struct endpoint_text) + 16];
  snprintf(action, sizeof action, "listen at %s", endpoint_format(endpoint).text);
  errno = code;
  return error_from_errno(action);
}

static mcclResult_t open_local(struct listener *listener, const struct endpoint *endpoint,
                               bool *taken) {
  if (!add_socket(listener, endpoint_listen_local(endpoint))) {
    *taken = errno == EADDRINUSE;
    return *taken ? error_raise(mcclInvalidUsage, "the local socket is in use")
                  : error_from_errno("listen on a local socket");
  }
  if (!listener->options.second_name) return mcclSuccess;
  struct endpoint second = {0};
  memcpy(second.name, listener->options.second_name, ENDPOINT_NAME_BYTES);
  add_socket(listener, endpoint_listen_local(&second));
  return mcclSuccess;
}

mcclResult_t listener_open(struct loop *loop, struct endpoint *endpoint,
                           const struct listener_options *options, struct listener **listener,
                           bool *taken) {
  *taken = false;
  struct listener *made = malloc(sizeof *made);
  if (!made) return error_no_memory();
  *made = (struct listener){.loop = loop, .options = *options};
  TAILQ_INIT(&made->pending);
  made->timer = timer_open(loop, on_timer, made);
  mcclResult_t result = made->timer ? mcclSuccess : error_no_memory();
  if (result == mcclSuccess) result = open_local(made, endpoint, taken);
  if (result == mcclSuccess && endpoint->count > 0) result = open_tcp(made, endpoint, taken);
  if (result == mcclSuccess) *listener = made;
  if (result != mcclSuccess) listener_close(made);
  return result;
}

void listener_close(struct listener *listener) {
  if (!listener) return;
  close_sockets(listener, 0);
  for (struct pending_connection *pending = TAILQ_FIRST(&listener->pending), *next; pending;
       pending = next) {
    next = TAILQ_NEXT(pending, link);
    drop(listener, pending);
  }
  if (listener->counters.strays > 0)
    log_line(LOG_LEVEL_INFO, "dropped %u stray connections", listener->counters.strays);
  timer_close(listener->timer);
  keys_wipe(&listener->options.key, sizeof listener->options.key);
  free(listener);
}

void listener_expect(struct listener *listener, int peers) { listener->expected = peers; }

struct listener_counters listener_counters(const struct listener *listener) {
  return listener->counters;
}

mcclResult_t listener_check_room(const char *action) {
  int spare[2];
  standard_streams_reserve();
  int status = pipe2(spare, O_CLOEXEC);
  standard_streams_release();
  if (status != 0) return error_from_errno(action);
  close(spare[0]);
  close(spare[1]);
  return mcclSuccess;
}
