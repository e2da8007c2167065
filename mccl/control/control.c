#include "mccl/control/control.h"

#include <stdlib.h>
#include <unistd.h>

#include "mccl/base/thread.h"
#include "mccl/control/group_table.h"
#include "mccl/oob/countdown.h"
#include "mccl/oob/rank_names.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

/* When stopping, the time allowed for finishing a flood, and again for the goodbyes. */
static const uint64_t stop_limit_ns = 200 * NS_PER_MS;
static const uint64_t start_poll_ns = 10 * NS_PER_MS;

/* In this file, a rank is a process's number in the context. */
struct control {
  int rank, ranks;
  pid_t process;
  pthread_t thread;
  bool has_thread;
  struct loop *loop;
  struct group_table *groups;

  /* Only the control thread uses these. */
  struct peers *peers;
  struct loop_timer *settled;
  bool settling;
  int *dead; /* the ranks that have died, in that order */
  int dead_count;

  /* What other threads want, and what they wait for. */
  pthread_mutex_t mutex;
  pthread_cond_t changed;
  bool stopping;
  enum peer_state next_state; /* of the ring's next rank, for control_start */
  struct connector_failure next_failure;
};

/* The nearest rank that is still there, in the direction 1 or -1. */
static int neighbour(const struct control *control, int direction) {
  int rank = control->rank;
  do rank = (rank + direction + control->ranks) % control->ranks;
  while (rank != control->rank && peers_is_gone(control->peers, rank));
  return rank;
}

/* Each rank keeps a connection to the next one that is still there. */
static void repair_ring(struct control *control) {
  peers_connect(control->peers, neighbour(control, 1));
}

static void settle_after(struct control *control, uint64_t span_ns) {
  if (!control->settling) timer_set(control->settled, deadline_after(span_ns));
  control->settling = span_ns <= CONTROL_SETTLE_NS;
}

static void on_settled(void *context) {
  struct control *control = context;
  control->settling = false;
  repair_ring(control);
}

enum { ALL_CONNECTIONS = -1 };

static void tell(struct control *control, int to, const struct message *message) {
  if (to == ALL_CONNECTIONS)
    peers_broadcast(control->peers, message);
  else
    peers_send(control->peers, to, message);
}

static void tell_closed_groups(struct control *control, int to, int rank) {
  const struct range_set *closed = peers_closed_groups(control->peers, rank);
  for (size_t i = 0; i < closed->count; i++)
    tell(control, to,
         &(struct message){MESSAGE_CLOSED_GROUPS, .closed = {rank, closed->ranges[i]}});
}

/* Whoever learns of a death must already know which groups it spares. */
static void tell_death(struct control *control, int to, int dead) {
  tell_closed_groups(control, to, dead);
  tell(control, to, &(struct message){MESSAGE_DEATH, .rank = dead});
}

static void on_peer_change(void *context, int rank) {
  struct control *control = context;
  enum peer_state state = peers_state(control->peers, rank);
  group_table_note_change(control->groups);
  if (state == PEER_CONNECTED) {
    tell_closed_groups(control, rank, control->rank);
    for (int i = 0; i < control->dead_count; i++) tell_death(control, rank, control->dead[i]);
  } else if (state < PEER_CONNECTED) {
    if (rank != neighbour(control, 1)) return;
    repair_ring(control);
    settle_after(control, PEERS_RECONNECT_PAUSE_NS + CONTROL_SETTLE_NS);
  } else {
    if (state == PEER_DEAD) {
      control->dead[control->dead_count++] = rank;
      tell_death(control, ALL_CONNECTIONS, rank);
    }
    if (state == PEER_ABSENT || control->dead_count > 0) repair_ring(control);
    settle_after(control, CONTROL_SETTLE_NS);
  }
}

static void on_peer_message(void *context, int rank, const struct message *message) {
  struct control *control = context;
  if (message_is_for_group(message)) {
    group_table_receive(control->groups, rank, message);
  } else if (message->type == MESSAGE_CLOSED_GROUPS && message->closed.process < control->ranks) {
    range_set_add(peers_closed_groups(control->peers, message->closed.process),
                  message->closed.ids);
  } else if (message->type == MESSAGE_DEATH && message->rank < control->ranks &&
             peers_state(control->peers, message->rank) != PEER_DEAD) {
    peers_mark_dead(control->peers, message->rank);
    on_peer_change(control, message->rank);
  }
}

/* Publishes the ring's state, and returns whether to keep running. */
static bool check_in(struct control *control) {
  int next = (control->rank + 1) % control->ranks;
  pthread_mutex_lock(&control->mutex);
  bool stopping = control->stopping;
  control->next_state = peers_state(control->peers, next);
  control->next_failure = peers_connect_failure(control->peers, next);
  pthread_cond_broadcast(&control->changed);
  pthread_mutex_unlock(&control->mutex);
  return !stopping;
}

static bool flood_is_under_way(struct control *control) {
  group_table_serve(control->groups);
  return !group_table_is_empty(control->groups) ||
         (control->dead_count > 0 &&
          peers_state(control->peers, neighbour(control, 1)) == PEER_CONNECTING);
}

static void say_goodbye(struct control *control) {
  uint64_t deadline_ns = deadline_after(stop_limit_ns);
  while (!fork_guard_is_exiting() && flood_is_under_way(control) && clock_now_ns() < deadline_ns)
    loop_turn(control->loop, deadline_ns);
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
  while (!fork_guard_is_exiting() && check_in(control)) {
    peers_trim(control->peers, neighbour(control, -1), neighbour(control, 1));
    loop_turn(control->loop, group_table_serve(control->groups));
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

static mcclResult_t await_ring(struct control *control, struct bootstrap *bootstrap) {
  /* Give up before the other ranks time out, so that they are told the cause. */
  struct countdown limit = countdown_start(bootstrap_timeout_ns(bootstrap) / 4 * 3);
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
    bool give_up = state != PEER_CONNECTING || countdown_left(&limit) == 0;
    mcclResult_t result =
        bootstrap_poll(bootstrap, state >= PEER_ABSENT ? 5 * CONTROL_SETTLE_NS : 0);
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
  if (result == mcclSuccess && !(control->settled && control->dead)) result = error_no_memory();
  if (result == mcclSuccess)
    result = peers_open(control->loop, membership, settings, &handlers, address, &control->peers);
  if (result == mcclSuccess) control->groups = group_table_open(control->loop, control->peers);
  if (result == mcclSuccess && !control->groups) result = error_no_memory();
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
                           const struct settings *settings, struct control **control) {
  *control = NULL;
  struct control *made = malloc(sizeof *made);
  if (!made) return error_no_memory();
  *made = (struct control){.rank = membership->rank,
                           .ranks = membership->ranks,
                           .process = getpid(),
                           .dead = calloc((size_t)membership->ranks, sizeof *made->dead),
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
  peers_close(control->peers);
  timer_close(control->settled);
  loop_close(control->loop);
  fork_guard_release();
  pthread_cond_destroy(&control->changed);
  pthread_mutex_destroy(&control->mutex);
  free(control->dead);
  free(control);
}
