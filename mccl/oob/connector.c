#include "mccl/oob/connector.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "transport/os/clock.h"

/* The head start of each address over the next, as in RFC 8305. */
static const uint64_t stagger_ns = 250 * NS_PER_MS;
/* How long TCP may take to connect; and once another address has answered, time for one lost SYN.
 */
static const uint64_t connect_limit_ns = 20 * NS_PER_S;
static const uint64_t straggler_limit_ns = 1500 * NS_PER_MS;
static const uint64_t max_local_pause_ns = 20 * NS_PER_MS;
static const uint64_t max_remote_pause_ns = 200 * NS_PER_MS;

enum { MAX_ATTEMPTS = 1 + ENDPOINT_MAX_ADDRESSES }; /* the Unix socket is the first */

struct attempt {
  struct connector *dial;
  struct channel *channel; /* NULL unless under way */
};

/* A round tries the Unix socket and then each address once. */
struct connector {
  struct loop *loop;
  struct connector_options options;
  struct timer *alarm;
  struct connector_failure last_round;
  uint64_t pause_ns;

  bool in_round;
  struct endpoint targets;
  struct attempt attempts[MAX_ATTEMPTS];
  int next_target;
  uint64_t next_target_ns, connect_deadline_ns;
  struct connector_failure found;
};

static void note(struct connector *dial, enum connector_outcome outcome, int code) {
  if (outcome > dial->found.outcome) dial->found = (struct connector_failure){outcome, code};
  if (outcome >= CONNECTOR_ABSENT)
    dial->connect_deadline_ns =
        earlier(dial->connect_deadline_ns, deadline_after(straggler_limit_ns));
}

static enum connector_outcome outcome_of(int why) {
  switch (why) {
  case CHANNEL_WRONG_KEY: return CONNECTOR_WRONG_KEY;
  case CHANNEL_JUNK: return CONNECTOR_STRANGER;
  case ECONNREFUSED: return CONNECTOR_ABSENT;
  case ETIMEDOUT: return CONNECTOR_SILENT;
  case CHANNEL_CLOSED:
  case ECONNRESET:
  case EPIPE:
  case EAGAIN: return CONNECTOR_STALLED;
  case EMFILE:
  case ENFILE:
  case ENOBUFS:
  case ENOMEM: return CONNECTOR_NO_RESOURCES;
  default: return CONNECTOR_UNREACHABLE;
  }
}

void connector_cancel(struct connector *dial) {
  if (!dial) return;
  for (int i = 0; i < MAX_ATTEMPTS; i++) channel_close(dial->attempts[i].channel);
  timer_close(dial->alarm);
  keys_wipe(&dial->options.key, sizeof dial->options.key);
  free(dial);
}

static void conclude(struct connector *dial, struct channel *channel) {
  void (*on_done)(void *, struct channel *, struct connector_failure) = dial->options.on_done;
  void *context = dial->options.context;
  struct connector_failure found = dial->found;
  connector_cancel(dial);
  on_done(context, channel, found);
}

static void advance(void *context);

static void on_attempt_open(void *context, struct channel *channel) {
  struct attempt *attempt = context;
  attempt->channel = NULL;
  conclude(attempt->dial, channel);
}

static void on_attempt_end(void *context, int why) {
  struct attempt *attempt = context;
  attempt->channel = NULL;
  note(attempt->dial, outcome_of(why), why > 0 ? why : 0);
  attempt->dial->next_target_ns = 0;
  advance(attempt->dial);
}

static bool start_attempt(struct connector *dial, struct attempt *attempt, int socket) {
  static const struct channel_handlers handlers = {.on_open = on_attempt_open,
                                                   .on_end = on_attempt_end};
  attempt->dial = dial;
  attempt->channel =
      channel_open(dial->loop, socket, HANDSHAKE_CLIENT, &dial->options.key, &handlers, attempt);
  if (!attempt->channel) note(dial, CONNECTOR_NO_RESOURCES, ENOMEM);
  return attempt->channel != NULL;
}

static void start_round(struct connector *dial) {
  dial->in_round = true;
  dial->found = (struct connector_failure){CONNECTOR_SILENT, 0};
  dial->targets = dial->options.endpoint;
  dial->next_target = 0;
  dial->next_target_ns = 0;
  dial->connect_deadline_ns = deadline_after(connect_limit_ns);

  int socket = endpoint_connect_local(&dial->targets);
  int code = errno;
  if (socket >= 0 || (code != ECONNREFUSED && code != EACCES)) {
    dial->targets.count = 0;
  } else if (code == ECONNREFUSED && !dial->options.patient) {
    /* The listener is not in this network stack. An address that this host has too, like that of
     * a container bridge, would lead to some other program. */
    endpoint_keep(&dial->targets, false);
  }
  if (socket >= 0)
    start_attempt(dial, &dial->attempts[0], socket);
  else if (dial->targets.count == 0)
    note(dial, code == EACCES ? CONNECTOR_STRANGER : outcome_of(code), code);
}

static void start_due_target(struct connector *dial) {
  while (dial->next_target < dial->targets.count && clock_now_ns() >= dial->next_target_ns) {
    union address address = dial->targets.addresses[dial->next_target++];
    address_set_port(&address, dial->targets.port);
    int socket = endpoint_connect_tcp(&address, dial->options.ports);
    if (socket < 0)
      note(dial, outcome_of(errno), errno);
    else if (start_attempt(dial, &dial->attempts[dial->next_target], socket))
      dial->next_target_ns = deadline_after(stagger_ns);
  }
}

/* Returns whether any attempt is still under way. One that has connected may take any time: its
 * listener could be a process that is stopped. */
static bool drop_overdue_attempts(struct connector *dial) {
  bool overdue = clock_now_ns() >= dial->connect_deadline_ns, under_way = false;
  for (int i = 0; i < MAX_ATTEMPTS; i++) {
    struct channel **channel = &dial->attempts[i].channel;
    if (*channel && overdue && !channel_has_spoken(*channel)) {
      channel_close(*channel);
      *channel = NULL;
    }
    under_way |= *channel != NULL;
  }
  return under_way;
}

static void end_round(struct connector *dial) {
  enum connector_outcome outcome = dial->found.outcome;
  if (outcome > CONNECTOR_STALLED || (outcome < CONNECTOR_STALLED && !dial->options.patient)) {
    conclude(dial, NULL);
    return;
  }
  dial->in_round = false;
  dial->last_round = dial->found;
  timer_set(dial->alarm, deadline_after(dial->pause_ns));
  dial->pause_ns = earlier(dial->pause_ns * 3 / 2 + NS_PER_MS / 2,
                           dial->targets.count ? max_remote_pause_ns : max_local_pause_ns);
}

static void advance(void *context) {
  struct connector *dial = context;
  start_due_target(dial);
  bool untried = dial->next_target < dial->targets.count;
  if (!drop_overdue_attempts(dial) && !untried) {
    end_round(dial);
    return;
  }
  uint64_t deadline_ns = dial->connect_deadline_ns;
  if (deadline_ns <= clock_now_ns()) deadline_ns = deadline_after(straggler_limit_ns);
  timer_set(dial->alarm, untried ? dial->next_target_ns : deadline_ns);
}

static void on_alarm(void *context) {
  struct connector *dial = context;
  if (!dial->in_round) start_round(dial);
  advance(dial);
}

struct connector *connector_start(struct loop *loop, const struct connector_options *options) {
  struct connector *dial = malloc(sizeof *dial);
  if (!dial) return NULL;
  *dial = (struct connector){.loop = loop, .options = *options};
  dial->alarm = timer_open(loop, on_alarm, dial);
  if (!dial->alarm) {
    connector_cancel(dial);
    return NULL;
  }
  start_round(dial);
  start_due_target(dial);
  timer_set(dial->alarm, 0);
  return dial;
}

struct connector_failure connector_progress(const struct connector *dial) {
  bool connected = false;
  for (int i = 0; i < MAX_ATTEMPTS; i++)
    connected |= dial->attempts[i].channel && channel_has_spoken(dial->attempts[i].channel);
  if (connected && dial->found.outcome < CONNECTOR_STALLED)
    return (struct connector_failure){CONNECTOR_STALLED, 0};
  return dial->found.outcome > dial->last_round.outcome ? dial->found : dial->last_round;
}

struct error_text connector_explain(struct connector_failure failure) {
  struct error_text reason;
  char buffer[128];
  const char *mend =
      "choose the interface with MCCL_SOCKET_IFNAME, or open MCCL_PORT_RANGE for TCP "
      "in the firewall";
  switch (failure.outcome) {
  case CONNECTOR_SILENT: error_text_set(&reason, "no answer; %s", mend); break;
  case CONNECTOR_UNREACHABLE:
    error_text_set(&reason, "%s; %s", strerror_r(failure.code, buffer, sizeof buffer), mend);
    break;
  case CONNECTOR_ABSENT: error_text_set(&reason, "nothing listens there"); break;
  case CONNECTOR_STRANGER: error_text_set(&reason, "another program or user listens there"); break;
  case CONNECTOR_STALLED:
    error_text_set(&reason, "it connects but does not finish a handshake; the process there is "
                            "stopped, or is another program");
    break;
  case CONNECTOR_WRONG_KEY:
    error_text_set(&reason, "it refused this rank's key; give every rank the same MCCL_KEY_FILE");
    break;
  case CONNECTOR_NO_RESOURCES:
    errno = failure.code;
    error_text_from_errno(&reason, "open a connection");
    break;
  }
  return reason;
}
