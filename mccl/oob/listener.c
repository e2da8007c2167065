#include "mccl/oob/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "mccl/base/log.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

enum {
  MAX_DOORS = 1 + ENDPOINT_MAX_ADDRESSES,
  ACCEPTS_PER_TURN = 16, /* well under LISTENER_MAX_STRAYS, so each is read before it is dropped */
  ANY_PORT_TRIES = 16,
};

/* A rank that is dropped for being this slow just dials again. */
static const uint64_t handshake_limit_ns = 5 * NS_PER_S;
/* Work is already spent on a client whose first flight was good. When thousands come at once, to
 * drop those would only make them all start again, so they get that limit this many times over. */
enum { MAX_RENEWALS = 11 };
static const uint64_t pause_ns = 20 * NS_PER_MS;

/* A listening socket. */
struct door {
  struct listener *listener;
  struct poller *watch;
  int socket;
};

/* A connection that has yet to prove the key. */
struct stranger {
  TAILQ_ENTRY(stranger) link;
  struct listener *listener;
  struct channel *channel;
  uint64_t deadline_ns;
  int renewals;
};

struct listener {
  struct loop *loop;
  struct listener_options options;
  struct door doors[MAX_DOORS];
  int door_count;
  TAILQ_HEAD(, stranger) strangers; /* by deadline */
  int stranger_count, expected;
  struct timer *alarm;
  struct listener_counters counters;
};

static void forget(struct listener *listener, struct stranger *stranger) {
  TAILQ_REMOVE(&listener->strangers, stranger, link);
  listener->stranger_count--;
  free(stranger);
}

static void drop(struct listener *listener, struct stranger *stranger) {
  listener->counters.strays++;
  channel_close(stranger->channel);
  forget(listener, stranger);
}

static struct stranger *oldest_without_proof(struct listener *listener) {
  struct stranger *stranger = TAILQ_FIRST(&listener->strangers);
  while (stranger && channel_has_spoken(stranger->channel)) stranger = TAILQ_NEXT(stranger, link);
  return stranger;
}

static void on_stranger_open(void *context, struct channel *channel) {
  struct listener *listener = ((struct stranger *)context)->listener;
  forget(listener, context);
  listener->options.on_channel(listener->options.context, channel);
}

static void on_stranger_end(void *context, int why) {
  struct listener *listener = ((struct stranger *)context)->listener;
  if (why != CHANNEL_WRONG_KEY) listener->counters.strays++;
  if (why == CHANNEL_WRONG_KEY && listener->counters.wrong_keys++ == 0)
    log_line(LOG_LEVEL_WARN, "refused a handshake with another key");
  forget(listener, context);
}

static void set_doors_open(struct listener *listener, bool open) {
  for (int i = 0; i < listener->door_count; i++) poller_want(listener->doors[i].watch, open, false);
}

static void on_alarm(void *context) {
  struct listener *listener = context;
  set_doors_open(listener, true);
  struct stranger *stranger = TAILQ_FIRST(&listener->strangers);
  while (stranger && stranger->deadline_ns <= clock_now_ns()) {
    struct stranger *next = TAILQ_NEXT(stranger, link);
    if (channel_has_spoken(stranger->channel) && stranger->renewals++ < MAX_RENEWALS) {
      stranger->deadline_ns = deadline_after(handshake_limit_ns);
      TAILQ_REMOVE(&listener->strangers, stranger, link);
      TAILQ_INSERT_TAIL(&listener->strangers, stranger, link);
      if (!next) next = stranger;
    } else {
      drop(listener, stranger);
    }
    stranger = next;
  }
  if (stranger) timer_set(listener->alarm, stranger->deadline_ns);
}

static void admit(struct listener *listener, int socket) {
  static const struct channel_handlers handlers = {.on_open = on_stranger_open,
                                                   .on_end = on_stranger_end};
  if (listener->stranger_count >= LISTENER_MAX_STRAYS + listener->expected) {
    struct stranger *victim = oldest_without_proof(listener);
    drop(listener, victim ? victim : TAILQ_FIRST(&listener->strangers));
  }
  struct stranger *stranger = malloc(sizeof *stranger);
  if (!stranger) {
    fork_guard_close(socket);
    return;
  }
  *stranger = (struct stranger){.listener = listener};
  stranger->deadline_ns = deadline_after(handshake_limit_ns);
  stranger->channel = channel_open(listener->loop, socket, HANDSHAKE_SERVER, &listener->options.key,
                                   &handlers, stranger);
  if (!stranger->channel) {
    free(stranger);
    return;
  }
  if (listener->stranger_count++ == 0) timer_set(listener->alarm, stranger->deadline_ns);
  TAILQ_INSERT_TAIL(&listener->strangers, stranger, link);
}

/* The pause lets those who have just come speak before one is taken for a stray. */
static void make_do_without_descriptors(struct listener *listener) {
  struct stranger *victim = oldest_without_proof(listener);
  if (victim && victim->deadline_ns - handshake_limit_ns + pause_ns / 2 < clock_now_ns()) {
    drop(listener, victim);
    return;
  }
  set_doors_open(listener, false);
  timer_set(listener->alarm, deadline_after(pause_ns));
  if (listener->stranger_count == 0 && listener->options.on_no_descriptors)
    listener->options.on_no_descriptors(listener->options.context);
}

static void on_door_ready(void *context, bool failed) {
  (void)failed;
  struct door *door = context;
  for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
    int socket = endpoint_accept(door->socket);
    if (socket >= 0) {
      admit(door->listener, socket);
    } else if (errno == EACCES || errno == ECONNABORTED) {
      door->listener->counters.strays++;
    } else {
      /* Only the first accept is known to have had someone waiting. */
      if (errno != EAGAIN && i == 0) make_do_without_descriptors(door->listener);
      return;
    }
  }
}

static bool add_door(struct listener *listener, int socket) {
  if (socket < 0) return false;
  struct door *door = &listener->doors[listener->door_count];
  *door = (struct door){listener, poller_open(listener->loop, socket, on_door_ready, door), socket};
  if (door->watch) listener->door_count++;
  if (!door->watch) errno = ENOMEM;
  return door->watch != NULL;
}

static void close_doors(struct listener *listener, int kept) {
  while (listener->door_count > kept) poller_close(listener->doors[--listener->door_count].watch);
}

/* Returns 0 or an errno. An address that cannot be bound, like a tentative one, is passed over. */
static int open_port(struct listener *listener, const struct endpoint *endpoint, uint16_t *port) {
  if (listener->options.everywhere)
    return add_door(listener, endpoint_listen_tcp(NULL, port)) ? 0 : errno;
  int before = listener->door_count;
  for (int i = 0; i < endpoint->count; i++) {
    if (add_door(listener, endpoint_listen_tcp(&endpoint->addresses[i], port))) continue;
    int code = errno;
    if (code == EADDRNOTAVAIL) continue;
    close_doors(listener, before);
    return code;
  }
  return listener->door_count > before ? 0 : EADDRNOTAVAIL;
}

static mcclResult_t open_tcp(struct listener *listener, struct endpoint *endpoint, bool *taken) {
  struct port_range ports = listener->options.ports;
  if (endpoint->port) ports = (struct port_range){endpoint->port, endpoint->port};
  int tries = ports.low ? ports.high - ports.low + 1 : ANY_PORT_TRIES;
  int code = EADDRINUSE;
  for (int i = 0; i < tries && code == EADDRINUSE; i++) {
    uint16_t port = ports.low ? (uint16_t)(ports.low + i) : 0;
    code = open_port(listener, endpoint, &port);
    if (code == 0) endpoint->port = port;
  }
  if (code == 0) return mcclSuccess;
  *taken = code == EADDRINUSE;
  if (*taken && ports.low && !endpoint->port)
    return error_raise(
        mcclSystemError,
        "TCP ports %u to %u are all in use: widen MCCL_PORT_RANGE; each rank of each "
        "communicator on a host takes one",
        ports.low, ports.high);
  char action[sizeof(struct endpoint_text) + 16];
  snprintf(action, sizeof action, "listen at %s", endpoint_format(endpoint).text);
  errno = code;
  return error_from_errno(action);
}

mcclResult_t listener_open(struct loop *loop, struct endpoint *endpoint,
                           const struct listener_options *options, struct listener **listener,
                           bool *taken) {
  *taken = false;
  struct listener *made = malloc(sizeof *made);
  if (!made) return error_no_memory();
  *made = (struct listener){.loop = loop, .options = *options};
  TAILQ_INIT(&made->strangers);
  made->alarm = timer_open(loop, on_alarm, made);
  mcclResult_t result = made->alarm ? mcclSuccess : error_no_memory();
  if (result == mcclSuccess && endpoint->count > 0) result = open_tcp(made, endpoint, taken);
  if (result == mcclSuccess && !add_door(made, endpoint_listen_local(endpoint))) {
    *taken = errno == EADDRINUSE;
    result = error_from_errno("listen on a local socket");
  }
  if (result == mcclSuccess) *listener = made;
  if (result != mcclSuccess) listener_close(made);
  return result;
}

void listener_close(struct listener *listener) {
  if (!listener) return;
  close_doors(listener, 0);
  for (struct stranger *stranger = TAILQ_FIRST(&listener->strangers), *next; stranger;
       stranger = next) {
    next = TAILQ_NEXT(stranger, link);
    drop(listener, stranger);
  }
  if (listener->counters.strays > 0)
    log_line(LOG_LEVEL_INFO, "dropped %u stray connections", listener->counters.strays);
  timer_close(listener->alarm);
  keys_wipe(&listener->options.key, sizeof listener->options.key);
  free(listener);
}

void listener_expect(struct listener *listener, int peers) { listener->expected = peers; }

struct listener_counters listener_counters(const struct listener *listener) {
  return listener->counters;
}

mcclResult_t listener_check_room(const char *action) {
  int spare[2];
  if (pipe2(spare, O_CLOEXEC) != 0) return error_from_errno(action);
  close(spare[0]);
  close(spare[1]);
  return mcclSuccess;
}
