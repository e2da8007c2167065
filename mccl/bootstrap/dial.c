#include "mccl/bootstrap/dial.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "transport/clock.h"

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
  struct dial *dial;
  struct channel *channel; /* NULL unless under way */
};

/* A round tries the Unix socket and then each address once. */
struct dial {
  struct loop *loop;
  struct dial_options options;
  struct alarm *alarm;
  struct dial_failure last_round;
  uint64_t pause_ns;

  bool in_round;
  struct endpoint targets;
  struct attempt attempts[MAX_ATTEMPTS];
  int next_target;
  uint64_t next_target_ns, connect_deadline_ns;
  struct dial_failure found;
};

static void note(struct dial *dial, enum dial_outcome outcome, int code) {
  if (outcome > dial->found.outcome) dial->found = (struct dial_failure){outcome, code};
  if (outcome >= DIAL_ABSENT)
    dial->connect_deadline_ns =
        earlier(dial->connect_deadline_ns, deadline_after(straggler_limit_ns));
}

static enum dial_outcome outcome_of(int why) {
  switch (why) {
  case CHANNEL_WRONG_KEY: return DIAL_WRONG_KEY;
  case CHANNEL_JUNK: return DIAL_STRANGER;
  case ECONNREFUSED: return DIAL_ABSENT;
  case ETIMEDOUT: return DIAL_SILENT;
  case CHANNEL_CLOSED:
  case ECONNRESET:
  case EPIPE:
  case EAGAIN: return DIAL_STALLED;
  case EMFILE:
  case ENFILE:
  case ENOBUFS:
  case ENOMEM: return DIAL_NO_RESOURCES;
  default: return DIAL_UNREACHABLE;
  }
}

void dial_cancel(struct dial *dial) {
  if (!dial) return;
  for (int i = 0; i < MAX_ATTEMPTS; i++) channel_close(dial->attempts[i].channel);
  alarm_close(dial->alarm);
  keys_wipe(&dial->options.key, sizeof dial->options.key);
  free(dial);
}

static void conclude(struct dial *dial, struct channel *channel) {
  void (*on_done)(void *, struct channel *, struct dial_failure) = dial->options.on_done;
  void *context = dial->options.context;
  struct dial_failure found = dial->found;
  dial_cancel(dial);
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

static bool start_attempt(struct dial *dial, struct attempt *attempt, int socket) {
  static const struct channel_handlers handlers = {.on_open = on_attempt_open,
                                                   .on_end = on_attempt_end};
  attempt->dial = dial;
  attempt->channel =
      channel_open(dial->loop, socket, HANDSHAKE_CLIENT, &dial->options.key, &handlers, attempt);
  if (!attempt->channel) note(dial, DIAL_NO_RESOURCES, ENOMEM);
  return attempt->channel != NULL;
}

static void start_round(struct dial *dial) {
  dial->in_round = true;
  dial->found = (struct dial_failure){DIAL_SILENT, 0};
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
    note(dial, code == EACCES ? DIAL_STRANGER : outcome_of(code), code);
}

static void start_due_target(struct dial *dial) {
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
static bool drop_overdue_attempts(struct dial *dial) {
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

static void end_round(struct dial *dial) {
  enum dial_outcome outcome = dial->found.outcome;
  if (outcome > DIAL_STALLED || (outcome < DIAL_STALLED && !dial->options.patient)) {
    conclude(dial, NULL);
    return;
  }
  dial->in_round = false;
  dial->last_round = dial->found;
  alarm_set(dial->alarm, deadline_after(dial->pause_ns));
  dial->pause_ns = earlier(dial->pause_ns * 3 / 2 + NS_PER_MS / 2,
                           dial->targets.count ? max_remote_pause_ns : max_local_pause_ns);
}

static void advance(void *context) {
  struct dial *dial = context;
  start_due_target(dial);
  bool untried = dial->next_target < dial->targets.count;
  if (!drop_overdue_attempts(dial) && !untried) {
    end_round(dial);
    return;
  }
  uint64_t deadline_ns = dial->connect_deadline_ns;
  if (deadline_ns <= clock_now_ns()) deadline_ns = deadline_after(straggler_limit_ns);
  alarm_set(dial->alarm, untried ? dial->next_target_ns : deadline_ns);
}

static void on_alarm(void *context) {
  struct dial *dial = context;
  if (!dial->in_round) start_round(dial);
  advance(dial);
}

struct dial *dial_start(struct loop *loop, const struct dial_options *options) {
  struct dial *dial = malloc(sizeof *dial);
  if (!dial) return NULL;
  *dial = (struct dial){.loop = loop, .options = *options};
  dial->alarm = alarm_open(loop, on_alarm, dial);
  if (!dial->alarm) {
    dial_cancel(dial);
    return NULL;
  }
  start_round(dial);
  start_due_target(dial);
  alarm_set(dial->alarm, 0);
  return dial;
}

struct dial_failure dial_progress(const struct dial *dial) {
  bool connected = false;
  for (int i = 0; i < MAX_ATTEMPTS; i++)
    connected |= dial->attempts[i].channel && channel_has_spoken(dial->attempts[i].channel);
  if (connected && dial->found.outcome < DIAL_STALLED)
    return (struct dial_failure){DIAL_STALLED, 0};
  return dial->found.outcome > dial->last_round.outcome ? dial->found : dial->last_round;
}

struct reason dial_explain(struct dial_failure failure) {
  struct reason reason;
  char buffer[128];
  const char *mend =
      "choose the interface with MCCL_SOCKET_IFNAME, or open MCCL_PORT_RANGE for TCP "
      "in the firewall";
  switch (failure.outcome) {
  case DIAL_SILENT: reason_set(&reason, "no answer; %s", mend); break;
  case DIAL_UNREACHABLE:
    reason_set(&reason, "%s; %s", strerror_r(failure.code, buffer, sizeof buffer), mend);
    break;
  case DIAL_ABSENT: reason_set(&reason, "nothing listens there"); break;
  case DIAL_STRANGER: reason_set(&reason, "another program or user listens there"); break;
  case DIAL_STALLED:
    reason_set(&reason, "it connects but does not finish a handshake; the process there is "
                        "stopped, or is another program");
    break;
  case DIAL_WRONG_KEY:
    reason_set(&reason, "it refused this rank's key; give every rank the same MCCL_KEY_FILE");
    break;
  case DIAL_NO_RESOURCES:
    errno = failure.code;
    reason_from_errno(&reason, "open a connection");
    break;
  }
  return reason;
}
