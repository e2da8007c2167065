#include "mccl/bootstrap/bootstrap.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mccl/bootstrap/rendezvous_search.h"
#include "mccl/bootstrap/rendezvous_thread.h"
#include "mccl/oob/countdown.h"
#include "mccl/oob/listener.h"
#include "mccl/oob/rank_names.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

/* The rendezvous server enforces the ranks' deadlines, because only it can say which ranks are
 * missing. A rank waits this much longer, to receive that message. */
static const uint64_t server_grace_ns = 500 * NS_PER_MS;
/* Longer than a failed server keeps listening. */
static const uint64_t linger_limit_ns = 1500 * NS_PER_MS;
/* An interrupted rank waits only long enough to tell the ranks that are connected. */
static const uint64_t interrupted_limit_ns = 100 * NS_PER_MS;
static const uint64_t retry_pause_ns = 20 * NS_PER_MS;
/* While a rank waits for rank 0, that host's name may appear, or move to another address. */
static const uint64_t unresolved_pause_ns = 250 * NS_PER_MS;
static const uint64_t resolved_pause_ns = 2 * NS_PER_S;

struct bootstrap {
  struct bootstrap_options options; /* with rank and ranks filled in, and without the id */
  struct port_range ports;
  struct rendezvous_address rendezvous;
  struct hello hello;
  struct countdown join_limit;
  uint64_t next_hook_ns, resolved_ns;
  bool interrupted;
  bool started_server, said_hello;

  struct loop *loop;
  struct rendezvous_search *search;
  struct channel *channel;
  union address own_address;
  struct error failure; /* the first failure */
  bool replied;         /* the awaited reply has come */
  bool has_news;        /* since the turn began, there has been that reply or a failure */
  bool retry;
  bool joined;
  struct welcome welcome;
  uint8_t *all; /* where the rest of an all-gather goes; NULL between them */
  size_t missing_bytes;
};

/* Records this thread's error message, unless something failed before. */
static void fail(struct bootstrap *bootstrap, mcclResult_t code) {
  if (bootstrap->failure.code == mcclSuccess) bootstrap->failure = error_capture(code);
  bootstrap->has_news = true;
}

static mcclResult_t result_so_far(const struct bootstrap *bootstrap) {
  return bootstrap->failure.code == mcclSuccess ? mcclSuccess : error_rethrow(&bootstrap->failure);
}

/* Names the process that runs the rendezvous server. */
static struct rank_text server_name(const struct bootstrap *bootstrap) {
  struct rank_text name = {"the process that made the unique id"};
  int rank = bootstrap->rendezvous.recurring ? 0 : bootstrap->welcome.server_rank;
  if (rank >= 0) snprintf(name.text, sizeof name.text, "rank %d", rank);
  return name;
}

static void take_result(struct bootstrap *bootstrap, struct payload piece) {
  memcpy(bootstrap->all, piece.bytes, piece.size);
  bootstrap->missing_bytes -= piece.size;
  bootstrap->replied = bootstrap->missing_bytes == 0;
  bootstrap->all = bootstrap->replied ? NULL : bootstrap->all + piece.size;
}

static void on_message(void *context, const struct message *message) {
  struct bootstrap *bootstrap = context;
  if (message->type == MESSAGE_WELCOME && !bootstrap->joined) {
    bootstrap->welcome = message->welcome;
    bootstrap->joined = bootstrap->replied = true;
  } else if (message->type == MESSAGE_RETRY && !bootstrap->joined) {
    channel_close(bootstrap->channel);
    bootstrap->channel = NULL;
    bootstrap->retry = bootstrap->replied = true;
  } else if (message->type == MESSAGE_GATHER_RESULT && bootstrap->all &&
             message->payload.size <= bootstrap->missing_bytes) {
    take_result(bootstrap, message->payload);
  } else if (message->type == MESSAGE_FAILURE) {
    fail(bootstrap, error_rethrow(&message->failure));
  } else if (message->type == MESSAGE_GOODBYE) {
    /* This is recorded without being logged, because a goodbye often follows the last reply, and
     * start-up then succeeds. */
    static const struct error ended = {.code = mcclRemoteError,
                                       .text = "another rank ended start-up before this one"};
    if (bootstrap->failure.code == mcclSuccess) bootstrap->failure = ended;
  } else {
    fail(bootstrap,
         error_raise(mcclInternalError, "the rendezvous server sent an unexpected message"));
  }
  bootstrap->has_news |= bootstrap->replied || bootstrap->failure.code != mcclSuccess;
}

static void on_end(void *context, int why) {
  (void)why;
  struct bootstrap *bootstrap = context;
  bootstrap->channel = NULL;
  if (bootstrap->failure.code != mcclSuccess) return;
  fail(bootstrap, error_raise(mcclRemoteError, "%s died or left during start-up",
                              server_name(bootstrap).text));
}

static const char *advice_for_absent_server(const struct rendezvous_address *rendezvous) {
  if (rendezvous->advice) return rendezvous->advice;
  if (rendezvous->recurring)
    return "see that rank 0 starts, with the same MASTER_ADDR, MASTER_PORT, MCCL_JOB_ID and "
           "launcher";
  if (rendezvous->endpoint.count == 0)
    return "the id has been used, or comes from a host with no network interface that is up";
  return "it has exited, or the id has expired or been used: an id makes one communicator";
}

static mcclResult_t cannot_reach(const struct bootstrap *bootstrap, mcclResult_t code,
                                 struct connector_failure failure) {
  const struct rendezvous_address *rendezvous = &bootstrap->rendezvous;
  const char *timed_out = code == mcclTimeout ? "start-up timed out: " : "";
  if (code == mcclTimeout && rendezvous->master.name[0] && rendezvous->endpoint.count == 0)
    return error_raise(code, "%s%s", timed_out, rendezvous->master.failure.text);
  bool absent = failure.outcome == CONNECTOR_ABSENT || failure.outcome == CONNECTOR_OTHER_PROGRAM;
  char later[sizeof " or the next -2147483648 ports"] = "";
  if (rendezvous->port_count > 1 && !rendezvous->is_own)
    snprintf(later, sizeof later, " or the next %d ports", rendezvous->port_count - 1);
  return error_raise(code, "%srank %d cannot join %s at %s%s: %s%s%s", timed_out,
                     bootstrap->options.rank, server_name(bootstrap).text,
                     endpoint_format(&rendezvous->endpoint).text, later,
                     connector_explain(failure).text, absent ? "; " : "",
                     absent ? advice_for_absent_server(rendezvous) : "");
}

static void on_connected(void *context, struct channel *channel, struct connector_failure failure) {
  static const struct channel_handlers handlers = {.on_message = on_message, .on_end = on_end};
  struct bootstrap *bootstrap = context;
  bootstrap->search = NULL;
  bootstrap->channel = channel;
  if (!channel) {
    mcclResult_t code = failure.outcome == CONNECTOR_WRONG_KEY      ? mcclInvalidUsage
                        : failure.outcome == CONNECTOR_NO_RESOURCES ? mcclSystemError
                                                                    : mcclRemoteError;
    fail(bootstrap, cannot_reach(bootstrap, code, failure));
    return;
  }
  channel_set_handlers(channel, &handlers, bootstrap);
  bootstrap->said_hello = true;
  bootstrap->own_address = *channel_own_address(channel);
  bootstrap->hello.remaining_ns = countdown_left(&bootstrap->join_limit);
  channel_send(channel, &(struct message){.type = MESSAGE_HELLO, .hello = bootstrap->hello});
}

/* Runs the loop until there is news, for `span_ns` at most, and then the hook if it is due. */
static void turn(struct bootstrap *bootstrap, uint64_t span_ns) {
  _Static_assert(WAITING_HOOK_INTERVAL_NS <= COUNTDOWN_TICK_NS, "turns are short enough");
  struct waiting_hook hook = bootstrap->options.waiting;
  uint64_t deadline_ns = earlier(deadline_after(span_ns), bootstrap->next_hook_ns);
  bootstrap->has_news = false;
  fail(bootstrap, loop_run(bootstrap->loop, &bootstrap->has_news, deadline_ns));
  if (clock_now_ns() < bootstrap->next_hook_ns) return;
  bootstrap->next_hook_ns = deadline_after(WAITING_HOOK_INTERVAL_NS);
  if (!hook.check || bootstrap->failure.code != mcclSuccess) return;
  fork_guard_release();
  mcclResult_t result = hook.check(hook.context);
  fork_guard_hold();
  bootstrap->interrupted = result != mcclSuccess;
  fail(bootstrap, result);
}

static mcclResult_t wait_for(struct bootstrap *bootstrap, uint64_t span_ns) {
  struct countdown pause = countdown_start(span_ns);
  do turn(bootstrap, pause.left_ns);
  while (bootstrap->failure.code == mcclSuccess && countdown_left(&pause) > 0);
  return result_so_far(bootstrap);
}

static void start_search(struct bootstrap *bootstrap) {
  rendezvous_search_cancel(bootstrap->search);
  bootstrap->search = rendezvous_search_start(bootstrap->loop, &bootstrap->rendezvous,
                                              bootstrap->ports, on_connected, bootstrap);
  if (!bootstrap->search) fail(bootstrap, error_no_memory());
}

static void resolve_again_if_due(struct bootstrap *bootstrap) {
  struct rendezvous_address *rendezvous = &bootstrap->rendezvous;
  uint64_t pause_ns = rendezvous->endpoint.count ? resolved_pause_ns : unresolved_pause_ns;
  if (!rendezvous->master.name[0] || rendezvous->is_own ||
      clock_now_ns() - bootstrap->resolved_ns < pause_ns)
    return;
  fork_guard_release();
  bool changed = master_address_resolve(&rendezvous->master, &rendezvous->endpoint);
  fork_guard_hold();
  /* Count all of that time, so that a slow name server is not taken for a suspended process. */
  countdown_charge(&bootstrap->join_limit, NEVER_NS);
  bootstrap->resolved_ns = clock_now_ns();
  if (changed && !fork_guard_is_exiting()) start_search(bootstrap);
}

/* A reply counts even if the server closed right after sending it. */
static mcclResult_t await_reply(struct bootstrap *bootstrap, struct countdown *limit) {
  bootstrap->replied = false;
  while (!bootstrap->replied && bootstrap->failure.code == mcclSuccess &&
         countdown_left(limit) > 0) {
    if (bootstrap->search) resolve_again_if_due(bootstrap);
    turn(bootstrap, limit->left_ns);
  }
  struct countdown grace = countdown_start(server_grace_ns);
  while (!bootstrap->replied && bootstrap->failure.code == mcclSuccess) {
    if (bootstrap->search)
      fail(bootstrap,
           cannot_reach(bootstrap, mcclTimeout, rendezvous_search_progress(bootstrap->search)));
    else if (countdown_left(&grace) > 0)
      turn(bootstrap, grace.left_ns);
    else
      fail(bootstrap, error_raise(mcclTimeout, "start-up timed out: %s has stopped answering",
                                  server_name(bootstrap).text));
  }
  return bootstrap->replied ? mcclSuccess : result_so_far(bootstrap);
}

static mcclResult_t explain_taken(const struct bootstrap *bootstrap, mcclResult_t code) {
  if (code == mcclInvalidUsage)
    return error_raise(code, "two processes claim rank 0 on this host: give each its own rank, and "
                             "each job its own MASTER_PORT or MCCL_JOB_ID");
  return error_raise(mcclInvalidUsage,
                     "rank 0 has no port for the rendezvous, because %s: choose another %s",
                     error_message(), bootstrap->ports.low ? "MCCL_PORT_RANGE" : "MASTER_PORT");
}

/* The previous server may still be listening, in this process or in one that this process replaces,
 * so a taken address is retried for a while. */
static mcclResult_t start_server(struct bootstrap *bootstrap) {
  struct countdown linger_limit = countdown_start(linger_limit_ns);
  for (;;) {
    bool taken;
    mcclResult_t result =
        rendezvous_thread_start(&bootstrap->rendezvous, bootstrap->options.timeout_ns, &taken);
    bootstrap->started_server = result == mcclSuccess;
    if (!taken) return result;
    if (countdown_left(&linger_limit) == 0 || countdown_left(&bootstrap->join_limit) == 0)
      return explain_taken(bootstrap, result);
    result = wait_for(bootstrap, retry_pause_ns);
    if (result != mcclSuccess) return result;
  }
}

static mcclResult_t connect_and_join(struct bootstrap *bootstrap) {
  mcclResult_t result = listener_check_room("connect to the rendezvous server");
  while (result == mcclSuccess && !bootstrap->joined) {
    bootstrap->retry = false;
    start_search(bootstrap);
    result = await_reply(bootstrap, &bootstrap->join_limit);
    if (bootstrap->retry) result = wait_for(bootstrap, retry_pause_ns);
  }
  return result;
}

static mcclResult_t rendezvous_address_of_id(struct rendezvous_address *rendezvous,
                                             const mcclUniqueId *bytes,
                                             const struct settings *settings) {
  struct unique_id id;
  mcclResult_t result = unique_id_parse(&id, bytes);
  if (result == mcclSuccess) result = rendezvous_address_from_id(rendezvous, &id, settings);
  keys_wipe(&id, sizeof id);
  return result;
}

static mcclResult_t find_rendezvous(struct bootstrap *bootstrap) {
  struct bootstrap_options *options = &bootstrap->options;
  if (!options->id) {
    struct launch launch;
    mcclResult_t result = launcher_read(&launch);
    if (result != mcclSuccess) return result;
    options->rank = launch.rank;
    options->ranks = launch.ranks;
    return rendezvous_address_from_launch(&bootstrap->rendezvous, &launch, options->settings);
  }
  assert(options->rank >= 0 && options->rank < options->ranks && options->ranks <= MCCL_MAX_RANKS);
  return rendezvous_address_of_id(&bootstrap->rendezvous, options->id, options->settings);
}

static mcclResult_t join(struct bootstrap *bootstrap, struct membership *membership) {
  const struct bootstrap_options *options = &bootstrap->options;
  bootstrap->hello = (struct hello){.version = HELLO_VERSION,
                                    .rank = options->rank,
                                    .process = process_name_own(),
                                    .ranks = options->ranks,
                                    .transport = (int)options->settings->transport,
                                    .algorithm = (int)options->settings->algorithm,
                                    .tile_bytes = options->settings->tile_bytes,
                                    .timeout_ns = options->timeout_ns};
  mcclResult_t result = loop_open(&bootstrap->loop);
  if (result == mcclSuccess && bootstrap->rendezvous.is_own) result = start_server(bootstrap);
  if (result == mcclSuccess) result = connect_and_join(bootstrap);
  if (result != mcclSuccess) return result;

  *membership = (struct membership){.rank = options->rank,
                                    .ranks = options->ranks,
                                    .secret = bootstrap->welcome.secret,
                                    .route = bootstrap->welcome.route,
                                    .one_machine = bootstrap->welcome.one_machine};
  const union address *own = &bootstrap->own_address;
  if (own->any.sa_family != AF_UNSPEC && !address_is_loopback(own)) membership->route = *own;
  return mcclSuccess;
}

mcclResult_t bootstrap_join(const struct bootstrap_options *options, struct bootstrap **bootstrap,
                            struct membership *membership) {
  *bootstrap = NULL;
  struct bootstrap *made = malloc(sizeof *made);
  if (!made) return error_no_memory();
  *made = (struct bootstrap){.options = *options,
                             .ports = options->settings->ports,
                             .join_limit = countdown_start(options->timeout_ns),
                             .next_hook_ns = deadline_after(WAITING_HOOK_INTERVAL_NS),
                             .welcome.server_rank = -1};
  mcclResult_t result = find_rendezvous(made);
  made->resolved_ns = clock_now_ns();
  countdown_charge(&made->join_limit, NEVER_NS);
  fork_guard_hold();
  if (result == mcclSuccess) result = join(made, membership);
  fork_guard_release();
  made->options.id = NULL;
  made->options.settings = NULL;
  if (result == mcclSuccess) *bootstrap = made;
  if (result != mcclSuccess) bootstrap_leave(made, result);
  return result;
}

mcclResult_t bootstrap_all_gather(struct bootstrap *bootstrap, const void *mine, void *all,
                                  size_t bytes) {
  assert(bytes <= PART_MAX_BYTES);
  if (bootstrap->failure.code != mcclSuccess) return result_so_far(bootstrap);
  uint8_t nothing;
  bootstrap->all = bytes ? all : &nothing;
  bootstrap->missing_bytes = bytes * (size_t)bootstrap->options.ranks;
  fork_guard_hold();
  channel_send(bootstrap->channel,
               &(struct message){MESSAGE_GATHER_PART, .payload = {mine, bytes}});
  struct countdown limit = countdown_start(bootstrap->options.timeout_ns);
  mcclResult_t result = await_reply(bootstrap, &limit);
  fork_guard_release();
  bootstrap->all = NULL;
  return result;
}

mcclResult_t bootstrap_poll(struct bootstrap *bootstrap, uint64_t span_ns) {
  fork_guard_hold();
  mcclResult_t result = wait_for(bootstrap, span_ns);
  fork_guard_release();
  return result;
}

uint64_t bootstrap_timeout_ns(const struct bootstrap *bootstrap) {
  return bootstrap->options.timeout_ns;
}

void bootstrap_leave(struct bootstrap *bootstrap, mcclResult_t outcome) {
  if (!bootstrap) return;
  struct message final_message = {.type =
                                      outcome == mcclSuccess ? MESSAGE_GOODBYE : MESSAGE_FAILURE,
                                  .failure = error_capture(outcome)};

  fork_guard_hold();
  if (bootstrap->channel) channel_send(bootstrap->channel, &final_message);
  channel_close(bootstrap->channel);
  rendezvous_search_cancel(bootstrap->search);
  loop_close(bootstrap->loop);
  fork_guard_release();

  uint64_t limit_ns = outcome == mcclSuccess   ? bootstrap->options.timeout_ns
                      : bootstrap->interrupted ? interrupted_limit_ns
                                               : linger_limit_ns;
  /* A server that never got rank 0's hello would keep the address from rank 0's next attempt. */
  if (bootstrap->started_server && !bootstrap->said_hello)
    rendezvous_thread_cancel(&bootstrap->rendezvous.endpoint);
  else if (bootstrap->said_hello || bootstrap->failure.code != mcclSuccess)
    rendezvous_thread_await(&bootstrap->rendezvous.endpoint, deadline_after(limit_ns));
  keys_wipe(bootstrap, sizeof *bootstrap);
  free(bootstrap);
}

mcclResult_t bootstrap_make_id(mcclUniqueId *id, const struct settings *settings, bool one_machine,
                               const union address *route, uint64_t timeout_ns) {
  struct unique_id made;
  struct rendezvous_address rendezvous;
  bool taken;
  mcclResult_t result = rendezvous_address_new(&rendezvous, &made, settings, one_machine, route);
  if (result == mcclSuccess) result = rendezvous_thread_start(&rendezvous, timeout_ns, &taken);
  if (result == mcclSuccess) {
    made.endpoint.port = rendezvous.endpoint.port;
    unique_id_encode(&made, id);
  }
  keys_wipe(&made, sizeof made);
  keys_wipe(&rendezvous, sizeof rendezvous);
  return result;
}

void bootstrap_cancel_id(const mcclUniqueId *id) {
  struct rendezvous_address rendezvous;
  if (rendezvous_address_of_id(&rendezvous, id, &(struct settings){0}) == mcclSuccess)
    rendezvous_thread_cancel(&rendezvous.endpoint);
  keys_wipe(&rendezvous, sizeof rendezvous);
}
