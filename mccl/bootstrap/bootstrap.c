#include "mccl/bootstrap/bootstrap.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "mccl/bootstrap/bootstrap_private.h"
#include "mccl/bootstrap/rendezvous_thread.h"
#include "mccl/oob/listener.h"
#include "mccl/oob/rank_names.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

/* Longer than a failed server keeps listening. */
static const uint64_t linger_limit_ns = 1500 * NS_PER_MS;
/* An interrupted rank waits only long enough to tell the ranks that are connected. */
static const uint64_t interrupted_limit_ns = 100 * NS_PER_MS;
/* The wait for the previous communicator's server to end, before the next attempt. */
static const uint64_t retry_pause_ns = 20 * NS_PER_MS;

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
    result = bootstrap_wait_for(bootstrap, retry_pause_ns);
    if (result != mcclSuccess) return result;
  }
}

static mcclResult_t connect_and_join(struct bootstrap *bootstrap) {
  mcclResult_t result = listener_check_room("connect to the rendezvous server");
  while (result == mcclSuccess && !bootstrap->joined) {
    bootstrap->retry = false;
    upstream_search(bootstrap);
    result = bootstrap_await_reply(bootstrap, &bootstrap->join_limit);
    if (bootstrap->retry) result = bootstrap_wait_for(bootstrap, retry_pause_ns);
  }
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
  mcclResult_t result =
      bootstrap_address_of_id(&bootstrap->rendezvous, options->id, options->settings);
  /* A server of an earlier release would refuse the job's id before naming its version. */
  if (options->role == ROLE_FOUNDER) bootstrap->rendezvous.job = (struct job_id){0};
  return result;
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
                                    .timeout_ns = options->timeout_ns,
                                    .role = (int)options->role};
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
  membership->server_rank = bootstrap->welcome.server_rank < 0 ? 0 : bootstrap->welcome.server_rank;
  if (bootstrap->channel) membership->round_trip_ns = channel_round_trip_ns(bootstrap->channel);
  membership->server_dialled = bootstrap->dialled_address;
  membership->server_address = bootstrap->welcome.route;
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
  made->silence_limit = countdown_start(options->settings->host_timeout_ns);
  countdown_charge(&made->join_limit, NEVER_NS);
  fork_guard_hold();
  if (result == mcclSuccess) result = join(made, membership);
  fork_guard_release();
  /* After this barrier no relay listens any more, so their ports are free for the control plane. */
  if (result == mcclSuccess && made->options.ranks > MAX_RANKS_WITHOUT_RELAYS)
    result = bootstrap_all_gather(made, NULL, NULL, 0);
  made->options.id = NULL;
  made->options.settings = NULL;
  if (result == mcclSuccess) *bootstrap = made;
  if (result != mcclSuccess) bootstrap_leave(made, result);
  return result;
}

mcclResult_t bootstrap_all_gather(struct bootstrap *bootstrap, const void *mine, void *all,
                                  size_t bytes) {
  assert(bytes <= PART_MAX_BYTES);
  if (bootstrap->failure.code != mcclSuccess) return bootstrap_result(bootstrap);
  uint8_t nothing;
  bootstrap->all = bytes ? all : &nothing;
  bootstrap->missing_bytes = bytes * (size_t)bootstrap->options.ranks;
  fork_guard_hold();
  channel_send(bootstrap->channel,
               &(struct message){MESSAGE_GATHER_PART, .payload = {mine, bytes}});
  struct countdown limit = countdown_start(bootstrap->options.timeout_ns);
  mcclResult_t result = bootstrap_await_reply(bootstrap, &limit);
  fork_guard_release();
  bootstrap->all = NULL;
  return result;
}

mcclResult_t bootstrap_poll(struct bootstrap *bootstrap, uint64_t span_ns) {
  fork_guard_hold();
  mcclResult_t result = bootstrap_wait_for(bootstrap, span_ns);
  fork_guard_release();
  return result;
}

mcclResult_t bootstrap_relay(struct bootstrap *bootstrap) {
  return relay_has_children(bootstrap->relay) ? bootstrap_poll(bootstrap, 0) : mcclSuccess;
}

uint64_t bootstrap_timeout_ns(const struct bootstrap *bootstrap) {
  return bootstrap->options.timeout_ns;
}

/* The children get what the server would tell them, unless they have had their last message. */
static void leave_children(struct bootstrap *bootstrap, struct message final_message) {
  bool failed = final_message.type == MESSAGE_FAILURE;
  if (failed) {
    struct error cause = final_message.failure;
    struct rank_text name = rank_name(bootstrap->options.rank, &bootstrap->hello.process);
    struct error_text told;
    error_text_set(&told, "%s gave up: %s", name.text, cause.text);
    final_message.failure = (struct error){.code = mcclRemoteError};
    snprintf(final_message.failure.text, sizeof final_message.failure.text, "%s", told.text);
  }
  relay_send_down(bootstrap->relay, &final_message);
  struct countdown limit =
      countdown_start(failed ? interrupted_limit_ns : bootstrap->options.timeout_ns);
  while (!relay_is_flushed(bootstrap->relay) && countdown_left(&limit) > 0) {
    bootstrap->has_news = false;
    uint64_t deadline_ns = deadline_after(earlier(limit.left_ns, COUNTDOWN_TICK_NS));
    if (loop_run(bootstrap->loop, &bootstrap->has_news, deadline_ns) != mcclSuccess) return;
  }
}

void bootstrap_leave(struct bootstrap *bootstrap, mcclResult_t outcome) {
  if (!bootstrap) return;
  struct message final_message = {.type =
                                      outcome == mcclSuccess ? MESSAGE_GOODBYE : MESSAGE_FAILURE,
                                  .failure = error_capture(outcome)};

  fork_guard_hold();
  upstream_send(bootstrap, &final_message);
  channel_close(bootstrap->channel);
  bootstrap->channel = NULL;
  rendezvous_search_cancel(bootstrap->search);
  upstream_cancel_move(bootstrap);
  if (relay_has_children(bootstrap->relay)) leave_children(bootstrap, final_message);
  relay_close(bootstrap->relay);
  loop_close(bootstrap->loop);
  fork_guard_release();

  uint64_t limit_ns = outcome == mcclSuccess           ? bootstrap->options.timeout_ns
                      : bootstrap->options.is_voted_on ? 0
                      : bootstrap->interrupted         ? interrupted_limit_ns
                                                       : linger_limit_ns;
  /* A server that never got rank 0's hello would keep the address from rank 0's next attempt. */
  if (bootstrap->started_server && !bootstrap->said_hello)
    rendezvous_thread_cancel(&bootstrap->rendezvous.endpoint);
  else if (bootstrap->said_hello || bootstrap->failure.code != mcclSuccess)
    rendezvous_thread_await(&bootstrap->rendezvous.endpoint, deadline_after(limit_ns));
  keys_wipe(bootstrap, sizeof *bootstrap);
  free(bootstrap);
}
