#include "mccl/oob/connector.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "transport/os/clock.h"

/* The head start of each address over the next, as in RFC 8305. It is shorter if that is needed
 * for all of them to start within the second limit. */
static const uint64_t stagger_ns = 250 * NS_PER_MS;
static const uint64_t all_started_ns = NS_PER_S;
/* How long TCP may take to connect. Once another address has answered, the rest get only the time
 * to resend one lost SYN. */
static const uint64_t connect_limit_ns = 20 * NS_PER_S;
static const uint64_t late_address_limit_ns = 1500 * NS_PER_MS;
/* The pause between two rounds grows by half each time, within these limits. */
static const uint64_t max_local_pause_ns = 20 * NS_PER_MS;
static const uint64_t max_remote_pause_ns = 200 * NS_PER_MS;
static const uint64_t first_speculative_pause_ns = 20 * NS_PER_MS;
static const uint64_t max_speculative_pause_ns = NS_PER_S;
/* A deadline may fall in the middle of a handshake, or just after the listener has given up too. So
 * for this long, an answer from another job remains the reason for not connecting. */
static const uint64_t answer_life_ns = 2 * NS_PER_S;

enum { MAX_ATTEMPTS = 1 + ENDPOINT_MAX_ADDRESSES }; /* the Unix socket is the first */

struct attempt {
  struct connector *connector;
  struct channel *channel; /* NULL unless under way */
};

/* A round tries the Unix socket and then each address once. */
struct connector {
  struct loop *loop;
  struct connector_options options;
  struct loop_timer *timer;
  struct connector_failure last_round;
  uint64_t pause_ns;
  uint64_t other_program_until_ns;

  bool in_round;
  /* After a round that finds a listener of release 0.1, the next may present no job's id. */
  bool without_job, found_release_0_1;
  struct endpoint targets;
  struct attempt attempts[MAX_ATTEMPTS];
  int next_target;
  uint64_t next_target_ns, connect_deadline_ns;
  struct connector_failure found;
};

static void note(struct connector *connector, enum connector_outcome outcome, int code) {
  if (outcome > connector->found.outcome)
    connector->found = (struct connector_failure){outcome, code};
  if (outcome == CONNECTOR_OTHER_PROGRAM)
    connector->other_program_until_ns = deadline_after(answer_life_ns);
  if (outcome >= CONNECTOR_ABSENT)
    connector->connect_deadline_ns =
        earlier(connector->connect_deadline_ns, deadline_after(late_address_limit_ns));
}

static enum connector_outcome outcome_of(int why) {
  switch (why) {
  case CHANNEL_WRONG_KEY: return CONNECTOR_WRONG_KEY;
  case CHANNEL_NO_JOBS:
  case CHANNEL_JUNK: return CONNECTOR_OTHER_PROGRAM;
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

void connector_cancel(struct connector *connector) {
  if (!connector) return;
  for (int i = 0; i < MAX_ATTEMPTS; i++) channel_close(connector->attempts[i].channel);
  timer_close(connector->timer);
  keys_wipe(&connector->options.key, sizeof connector->options.key);
  free(connector);
}

static void conclude(struct connector *connector, struct channel *channel) {
  void (*on_done)(void *, struct channel *, struct connector_failure) = connector->options.on_done;
  void *context = connector->options.context;
  struct connector_failure found = connector->found;
  connector_cancel(connector);
  on_done(context, channel, found);
}

static void advance(void *context);

static void on_attempt_open(void *context, struct channel *channel) {
  struct attempt *attempt = context;
  attempt->channel = NULL;
  conclude(attempt->connector, channel);
}

/* A Unix socket has no route that could be missing, so such an error is this process's own. */
static enum connector_outcome local_outcome_of(int why) {
  if (why == EACCES) return CONNECTOR_OTHER_PROGRAM;
  return outcome_of(why) == CONNECTOR_UNREACHABLE ? CONNECTOR_NO_RESOURCES : outcome_of(why);
}

static void on_attempt_end(void *context, int why) {
  struct attempt *attempt = context;
  attempt->channel = NULL;
  struct connector *connector = attempt->connector;
  connector->found_release_0_1 |= why == CHANNEL_NO_JOBS;
  /* Release 0.1 with another key is most likely another job. */
  if (why == CHANNEL_WRONG_KEY && connector->without_job) why = CHANNEL_JUNK;
  bool local = attempt == &connector->attempts[0];
  note(connector, local ? local_outcome_of(why) : outcome_of(why), why > 0 ? why : 0);
  connector->next_target_ns = 0;
  advance(connector);
}

static bool start_attempt(struct connector *connector, struct attempt *attempt, int socket) {
  static const struct channel_handlers handlers = {.on_open = on_attempt_open,
                                                   .on_end = on_attempt_end};
  attempt->connector = connector;
  attempt->channel =
      channel_open(connector->loop, socket, HANDSHAKE_CLIENT, &connector->options.key,
                   connector->without_job ? NULL : &connector->options.job, &handlers, attempt);
  if (!attempt->channel) note(connector, CONNECTOR_NO_RESOURCES, ENOMEM);
  return attempt->channel != NULL;
}

static void start_round(struct connector *connector) {
  connector->in_round = true;
  connector->without_job = connector->found_release_0_1 && connector->options.accept_release_0_1;
  connector->found_release_0_1 = false;
  connector->found = (struct connector_failure){CONNECTOR_SILENT, 0};
  connector->targets = connector->options.endpoint;
  connector->next_target = 0;
  connector->next_target_ns = 0;
  connector->connect_deadline_ns = deadline_after(
      connector->options.is_brief
          ? late_address_limit_ns + (connector->targets.count > 1 ? all_started_ns : 0)
          : connect_limit_ns);

  bool skips_local = connector->options.speculative && connector->targets.count > 0;
  int socket = skips_local ? -1 : endpoint_connect_local(&connector->targets);
  int code = skips_local ? ECONNREFUSED : errno;
  if (socket >= 0 || (code != ECONNREFUSED && code != EACCES)) {
    connector->targets.count = 0;
  } else if (code == ECONNREFUSED && !connector->options.wait_for_listener) {
    /* The listener is not in this network namespace. An address that this host has too, such as
     * that of a container bridge, would lead to some other program. */
    endpoint_keep(&connector->targets, false);
  }
  endpoint_add_scopes(&connector->targets);
  if (socket >= 0)
    start_attempt(connector, &connector->attempts[0], socket);
  else if (connector->targets.count == 0)
    note(connector, local_outcome_of(code), code);
}

static void start_due_target(struct connector *connector) {
  while (connector->next_target < connector->targets.count &&
         clock_now_ns() >= connector->next_target_ns) {
    union address address = connector->targets.addresses[connector->next_target++];
    address_set_port(&address, connector->targets.port);
    int socket = endpoint_connect_tcp(&address, connector->options.ports);
    if (socket < 0)
      note(connector, outcome_of(errno), errno);
    else if (start_attempt(connector, &connector->attempts[connector->next_target], socket))
      connector->next_target_ns =
          deadline_after(earlier(stagger_ns, all_started_ns / connector->targets.count));
  }
}

/* Returns whether any attempt is still under way. One that has connected has no time limit, because
 * the listening process may be suspended. */
static bool drop_overdue_attempts(struct connector *connector) {
  bool overdue = clock_now_ns() >= connector->connect_deadline_ns, under_way = false;
  for (int i = 0; i < MAX_ATTEMPTS; i++) {
    struct channel **channel = &connector->attempts[i].channel;
    if (*channel && overdue && !channel_has_sent(*channel)) {
      channel_close(*channel);
      *channel = NULL;
    }
    under_way |= *channel != NULL;
  }
  return under_way;
}

static bool is_final(const struct connector_options *options, enum connector_outcome outcome) {
  if (outcome >= CONNECTOR_STALLED) return outcome > CONNECTOR_STALLED;
  return !options->wait_for_listener && !(options->wait_for_route && outcome < CONNECTOR_ABSENT);
}

static void end_round(struct connector *connector) {
  if (is_final(&connector->options, connector->found.outcome)) {
    conclude(connector, NULL);
    return;
  }
  connector->in_round = false;
  connector->last_round = connector->found;
  timer_set(connector->timer, deadline_after(connector->pause_ns));
  uint64_t max_pause_ns = connector->options.speculative ? max_speculative_pause_ns
                          : connector->targets.count     ? max_remote_pause_ns
                                                         : max_local_pause_ns;
  connector->pause_ns = earlier(connector->pause_ns * 3 / 2 + NS_PER_MS / 2, max_pause_ns);
}

static void advance(void *context) {
  struct connector *connector = context;
  start_due_target(connector);
  bool untried = connector->next_target < connector->targets.count;
  if (!drop_overdue_attempts(connector) && !untried) {
    end_round(connector);
    return;
  }
  uint64_t deadline_ns = connector->connect_deadline_ns;
  if (deadline_ns <= clock_now_ns()) deadline_ns = deadline_after(late_address_limit_ns);
  timer_set(connector->timer, untried ? connector->next_target_ns : deadline_ns);
}

static void on_timer(void *context) {
  struct connector *connector = context;
  if (!connector->in_round) start_round(connector);
  advance(connector);
}

struct connector *connector_start(struct loop *loop, const struct connector_options *options) {
  struct connector *connector = malloc(sizeof *connector);
  if (!connector) return NULL;
  *connector = (struct connector){.loop = loop, .options = *options};
  connector->timer = timer_open(loop, on_timer, connector);
  if (!connector->timer) {
    connector_cancel(connector);
    return NULL;
  }
  if (options->speculative) {
    connector->pause_ns = first_speculative_pause_ns;
  } else {
    start_round(connector);
    start_due_target(connector);
  }
  timer_set(connector->timer, deadline_after(connector->pause_ns));
  return connector;
}

bool connector_is_answered(struct connector *connector) {
  bool answered = false;
  for (int i = 0; i < MAX_ATTEMPTS; i++) {
    struct channel *channel = connector->attempts[i].channel;
    answered |= channel && channel_has_sent(channel) && channel_is_answered(channel);
  }
  return answered;
}

struct connector_failure connector_progress(const struct connector *connector) {
  if (clock_now_ns() < connector->other_program_until_ns)
    return (struct connector_failure){CONNECTOR_OTHER_PROGRAM, 0};
  bool connected = false;
  for (int i = 0; i < MAX_ATTEMPTS; i++)
    connected |= connector->attempts[i].channel && channel_has_sent(connector->attempts[i].channel);
  if (connected && connector->found.outcome < CONNECTOR_STALLED)
    return (struct connector_failure){CONNECTOR_STALLED, 0};
  return connector->found.outcome > connector->last_round.outcome ? connector->found
                                                                  : connector->last_round;
}

struct error_text connector_explain(struct connector_failure failure) {
  struct error_text reason;
  char buffer[128];
  const char *fix = "choose the interface with MCCL_SOCKET_IFNAME, or open MCCL_PORT_RANGE for TCP "
                    "in the firewall";
  if (failure.code == EPERM || failure.code == ENOSYS)
    fix = "a seccomp filter or a firewall on this host forbids the connection";
  switch (failure.outcome) {
  case CONNECTOR_SILENT: error_text_set(&reason, "no answer; %s", fix); break;
  case CONNECTOR_UNREACHABLE:
    error_text_set(&reason, "%s; %s", strerror_r(failure.code, buffer, sizeof buffer), fix);
    break;
  case CONNECTOR_ABSENT: error_text_set(&reason, "nothing listens there"); break;
  case CONNECTOR_OTHER_PROGRAM:
    error_text_set(&reason, "another job, program or user listens there");
    break;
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
