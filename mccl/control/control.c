#include "mccl/control/control.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

#include "mccl/base/thread.h"
#include "mccl/control/detector.h"
#include "mccl/control/signals.h"
#include "mccl/oob/countdown.h"
#include "mccl/oob/rank_names.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

/* When stopping, the time allowed for finishing a flood and replacing stalled connections, and
 * again for the goodbyes. */
static const uint64_t stop_limit_ns = 200 * NS_PER_MS;
/* The extra time for a slow handshake, and again for a goodbye that TCP has to resend. If the
 * socket were closed first, any data from the peer would reset it, and the peer would report a
 * death. */
static const uint64_t slow_stop_limit_ns = NS_PER_S;
/* An acknowledgement does not wake the loop, so it looks for one this often. */
static const uint64_t stop_poll_ns = 20 * NS_PER_MS;
/* While start-up waits for the next rank, it listens to the rendezvous server this often. */
static const uint64_t start_poll_ns = 10 * NS_PER_MS;
/* At start-up, the time for finding a way to a rank that accepts no connection. */
static const uint64_t unreachable_limit_ns = 20 * NS_PER_S;
/* If the next rank has gone, the time allowed for the rendezvous server to say why. */
static const uint64_t cause_limit_ns = 5 * CONTROL_SETTLE_NS;
/* Where there is no ring, the time allowed for a first connection to another host. */
static const uint64_t anchor_limit_ns = NS_PER_S;

/* What control_start waits for. */
struct start_report {
  enum peer_state next_state; /* of the ring's next rank */
  struct connector_failure next_failure;
  bool next_is_relayed, has_other_host;
};

/* In this file, a rank is a process's number in the context. */
struct control {
  int rank, ranks;
  pid_t process;
  pthread_t thread;
  bool has_thread;
  struct loop *loop;
  struct group_table *groups;
  struct control_handlers handlers;
  struct signals signals;

  /* Only the control thread uses these. */
  struct peers *peers;
  struct router *router;
  struct liveness *liveness;
  struct detector detector;
  bool has_probed_next;

  /* What other threads want, and what they wait for. */
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  bool has_started, stopping;
  enum overlay_shape shape;
  struct start_report start;
};

static void on_peer_change(void *context, int rank) {
  detector_note_change(&((struct control *)context)->detector, rank);
}

static void on_peer_silence(void *context, int rank) {
  detector_note_silence(&((struct control *)context)->detector, rank);
}

static void on_peer_message(void *context, int rank, const struct message *message) {
  struct control *control = context;
  const struct control_handlers *handlers = &control->handlers;
  if (message_is_for_group(message))
    group_table_receive(control->groups, rank, message);
  else if (message->type == MESSAGE_RELAYED)
    router_receive(control->router, rank, &message->relayed);
  else if (message->type != MESSAGE_SIGNAL)
    detector_receive(&control->detector, rank, message);
  else if (handlers->on_signal)
    handlers->on_signal(handlers->context, rank, message->payload.bytes, message->payload.size);
}

static bool on_stream(void *context, int socket, const uint8_t preface[TCP_PREFACE_BYTES]) {
  const struct control_handlers *handlers = &((struct control *)context)->handlers;
  return handlers->on_stream && handlers->on_stream(handlers->context, socket, preface);
}

static struct start_report report_start(struct control *control) {
  struct peers *peers = control->peers;
  int next = (control->rank + 1) % control->ranks;
  if (!control->has_probed_next && peers_is_out_of_reach(peers, next)) {
    router_send(control->router, next, &(struct message){.type = MESSAGE_PING});
    control->has_probed_next = true;
  }
  struct start_report report = {peers_state(peers, next), peers_connect_failure(peers, next),
                                router_has_heard(control->router, next), false};
  for (int rank = 0; rank < control->ranks && !report.has_other_host; rank++)
    report.has_other_host =
        peers_state(peers, rank) == PEER_CONNECTED && !peers_share_host(peers, rank, control->rank);
  return report;
}

/* Exchanges state with the other threads, and returns whether to keep running. */
static bool check_in(struct control *control) {
  pthread_mutex_lock(&control->mutex);
  bool stopping = control->stopping;
  detector_set_shape(&control->detector, control->shape);
  if (!control->has_started) {
    control->start = report_start(control);
    pthread_cond_broadcast(&control->changed);
  }
  pthread_mutex_unlock(&control->mutex);
  return !stopping;
}

static bool flood_is_under_way(struct control *control) {
  detector_serve(&control->detector);
  group_table_serve(control->groups);
  return !group_table_is_empty(control->groups) || !router_is_settled(control->router) ||
         detector_is_spreading(&control->detector);
}

static bool is_not_ready_to_leave(struct control *control) {
  return flood_is_under_way(control) || peers_are_redialling(control->peers, false);
}

static bool has_answered_redial(struct control *control) {
  return peers_are_redialling(control->peers, true);
}

static bool has_open_connection(struct control *control) {
  return !peers_are_closed(control->peers);
}

static bool has_unacknowledged_goodbye(struct control *control) {
  return peers_have_unacknowledged(control->peers);
}

static void serve_while(struct control *control, bool (*holds)(struct control *),
                        uint64_t span_ns) {
  uint64_t deadline_ns = deadline_after(span_ns);
  while (!fork_guard_is_exiting() && holds(control) && clock_now_ns() < deadline_ns)
    loop_turn(control->loop, earlier(deadline_ns, deadline_after(stop_poll_ns)));
}

static void say_goodbye(struct control *control) {
  if (!fork_guard_is_exiting()) peers_redial_stalled(control->peers);
  serve_while(control, is_not_ready_to_leave, stop_limit_ns);
  serve_while(control, has_answered_redial, slow_stop_limit_ns);
  detector_flush(&control->detector);
  peers_say_goodbye(control->peers);
  serve_while(control, has_open_connection, stop_limit_ns);
  serve_while(control, has_unacknowledged_goodbye, slow_stop_limit_ns);
}

static void *run_control(void *argument) {
  struct control *control = argument;
  const struct overlay *overlay = &control->detector.overlay;
  fork_guard_hold();
  while (!fork_guard_is_exiting()) {
    peers_trim(control->peers, overlay_neighbour(overlay, -1), overlay_neighbour(overlay, 1));
    uint64_t due_ns = detector_serve(&control->detector);
    if (!check_in(control)) break;
    if (control->detector.needs_repair) continue;
    due_ns = earlier(due_ns, signals_serve(&control->signals, control->router));
    loop_turn(control->loop, earlier(due_ns, group_table_serve(control->groups)));
  }
  group_table_stop_consensus(control->groups);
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

static bool has_settled_next(const struct start_report *report) {
  return report->next_state >= PEER_CONNECTED || report->next_is_relayed;
}

static bool has_other_host(const struct start_report *report) { return report->has_other_host; }

static struct start_report await_report(struct control *control,
                                        bool (*is_enough)(const struct start_report *),
                                        uint64_t span_ns) {
  uint64_t deadline_ns = deadline_after(span_ns);
  pthread_mutex_lock(&control->mutex);
  while (!is_enough(&control->start) &&
         thread_cond_wait(&control->changed, &control->mutex, deadline_ns))
    continue;
  struct start_report report = control->start;
  pthread_mutex_unlock(&control->mutex);
  return report;
}

/* If every rank reaches its next, even through others, then all are joined. */
static mcclResult_t await_next(struct control *control, struct bootstrap *bootstrap,
                               uint8_t *is_relayed) {
  /* Give up before the other ranks time out, so that they are told the cause. */
  struct countdown limit = countdown_start(bootstrap_timeout_ns(bootstrap) / 4 * 3);
  struct countdown unreachable_limit = countdown_start(unreachable_limit_ns);
  for (;;) {
    struct start_report report =
        await_report(control, has_settled_next, bootstrap_pause_ns(control->ranks, start_poll_ns));
    *is_relayed = report.next_state < PEER_CONNECTED && report.next_is_relayed;
    if (report.next_state == PEER_CONNECTED || *is_relayed) return mcclSuccess;

    bool has_gone = report.next_state >= PEER_ABSENT;
    enum connector_outcome outcome = report.next_failure.outcome;
    bool give_up = has_gone || outcome == CONNECTOR_NO_RESOURCES || countdown_left(&limit) == 0 ||
                   (outcome != CONNECTOR_STALLED && countdown_left(&unreachable_limit) == 0);
    mcclResult_t result = bootstrap_poll(bootstrap, has_gone ? cause_limit_ns : 0);
    if (result != mcclSuccess) return result;
    if (give_up) return cannot_reach_next(control, report.next_failure);
    loop_wake(control->loop);
  }
}

static void set_phase(struct control *control, enum overlay_shape shape, bool has_started) {
  pthread_mutex_lock(&control->mutex);
  control->shape = shape;
  control->has_started = has_started;
  pthread_mutex_unlock(&control->mutex);
  loop_wake(control->loop);
}

static mcclResult_t build_overlay(struct control *control, struct bootstrap *bootstrap) {
  uint8_t is_relayed = false, all[MCCL_MAX_RANKS];
  mcclResult_t result =
      control->ranks > 1 ? await_next(control, bootstrap, &is_relayed) : mcclSuccess;
  if (result == mcclSuccess) result = bootstrap_all_gather(bootstrap, &is_relayed, all, 1);
  if (result != mcclSuccess) return result;
  bool is_ring = !memchr(all, true, (size_t)control->ranks);
  set_phase(control, is_ring ? OVERLAY_RING : OVERLAY_ANCHORED, is_ring);
  if (is_ring) return mcclSuccess;
  await_report(control, has_other_host, anchor_limit_ns);
  set_phase(control, OVERLAY_ANCHORED, true);
  return bootstrap_all_gather(bootstrap, NULL, NULL, 0);
}

/* Returns false without memory. */
static bool open_router_and_detector(struct control *control, const struct membership *membership,
                                     const struct peers_handlers *handlers,
                                     struct public_key *own_key) {
  control->liveness = liveness_new(control->rank, control->ranks);
  control->router = router_open(control->peers, control->liveness, membership, handlers, own_key);
  if (!control->router || !control->liveness) return false;
  struct group_context shared = {control->peers, control->router, control->liveness};
  control->groups = group_table_open(control->loop, &shared);
  return control->groups && detector_init(&control->detector, membership, &shared, control->groups);
}

static mcclResult_t open_parts(struct control *control, const struct membership *membership,
                               const struct settings *settings,
                               uint8_t address[CONTROL_ADDRESS_BYTES]) {
  struct peers_handlers handlers = {control, on_peer_change, on_peer_silence, on_peer_message,
                                    on_stream};
  struct control_address own;
  fork_guard_hold();
  mcclResult_t result = loop_open(&control->loop);
  if (result == mcclSuccess)
    result = peers_open(control->loop, membership, settings, &handlers, &own, &control->peers);
  if (result == mcclSuccess && !open_router_and_detector(control, membership, &handlers, &own.key))
    result = error_no_memory();
  fork_guard_release();
  if (result == mcclSuccess) control_address_encode(&own, address);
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
                           const struct settings *settings, struct control **control,
                           const struct control_handlers *handlers) {
  *control = NULL;
  struct control *made = malloc(sizeof *made);
  if (!made) return error_no_memory();
  *made =
      (struct control){.rank = membership->rank, .ranks = membership->ranks, .process = getpid()};
  signals_init(&made->signals);
  if (handlers) made->handlers = *handlers;
  pthread_mutex_init(&made->mutex, NULL);
  thread_cond_init(&made->changed);

  uint8_t address[CONTROL_ADDRESS_BYTES];
  mcclResult_t result = open_parts(made, membership, settings, address);
  if (result == mcclSuccess) result = exchange_addresses(made, bootstrap, address);
  if (result == mcclSuccess)
    result = thread_start(&made->thread, "mccl-control", run_control, made);
  made->has_thread = result == mcclSuccess;
  if (result == mcclSuccess) result = build_overlay(made, bootstrap);
  if (result == mcclSuccess) *control = made;
  if (result != mcclSuccess) control_stop(made);
  return result;
}

uint16_t control_tcp_port(const struct control *control) {
  return peers_address(control->peers, control->rank).endpoint.port;
}

void control_send_signal(struct control *control, int process, const void *bytes, size_t size) {
  assert(process >= 0 && process < control->ranks && size <= CONTROL_SIGNAL_MAX_BYTES);
  if (control->process != getpid()) return;
  signals_add(&control->signals, process, bytes, size);
  loop_wake(control->loop);
}

mcclResult_t control_group_open(struct control *control,
                                const struct control_group_options *options,
                                struct control_group **group) {
  *group = NULL;
  return group_table_add(control->groups, options, group);
}

void control_stop(struct control *control) {
  /* In a forked child, the mutex may stay locked for ever, and the loop is closed. */
  if (!control || control->process != getpid()) return;
  if (control->has_thread) {
    pthread_mutex_lock(&control->mutex);
    control->stopping = true;
    pthread_mutex_unlock(&control->mutex);
    loop_wake(control->loop);
    pthread_join(control->thread, NULL);
  }
  fork_guard_hold();
  group_table_close(control->groups);
  router_close(control->router);
  peers_close(control->peers);
  loop_close(control->loop);
  fork_guard_release();
  pthread_cond_destroy(&control->changed);
  pthread_mutex_destroy(&control->mutex);
  detector_free(&control->detector);
  signals_free(&control->signals);
  free(control->liveness);
  free(control);
}
