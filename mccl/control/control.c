#include "mccl/control/control.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mccl/base/thread.h"
#include "mccl/control/consensus_service.h"
#include "mccl/oob/rank_names.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

/* When a rank has gone, wait this long before repairing the ring and reporting it. By then an
 * orderly shutdown is over, and if the rank left because of a failure, the failure message has
 * arrived. */
static const uint64_t settle_ns = 100 * NS_PER_MS;
/* When stopping, the time allowed for finishing a flood, and again for the goodbyes. */
static const uint64_t stop_limit_ns = 200 * NS_PER_MS;
static const uint64_t start_poll_ns = 10 * NS_PER_MS;

static_assert(sizeof(struct control_report) == REPORT_WORDS * sizeof(uint64_t), "one message");

enum query_state { QUERY_NONE, QUERY_WANTED, QUERY_SENT };

struct control {
  int rank, ranks;
  pid_t process;
  struct control_hooks hooks;
  pthread_t thread;
  bool has_thread;
  atomic_int references;
  atomic_bool alone;
  struct loop *loop;
  struct consensus_service *service;

  /* Only the control thread uses these. */
  struct peers *peers;
  struct timer *settled;
  bool settling;
  struct message first_failure; /* a failure or a death; type 0 until then */
  uint8_t *queries;             /* an enum question for each rank */

  /* What other threads want, and what they wait for. */
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  struct error to_flood;
  struct rank_set to_ask;
  bool stopping;
  enum peer_state next_state; /* of the ring's next rank, for control_start */
  struct connector_failure next_failure;
};

static int next_in_ring(const struct control *control) {
  int rank = control->rank;
  do rank = (rank + 1) % control->ranks;
  while (rank != control->rank && peers_is_gone(control->peers, rank));
  return rank;
}

/* Each rank keeps a connection to the next one that is still there. */
static void repair_ring(struct control *control) {
  peers_connect(control->peers, next_in_ring(control));
}

static void settle_after(struct control *control, uint64_t span_ns) {
  if (!control->settling) timer_set(control->settled, deadline_after(span_ns));
  control->settling = span_ns <= settle_ns;
}

static void report(struct control *control, int rank, const struct control_report *report) {
  control->queries[rank] = QUERY_NONE;
  control->hooks.on_report(control->hooks.context, rank, report);
}

static void on_settled(void *context) {
  struct control *control = context;
  control->settling = false;
  repair_ring(control);
  control->alone = control->ranks > 1 && next_in_ring(control) == control->rank;
  for (int rank = 0; rank < control->ranks; rank++)
    if (control->queries[rank] != QUERY_NONE && peers_is_gone(control->peers, rank))
      report(control, rank, NULL);
}

static void send_query(struct control *control, int rank) {
  if (control->queries[rank] != QUERY_WANTED) return;
  if (peers_state(control->peers, rank) != PEER_CONNECTED) return;
  peers_send(control->peers, rank, &(struct message){.type = MESSAGE_QUERY});
  control->queries[rank] = QUERY_SENT;
}

static void ask(struct control *control, int rank) {
  if (rank == control->rank) {
    struct control_report own = {0};
    control->hooks.describe(control->hooks.context, &own);
    report(control, rank, &own);
    return;
  }
  if (control->queries[rank] == QUERY_NONE) control->queries[rank] = QUERY_WANTED;
  if (peers_is_gone(control->peers, rank)) settle_after(control, settle_ns);
  peers_connect(control->peers, rank);
  send_query(control, rank);
}

/* Floods a failure or a death, and returns whether it is the first. */
static bool flood(struct control *control, const struct message *failure) {
  bool first = control->first_failure.type == 0;
  if (first) control->first_failure = *failure;
  /* Every death is flooded, because ranks that recover need the full list. */
  if (first || failure->type == MESSAGE_DEATH) peers_broadcast(control->peers, failure);
  repair_ring(control);
  return first;
}

static void announce_death(struct control *control, int rank) {
  if (!flood(control, &(struct message){.type = MESSAGE_DEATH, .rank = rank})) return;
  struct control_address address = peers_address(control->peers, rank);
  struct error error = error_capture(error_raise(
      mcclRemoteError, "%s died: its connection closed without a goodbye; see its output for why",
      rank_name(rank, &address.process).text));
  error.is_death = true;
  error.dead_rank = rank;
  control->hooks.on_failure(control->hooks.context, &error);
}

static void on_peer_change(void *context, int rank) {
  struct control *control = context;
  enum peer_state state = peers_state(control->peers, rank);
  bool failed = control->first_failure.type != 0;
  if (state == PEER_CONNECTED) {
    if (failed) peers_send(control->peers, rank, &control->first_failure);
    send_query(control, rank);
  } else if (state == PEER_IDLE) {
    settle_after(control, PEERS_RECONNECT_PAUSE_NS + settle_ns);
  } else {
    consensus_service_note_gone(control->service, rank);
    if (state == PEER_DEAD) announce_death(control, rank);
    if (state == PEER_ABSENT || failed) repair_ring(control);
    settle_after(control, settle_ns);
  }
}

static void on_peer_message(void *context, int rank, const struct message *message) {
  struct control *control = context;
  struct control_report words = {0};
  switch (message->type) {
  case MESSAGE_FAILURE:
    if (flood(control, message))
      control->hooks.on_failure(control->hooks.context, &message->failure);
    break;
  case MESSAGE_DEATH:
    if (message->rank >= control->ranks || peers_state(control->peers, message->rank) == PEER_DEAD)
      break;
    peers_mark_dead(control->peers, message->rank);
    on_peer_change(control, message->rank);
    break;
  case MESSAGE_QUERY: {
    struct message reply = {.type = MESSAGE_REPORT};
    control->hooks.describe(control->hooks.context, &words);
    memcpy(reply.report, words.words, sizeof words.words);
    peers_send(control->peers, rank, &reply);
    break;
  }
  case MESSAGE_REPORT:
    memcpy(words.words, message->report, sizeof words.words);
    report(control, rank, &words);
    break;
  case MESSAGE_CONSENSUS:
    consensus_service_receive(control->service, rank, &message->consensus);
    break;
  default: break;
  }
}

/* Takes the other threads' requests and publishes the ring's state. It then acts without the mutex,
 * since hooks take locks of their own. Returns whether to keep running. */
static bool serve_requests(struct control *control) {
  int next = (control->rank + 1) % control->ranks;
  pthread_mutex_lock(&control->mutex);
  struct message failure = {.type = MESSAGE_FAILURE, .failure = control->to_flood};
  bool stopping = control->stopping;
  struct rank_set to_ask = control->to_ask;
  control->to_ask = (struct rank_set){0};
  control->next_state = peers_state(control->peers, next);
  control->next_failure = peers_connect_failure(control->peers, next);
  pthread_cond_broadcast(&control->changed);
  pthread_mutex_unlock(&control->mutex);

  if (failure.failure.code != mcclSuccess && !control->first_failure.type) flood(control, &failure);
  for (int rank = 0; rank < control->ranks; rank++)
    if (rank_set_has(&to_ask, rank)) ask(control, rank);
  return !stopping;
}

static bool flood_is_under_way(const struct control *control) {
  return control->first_failure.type != 0 &&
         peers_state(control->peers, next_in_ring(control)) == PEER_CONNECTING;
}

static void say_goodbye(struct control *control) {
  uint64_t deadline_ns = deadline_after(stop_limit_ns);
  while (flood_is_under_way(control) && clock_now_ns() < deadline_ns &&
         loop_turn(control->loop, deadline_ns))
    continue;
  timer_set(control->settled, NEVER_NS);
  peers_say_goodbye(control->peers);
  deadline_ns = deadline_after(stop_limit_ns);
  while (!peers_are_closed(control->peers) && clock_now_ns() < deadline_ns &&
         loop_turn(control->loop, deadline_ns))
    continue;
}

static void *run_control(void *argument) {
  struct control *control = argument;
  fork_guard_hold();
  if (!fork_guard_is_exiting()) repair_ring(control);
  while (!fork_guard_is_exiting() && serve_requests(control))
    loop_turn(control->loop, consensus_service_serve(control->service));
  consensus_service_stop(control->service);
  say_goodbye(control);
  fork_guard_leave_thread();
  return NULL;
}

static mcclResult_t cannot_reach_next(const struct control *control,
                                      struct connector_failure failure) {
  int next = (control->rank + 1) % control->ranks;
  struct control_address address = peers_address(control->peers, next);
  return error_raise(failure.outcome == CONNECTOR_NO_RESOURCES ? mcclSystemError : mcclRemoteError,
                     "rank %d cannot reach %s at %s: %s", control->rank,
                     rank_name(next, &address.process).text,
                     endpoint_format(&address.endpoint).text, connector_explain(failure).text);
}

static mcclResult_t await_ring(struct control *control, struct bootstrap *bootstrap) {
  /* Give up before the other ranks time out, so that they are told the cause. */
  uint64_t deadline_ns = deadline_after(bootstrap_timeout_ns(bootstrap) / 4 * 3);
  for (;;) {
    uint64_t poll_ns = deadline_after(start_poll_ns);
    pthread_mutex_lock(&control->mutex);
    while (control->next_state == PEER_CONNECTING &&
           thread_cond_wait(&control->changed, &control->mutex, poll_ns))
      continue;
    enum peer_state state = control->next_state;
    struct connector_failure failure = control->next_failure;
    pthread_mutex_unlock(&control->mutex);
    if (state == PEER_CONNECTED) return mcclSuccess;

    /* If that rank has gone, the rendezvous server knows why. */
    bool give_up = state != PEER_CONNECTING || clock_now_ns() >= deadline_ns;
    mcclResult_t result = bootstrap_poll(bootstrap, state >= PEER_ABSENT ? 5 * settle_ns : 0);
    if (result != mcclSuccess) return result;
    if (give_up) return cannot_reach_next(control, failure);
    loop_wake(control->loop);
  }
}

static mcclResult_t open_peers(struct control *control, const struct membership *membership,
                               const struct settings *settings,
                               uint8_t address[CONTROL_ADDRESS_BYTES]) {
  struct peers_handlers handlers = {control, on_peer_change, on_peer_message};
  fork_guard_hold();
  mcclResult_t result = loop_open(&control->loop);
  if (result == mcclSuccess) control->settled = timer_open(control->loop, on_settled, control);
  if (result == mcclSuccess && !(control->settled && control->queries)) result = error_no_memory();
  if (result == mcclSuccess)
    result = peers_open(control->loop, membership, settings, &handlers, address, &control->peers);
  if (result == mcclSuccess)
    control->service =
        consensus_service_open(control->loop, control->peers, control->rank, control->ranks);
  if (result == mcclSuccess && !control->service) result = error_no_memory();
  fork_guard_release();
  return result;
}

static mcclResult_t exchange_addresses(struct control *control, struct bootstrap *bootstrap,
                                       const uint8_t address[CONTROL_ADDRESS_BYTES]) {
  uint8_t *addresses = malloc((size_t)control->ranks * CONTROL_ADDRESS_BYTES);
  if (!addresses) return error_no_memory();
  mcclResult_t result = bootstrap_all_gather(bootstrap, address, addresses, CONTROL_ADDRESS_BYTES);
  if (result == mcclSuccess) return peers_take_addresses(control->peers, addresses);
  free(addresses);
  return result;
}

mcclResult_t control_start(struct bootstrap *bootstrap, const struct membership *membership,
                           const struct settings *settings, const struct control_hooks *hooks,
                           struct control **control) {
  *control = NULL;
  struct control *made = malloc(sizeof *made);
  if (!made) return error_no_memory();
  *made = (struct control){.rank = membership->rank,
                           .ranks = membership->ranks,
                           .process = getpid(),
                           .references = 1,
                           .hooks = *hooks,
                           .queries = calloc((size_t)membership->ranks, sizeof *made->queries),
                           .next_state = PEER_CONNECTING};
  pthread_mutex_init(&made->mutex, NULL);
  thread_cond_init(&made->changed);

  uint8_t address[CONTROL_ADDRESS_BYTES];
  mcclResult_t result = open_peers(made, membership, settings, address);
  if (result == mcclSuccess) result = exchange_addresses(made, bootstrap, address);
  if (result == mcclSuccess)
    result = thread_start(&made->thread, "mccl-control", run_control, made);
  made->has_thread = result == mcclSuccess;
  if (result == mcclSuccess && made->ranks > 1) result = await_ring(made, bootstrap);
  if (result == mcclSuccess) result = bootstrap_all_gather(bootstrap, NULL, NULL, 0);
  if (result == mcclSuccess) *control = made;
  if (result != mcclSuccess) control_stop(made);
  return result;
}

/* Returns false in a forked child, where the mutex may stay locked for ever and the loop is
 * closed. */
static bool begin_request(struct control *control) {
  if (!control || control->process != getpid()) return false;
  pthread_mutex_lock(&control->mutex);
  return true;
}

static void end_request(struct control *control) {
  if (control->has_thread) loop_wake(control->loop);
  pthread_mutex_unlock(&control->mutex);
}

void control_flood(struct control *control, const struct error *error) {
  if (!begin_request(control)) return;
  if (control->to_flood.code == mcclSuccess) control->to_flood = *error;
  end_request(control);
}

void control_ask(struct control *control, int rank) {
  if (!begin_request(control)) return;
  rank_set_put(&control->to_ask, rank, true);
  end_request(control);
}

mcclResult_t control_agree(struct control *control, const struct consensus_group *group,
                           const struct vote *vote, uint64_t timeout_ns,
                           struct waiting_hook waiting, struct decision *decision) {
  return consensus_service_agree(control->service, group, vote, timeout_ns, waiting, decision);
}

int control_first_gone(struct control *control, const struct rank_set *among) {
  return consensus_service_first_gone(control->service, among);
}

bool control_is_deserted(const struct control *control) { return control && control->alone; }

void control_stop(struct control *control) {
  if (!begin_request(control)) return;
  control->stopping = true;
  end_request(control);
  if (control->has_thread) pthread_join(control->thread, NULL);
  control_unref(control);
}

void control_ref(struct control *control) { control->references++; }

void control_unref(struct control *control) {
  if (--control->references > 0) return;
  fork_guard_hold();
  consensus_service_close(control->service);
  peers_close(control->peers);
  timer_close(control->settled);
  loop_close(control->loop);
  fork_guard_release();
  pthread_cond_destroy(&control->changed);
  pthread_mutex_destroy(&control->mutex);
  free(control->queries);
  free(control);
}
