#include "mccl/control/group_state.h"

#include <assert.h>
#include <stdlib.h>

#include "mccl/oob/rank_names.h"

/* How long a closed group tries to pass its failure to a neighbour that does not answer. */
static const uint64_t flood_limit_ns = 30 * NS_PER_S;

static_assert(sizeof(struct control_report) == REPORT_WORDS * sizeof(uint64_t), "one message");

bool group_state_init(struct group_state *group, struct peers *peers,
                      const struct control_group_options *options) {
  *group = (struct group_state){.id = options->id,
                                .rank = options->rank,
                                .ranks = options->ranks,
                                .service = consensus_service_open(options->rank, options->ranks),
                                .hook_lock = PTHREAD_MUTEX_INITIALIZER,
                                .hooks = options->hooks,
                                .peers = peers,
                                .members = calloc((size_t)options->ranks, sizeof *group->members)};
  if (!group->service || !group->members) {
    group_state_free(group);
    return false;
  }
  for (int rank = 0; rank < group->ranks; rank++)
    group->members[rank] = (struct group_member){
        .process = options->process_of ? options->process_of[rank] : rank,
        .group_id = options->group_id_of ? options->group_id_of[rank] : (uint32_t)options->id};
  return true;
}

void group_state_close(struct group_state *group) {
  pthread_mutex_lock(&group->hook_lock);
  group->closed = true;
  pthread_mutex_unlock(&group->hook_lock);
  consensus_service_stop(group->service);
}

void group_state_free(struct group_state *group) {
  consensus_service_close(group->service);
  free(group->members);
  pthread_mutex_destroy(&group->hook_lock);
}

static void report_failure(struct group_state *group) {
  pthread_mutex_lock(&group->hook_lock);
  if (!group->closed) group->hooks.on_failure(group->hooks.context, &group->failure);
  pthread_mutex_unlock(&group->hook_lock);
}

/* Returns false if the group is closed. */
static bool describe(struct group_state *group, struct control_report *report) {
  *report = (struct control_report){0};
  pthread_mutex_lock(&group->hook_lock);
  bool open = !group->closed;
  if (open) group->hooks.describe(group->hooks.context, report);
  pthread_mutex_unlock(&group->hook_lock);
  return open;
}

static void deliver_report(struct group_state *group, int rank,
                           const struct control_report *report) {
  if (!group->members[rank].wants_report) return;
  group->members[rank].wants_report = false;
  pthread_mutex_lock(&group->hook_lock);
  if (!group->closed) group->hooks.on_report(group->hooks.context, rank, report);
  pthread_mutex_unlock(&group->hook_lock);
}

static bool has_failed(const struct group_state *group) {
  return group->failure.code != mcclSuccess;
}

static bool is_connected(const struct group_state *group, int rank) {
  return peers_state(group->peers, group->members[rank].process) == PEER_CONNECTED;
}

/* Returns whether there is a connection already. */
static bool connect_to(struct group_state *group, int rank) {
  if (is_connected(group, rank)) return true;
  peers_connect(group->peers, group->members[rank].process);
  group->needs_connection = true;
  return false;
}

static void send_to(struct group_state *group, int rank, struct message *message) {
  message->group = (struct group_header){group->id, .from = group->rank, .to = rank};
  peers_send(group->peers, group->members[rank].process, message);
}

/* Whether a request must be sent, because none has been, or its connection has been closed since.
 * If so, this records it as sent. */
static bool claim_request(struct group_state *group, int rank, uint8_t *sent_epoch) {
  uint8_t epoch = peers_epoch(group->peers, group->members[rank].process);
  if (*sent_epoch == epoch || !connect_to(group, rank)) return false;
  *sent_epoch = epoch;
  return true;
}

static void send_query(struct group_state *group, int rank) {
  if (claim_request(group, rank, &group->members[rank].query_epoch))
    send_to(group, rank, &(struct message){.type = MESSAGE_QUERY});
}

static void send_failure(struct group_state *group, int rank) {
  if (claim_request(group, rank, &group->members[rank].failure_epoch))
    send_to(group, rank, &(struct message){MESSAGE_GROUP_FAILURE, .failure = group->failure});
}

static bool send_consensus(void *context, int rank, const struct consensus_message *consensus,
                           bool may_connect) {
  struct group_state *group = context;
  if (group->members[rank].gone) return true;
  if (may_connect ? !connect_to(group, rank) : !is_connected(group, rank)) return false;
  send_to(group, rank, &(struct message){MESSAGE_CONSENSUS, .consensus = *consensus});
  return true;
}

static void mark_gone(struct group_state *group, int rank) {
  if (group->members[rank].gone || rank == group->rank) return;
  group->members[rank].gone = true;
  group->deserted = ++group->gone_count == group->ranks - 1;
  consensus_service_note_gone(group->service, rank);
  if (group->settled_ns <= clock_now_ns()) group->settled_ns = deadline_after(CONTROL_SETTLE_NS);
}

static void fail_for_death(struct group_state *group, int rank) {
  struct control_address address = peers_address(group->peers, group->members[rank].process);
  group->failure = error_capture(error_raise(
      mcclRemoteError, "%s died: its connection closed without a goodbye; see its output for why",
      rank_name(rank, &address.process).text));
  group->failure.is_death = true;
  group->failure.dead_rank = rank;
  report_failure(group);
}

/* Of several deaths, the error names the first, which may have caused the others. */
static void note_departures(struct group_state *group) {
  if (group->departures_seen == peers_departures(group->peers)) return;
  group->departures_seen = peers_departures(group->peers);
  int first_dead = -1;
  unsigned first_order = UINT_MAX;
  for (int rank = 0; rank < group->ranks; rank++) {
    int process = group->members[rank].process;
    if (peers_is_gone(group->peers, process)) mark_gone(group, rank);
    if (peers_state(group->peers, process) != PEER_DEAD ||
        range_set_has(peers_closed_groups(group->peers, process), group->members[rank].group_id))
      continue;
    unsigned order = peers_departure_order(group->peers, process);
    if (order > first_order) continue;
    first_dead = rank;
    first_order = order;
  }
  if (first_dead >= 0 && !has_failed(group)) fail_for_death(group, first_dead);
}

static void start_flood(struct group_state *group, const struct error *error) {
  group->failure = *error;
  group->floods = true;
  for (int rank = 0; rank < group->ranks; rank++)
    if (is_connected(group, rank) && !group->members[rank].gone) send_failure(group, rank);
}

static void receive_failure(struct group_state *group, int rank, const struct error *error) {
  group->members[rank].has_failed = true;
  if (!has_failed(group)) {
    start_flood(group, error);
    report_failure(group);
  }
  if (is_connected(group, rank)) send_failure(group, rank);
}

static void answer_query(struct group_state *group, int rank) {
  if (group->floods && is_connected(group, rank)) send_failure(group, rank);
  struct control_report report;
  struct message reply = {.type = describe(group, &report) ? MESSAGE_REPORT : MESSAGE_GROUP_LEFT};
  memcpy(reply.report, report.words, sizeof report.words);
  send_to(group, rank, &reply);
}

static void receive_report(struct group_state *group, int rank, const struct message *message) {
  struct control_report report;
  memcpy(report.words, message->report, sizeof report.words);
  group->members[rank].query_epoch = 0;
  group->checks_desertion = false;
  deliver_report(group, rank, &report);
}

void group_state_receive(struct group_state *group, int process, const struct message *message) {
  int rank = message->group.from;
  if (rank >= group->ranks || group->members[rank].process != process) return;
  note_departures(group);
  switch (message->type) {
  case MESSAGE_GROUP_FAILURE: receive_failure(group, rank, &message->failure); break;
  case MESSAGE_GROUP_LEFT: mark_gone(group, rank); break;
  case MESSAGE_QUERY: answer_query(group, rank); break;
  case MESSAGE_REPORT: receive_report(group, rank, message); break;
  case MESSAGE_CONSENSUS:
    if (group->closed)
      group_state_refuse(group->peers, process, message);
    else
      consensus_service_receive(group->service, rank, &message->consensus);
    break;
  default: break;
  }
}

void group_state_refuse(struct peers *peers, int process, const struct message *message) {
  if (message->type == MESSAGE_GROUP_LEFT || message->type == MESSAGE_REPORT) return;
  struct group_header reply = {message->group.id, .from = message->group.to,
                               .to = message->group.from};
  peers_send(peers, process, &(struct message){.type = MESSAGE_GROUP_LEFT, .group = reply});
}

/* Sends the failure to the nearest remaining member in one direction, 1 or -1. Returns whether its
 * confirmation is still missing. */
static bool pass_failure_on(struct group_state *group, int direction) {
  for (int distance = 1; group->floods && distance < group->ranks; distance++) {
    int rank = (group->rank + direction * distance + group->ranks) % group->ranks;
    if (group->members[rank].has_failed) break;
    if (group->members[rank].gone) continue;
    send_failure(group, rank);
    return true;
  }
  return false;
}

/* Asks the next remaining member, until one answers or none remains. */
static bool check_desertion(struct group_state *group) {
  for (int distance = 1; group->checks_desertion && distance < group->ranks; distance++) {
    int rank = (group->rank + distance) % group->ranks;
    if (group->members[rank].gone) continue;
    send_query(group, rank);
    return true;
  }
  return false;
}

/* Returns whether a question is still open. */
static bool serve_questions(struct group_state *group, const struct rank_set *to_ask,
                            uint64_t *due_ns) {
  bool open = false, settled = clock_now_ns() >= group->settled_ns;
  for (int rank = 0; rank < group->ranks; rank++) {
    struct group_member *member = &group->members[rank];
    struct control_report own;
    member->wants_report |= rank_set_has(to_ask, rank);
    if (!member->wants_report) continue;
    if (rank == group->rank)
      deliver_report(group, rank, describe(group, &own) ? &own : NULL);
    else if (!member->gone)
      send_query(group, rank);
    else if (settled)
      deliver_report(group, rank, NULL);
    else
      *due_ns = earlier(*due_ns, group->settled_ns);
    open |= member->wants_report;
  }
  return open;
}

static void announce_close(struct group_state *group) {
  const struct group_member *own = &group->members[group->rank];
  struct closed_groups closed = {own->process, {own->group_id, own->group_id}};
  range_set_add(peers_closed_groups(group->peers, own->process), closed.ids);
  peers_broadcast(group->peers, &(struct message){MESSAGE_CLOSED_GROUPS, .closed = closed});
}

static void leave(struct group_state *group) {
  group->give_up_ns = deadline_after(flood_limit_ns);
  /* If this process dies before its failure has spread, its death must fail the group instead. */
  if (!has_failed(group)) announce_close(group);
  /* Ranks in a consensus wait for this one without asking again, so they must be told. */
  if (!consensus_service_was_used(group->service)) return;
  for (int rank = 0; rank < group->ranks; rank++)
    if (is_connected(group, rank) && !group->members[rank].gone)
      send_to(group, rank, &(struct message){.type = MESSAGE_GROUP_LEFT});
}

struct group_needs group_state_serve(struct group_state *group,
                                     const struct group_requests *requests) {
  group->needs_connection = false;
  note_departures(group);
  if (requests->to_flood.code != mcclSuccess && !has_failed(group))
    start_flood(group, &requests->to_flood);
  bool waits = pass_failure_on(group, 1);
  waits |= pass_failure_on(group, -1);

  uint64_t due_ns = NEVER_NS;
  if (requests->close) {
    if (group->give_up_ns == 0) leave(group);
    due_ns = group->give_up_ns;
    if (!waits || clock_now_ns() >= due_ns) return (struct group_needs){GROUP_FINISHED, NEVER_NS};
  } else {
    group->checks_desertion |= requests->check_desertion;
    waits |= check_desertion(group);
    waits |= consensus_service_serve(group->service, send_consensus, group, &due_ns);
    waits |= serve_questions(group, &requests->to_ask, &due_ns);
  }
  if (group->needs_connection) due_ns = earlier(due_ns, deadline_after(PEERS_RECONNECT_PAUSE_NS));
  return (struct group_needs){waits || due_ns != NEVER_NS ? GROUP_WAITING : GROUP_IDLE, due_ns};
}
