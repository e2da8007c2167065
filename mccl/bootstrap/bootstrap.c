#include "mccl/bootstrap/bootstrap.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mccl/bootstrap/rendezvous_thread.h"
#include "mccl/oob/connector.h"
#include "mccl/oob/listener.h"
#include "mccl/oob/rank_names.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

/* The meeting point keeps the ranks' deadlines, because it can say who is missing. A rank waits
 * this much longer for that. */
static const uint64_t verdict_grace_ns = 500 * NS_PER_MS;
/* Longer than a meeting that has failed stays open. */
static const uint64_t linger_limit_ns = 1500 * NS_PER_MS;
/* For a rank that was interrupted: enough to pass that on to those who are there. */
static const uint64_t hurried_limit_ns = 100 * NS_PER_MS;
static const uint64_t retry_pause_ns = 20 * NS_PER_MS;

struct bootstrap {
  struct bootstrap_options options; /* with rank and ranks filled in, and without the id */
  struct port_range ports;
  struct rendezvous_address venue;
  struct hello hello;
  uint64_t join_deadline_ns, next_hook_ns;
  bool interrupted;
  bool opened_meeting, said_hello;

  struct loop *loop;
  struct connector *dial;
  struct channel *channel;
  union address own_address;
  struct error failure; /* the first */
  bool answered;        /* what is being waited for has come */
  bool come_back;
  bool joined;
  struct welcome welcome;
  uint8_t *all; /* where the rest of an all-gather goes; NULL between them */
  size_t missing_bytes;
};

/* Keeps this thread's sentence, unless something failed before. */
static void fail(struct bootstrap *bootstrap, mcclResult_t code) {
  if (bootstrap->failure.code == mcclSuccess) bootstrap->failure = error_capture(code);
}

static mcclResult_t result_so_far(const struct bootstrap *bootstrap) {
  return bootstrap->failure.code == mcclSuccess ? mcclSuccess : error_rethrow(&bootstrap->failure);
}

/* Whose the meeting point is. */
static struct rank_text host_name(const struct bootstrap *bootstrap) {
  struct rank_text name = {"the process that made the unique id"};
  int rank = bootstrap->venue.recurring ? 0 : bootstrap->welcome.host_rank;
  if (rank >= 0) snprintf(name.text, sizeof name.text, "rank %d", rank);
  return name;
}

static void take_answer(struct bootstrap *bootstrap, struct payload piece) {
  memcpy(bootstrap->all, piece.bytes, piece.size);
  bootstrap->missing_bytes -= piece.size;
  bootstrap->answered = bootstrap->missing_bytes == 0;
  bootstrap->all = bootstrap->answered ? NULL : bootstrap->all + piece.size;
}

static void on_message(void *context, const struct message *message) {
  struct bootstrap *bootstrap = context;
  if (message->type == MESSAGE_WELCOME && !bootstrap->joined) {
    bootstrap->welcome = message->welcome;
    bootstrap->joined = bootstrap->answered = true;
  } else if (message->type == MESSAGE_COME_BACK && !bootstrap->joined) {
    channel_close(bootstrap->channel);
    bootstrap->channel = NULL;
    bootstrap->come_back = bootstrap->answered = true;
  } else if (message->type == MESSAGE_ANSWER && bootstrap->all &&
             message->payload.size <= bootstrap->missing_bytes) {
    take_answer(bootstrap, message->payload);
  } else if (message->type == MESSAGE_FAILURE) {
    fail(bootstrap, error_rethrow(&message->failure));
  } else if (message->type == MESSAGE_GOODBYE) {
    /* Not raised: it often follows the last answer, and start-up then succeeds. */
    static const struct error ended = {mcclRemoteError,
                                       "another rank ended start-up before this one"};
    if (bootstrap->failure.code == mcclSuccess) bootstrap->failure = ended;
  } else {
    fail(bootstrap,
         error_raise(mcclInternalError, "the meeting point broke the order of start-up"));
  }
}

static void on_end(void *context, int why) {
  (void)why;
  struct bootstrap *bootstrap = context;
  bootstrap->channel = NULL;
  if (bootstrap->failure.code != mcclSuccess) return;
  fail(bootstrap,
       error_raise(mcclRemoteError, "%s died or left during start-up", host_name(bootstrap).text));
}

static mcclResult_t cannot_reach(const struct bootstrap *bootstrap, mcclResult_t code,
                                 struct connector_failure failure) {
  const char *mend = "";
  if (failure.outcome == CONNECTOR_ABSENT)
    mend =
        bootstrap->venue.recurring
            ? "; see that rank 0 starts, with the same MASTER_ADDR and MASTER_PORT"
            : "; it has exited, or the id has expired or been used: an id makes one communicator";
  return error_raise(code, "%srank %d cannot join %s at %s: %s%s",
                     code == mcclTimeout ? "start-up timed out: " : "", bootstrap->options.rank,
                     host_name(bootstrap).text, endpoint_format(&bootstrap->venue.endpoint).text,
                     connector_explain(failure).text, mend);
}

static void on_dialled(void *context, struct channel *channel, struct connector_failure failure) {
  static const struct channel_handlers handlers = {.on_message = on_message, .on_end = on_end};
  struct bootstrap *bootstrap = context;
  bootstrap->dial = NULL;
  bootstrap->channel = channel;
  if (!channel) {
    mcclResult_t code = failure.outcome == CONNECTOR_WRONG_KEY      ? mcclInvalidUsage
                        : failure.outcome == CONNECTOR_NO_RESOURCES ? mcclSystemError
                                                                    : mcclRemoteError;
    fail(bootstrap, cannot_reach(bootstrap, code, failure));
    return;
  }
  channel_hand_over(channel, &handlers, bootstrap);
  bootstrap->said_hello = true;
  bootstrap->own_address = *channel_own_address(channel);
  uint64_t deadline_ns = bootstrap->join_deadline_ns;
  bootstrap->hello.patience_ns = deadline_ns - earlier(deadline_ns, clock_now_ns());
  channel_send(channel, &(struct message){.type = MESSAGE_HELLO, .hello = bootstrap->hello});
}

/* One turn of the loop, and the hook if it is due. */
static void turn(struct bootstrap *bootstrap, uint64_t deadline_ns) {
  struct waiting_hook hook = bootstrap->options.waiting;
  if (hook.check) deadline_ns = earlier(deadline_ns, bootstrap->next_hook_ns);
  if (!loop_turn(bootstrap->loop, deadline_ns))
    fail(bootstrap, error_raise(mcclSystemError, "the process is exiting"));
  if (clock_now_ns() < bootstrap->next_hook_ns) return;
  bootstrap->next_hook_ns = deadline_after(WAITING_HOOK_INTERVAL_NS);
  if (!hook.check || bootstrap->failure.code != mcclSuccess) return;
  fork_guard_release();
  mcclResult_t result = hook.check(hook.context);
  fork_guard_hold();
  bootstrap->interrupted = result != mcclSuccess;
  fail(bootstrap, result);
}

static mcclResult_t wait_until(struct bootstrap *bootstrap, uint64_t deadline_ns) {
  do turn(bootstrap, deadline_ns);
  while (bootstrap->failure.code == mcclSuccess && clock_now_ns() < deadline_ns);
  return result_so_far(bootstrap);
}

/* An answer counts even if the meeting ended right after it. */
static mcclResult_t await_answer(struct bootstrap *bootstrap, uint64_t deadline_ns) {
  uint64_t last_ns = deadline_ns + earlier(verdict_grace_ns, NEVER_NS - deadline_ns);
  bootstrap->answered = false;
  while (!bootstrap->answered && bootstrap->failure.code == mcclSuccess) {
    uint64_t limit_ns = bootstrap->dial ? deadline_ns : last_ns;
    if (clock_now_ns() < limit_ns)
      turn(bootstrap, limit_ns);
    else if (bootstrap->dial)
      fail(bootstrap, cannot_reach(bootstrap, mcclTimeout, connector_progress(bootstrap->dial)));
    else
      fail(bootstrap, error_raise(mcclTimeout, "start-up timed out: %s has stopped answering",
                                  host_name(bootstrap).text));
  }
  return bootstrap->answered ? mcclSuccess : result_so_far(bootstrap);
}

/* The previous meeting may be lingering, here or in a process that this one replaces. */
static mcclResult_t open_meeting(struct bootstrap *bootstrap) {
  uint64_t deadline_ns = earlier(bootstrap->join_deadline_ns, deadline_after(linger_limit_ns));
  for (;;) {
    bool taken;
    mcclResult_t result =
        rendezvous_thread_start(&bootstrap->venue, bootstrap->options.timeout_ns, &taken);
    bootstrap->opened_meeting = result == mcclSuccess;
    if (!taken) return result;
    if (clock_now_ns() >= deadline_ns)
      return error_raise(mcclInvalidUsage,
                         "%s; either two processes claim rank 0, or another job or program is "
                         "there: choose another MASTER_PORT%s",
                         error_message(), bootstrap->ports.low ? " or MCCL_PORT_RANGE" : "");
    result = wait_until(bootstrap, deadline_after(retry_pause_ns));
    if (result != mcclSuccess) return result;
  }
}

static mcclResult_t take_seat(struct bootstrap *bootstrap) {
  struct connector_options dial = {.endpoint = bootstrap->venue.endpoint,
                                   .key = bootstrap->venue.key,
                                   .ports = bootstrap->ports,
                                   .patient = bootstrap->venue.recurring,
                                   .context = bootstrap,
                                   .on_done = on_dialled};
  mcclResult_t result = listener_check_room("connect to the meeting point");
  while (result == mcclSuccess && !bootstrap->joined) {
    bootstrap->come_back = false;
    bootstrap->dial = connector_start(bootstrap->loop, &dial);
    result =
        bootstrap->dial ? await_answer(bootstrap, bootstrap->join_deadline_ns) : error_no_memory();
    if (bootstrap->come_back) result = wait_until(bootstrap, deadline_after(retry_pause_ns));
  }
  keys_wipe(&dial.key, sizeof dial.key);
  return result;
}

static mcclResult_t rendezvous_address_of_id(struct rendezvous_address *venue,
                                             const mcclUniqueId *bytes,
                                             const struct settings *settings) {
  struct unique_id id;
  mcclResult_t result = unique_id_parse(&id, bytes);
  if (result == mcclSuccess) result = rendezvous_address_from_id(venue, &id, settings);
  keys_wipe(&id, sizeof id);
  return result;
}

static mcclResult_t find_venue(struct bootstrap *bootstrap) {
  struct bootstrap_options *options = &bootstrap->options;
  if (!options->id) {
    struct launch launch;
    mcclResult_t result = launcher_read(&launch);
    if (result != mcclSuccess) return result;
    options->rank = launch.rank;
    options->ranks = launch.ranks;
    return rendezvous_address_from_launch(&bootstrap->venue, &launch, options->settings);
  }
  assert(options->rank >= 0 && options->rank < options->ranks && options->ranks <= MCCL_MAX_RANKS);
  return rendezvous_address_of_id(&bootstrap->venue, options->id, options->settings);
}

static mcclResult_t join(struct bootstrap *bootstrap, struct membership *membership) {
  const struct bootstrap_options *options = &bootstrap->options;
  bootstrap->hello = (struct hello){.version = MCCL_VERSION_CODE,
                                    .rank = options->rank,
                                    .process = process_name_own(),
                                    .ranks = options->ranks,
                                    .transport = (int)options->settings->transport,
                                    .algorithm = (int)options->settings->algorithm,
                                    .tile_bytes = options->settings->tile_bytes,
                                    .timeout_ns = options->timeout_ns};
  mcclResult_t result = loop_open(&bootstrap->loop);
  if (result == mcclSuccess && bootstrap->venue.recurring && options->rank == 0)
    result = open_meeting(bootstrap);
  if (result == mcclSuccess) result = take_seat(bootstrap);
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
                             .join_deadline_ns = deadline_after(options->timeout_ns),
                             .next_hook_ns = deadline_after(WAITING_HOOK_INTERVAL_NS),
                             .welcome.host_rank = -1};
  mcclResult_t result = find_venue(made);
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
  channel_send(bootstrap->channel, &(struct message){MESSAGE_PART, .payload = {mine, bytes}});
  mcclResult_t result = await_answer(bootstrap, deadline_after(bootstrap->options.timeout_ns));
  fork_guard_release();
  bootstrap->all = NULL;
  return result;
}

mcclResult_t bootstrap_watch(struct bootstrap *bootstrap, uint64_t span_ns) {
  fork_guard_hold();
  mcclResult_t result = wait_until(bootstrap, deadline_after(span_ns));
  fork_guard_release();
  return result;
}

uint64_t bootstrap_timeout_ns(const struct bootstrap *bootstrap) {
  return bootstrap->options.timeout_ns;
}

void bootstrap_leave(struct bootstrap *bootstrap, mcclResult_t outcome) {
  if (!bootstrap) return;
  struct message last_word = {.type = outcome == mcclSuccess ? MESSAGE_GOODBYE : MESSAGE_FAILURE,
                              .failure = error_capture(outcome)};

  fork_guard_hold();
  if (bootstrap->channel) channel_send(bootstrap->channel, &last_word);
  channel_close(bootstrap->channel);
  connector_cancel(bootstrap->dial);
  loop_close(bootstrap->loop);
  fork_guard_release();

  uint64_t limit_ns = outcome == mcclSuccess   ? bootstrap->options.timeout_ns
                      : bootstrap->interrupted ? hurried_limit_ns
                                               : linger_limit_ns;
  /* A meeting that never heard of rank 0 would be in the way of its next one. */
  if (bootstrap->opened_meeting && !bootstrap->said_hello)
    rendezvous_thread_cancel(&bootstrap->venue.endpoint);
  else if (bootstrap->said_hello || bootstrap->failure.code != mcclSuccess)
    rendezvous_thread_await(&bootstrap->venue.endpoint, deadline_after(limit_ns));
  keys_wipe(bootstrap, sizeof *bootstrap);
  free(bootstrap);
}

mcclResult_t bootstrap_make_id(mcclUniqueId *id, const struct settings *settings, bool one_machine,
                               uint64_t timeout_ns) {
  struct unique_id made;
  struct rendezvous_address venue;
  bool taken;
  mcclResult_t result = rendezvous_address_invent(&venue, &made, settings, one_machine);
  if (result == mcclSuccess) result = rendezvous_thread_start(&venue, timeout_ns, &taken);
  if (result == mcclSuccess) {
    made.endpoint.port = venue.endpoint.port;
    unique_id_encode(&made, id);
  }
  keys_wipe(&made, sizeof made);
  keys_wipe(&venue, sizeof venue);
  return result;
}

void bootstrap_cancel_id(const mcclUniqueId *id) {
  struct rendezvous_address venue;
  if (rendezvous_address_of_id(&venue, id, &(struct settings){0}) == mcclSuccess)
    rendezvous_thread_cancel(&venue.endpoint);
  keys_wipe(&venue, sizeof venue);
}
