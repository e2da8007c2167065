#include "mccl/control/group_state.h"

#include <stdlib.h>
#include <sys/param.h>

#include "mccl/base/log.h"
#include "mccl/oob/rank_names.h"

/* How long a closed group tries to pass its failure to a neighbour that does not answer. */
static const uint64_t flood_limit_ns = 30 * NS_PER_S;
/* A host that is silent for this long gets a warning, since the default timeout is far longer. */
static const uint64_t warn_of_silence_ns = 30 * NS_PER_S;

bool group_state_init(struct group_state *group, const struct group_context *context,
                      const struct control_group_options *options) {
  *group = (struct group_state){.id = options->id,
                                .rank = options->rank,
                                .ranks = options->ranks,
                                .service = consensus_service_open(options->rank, options->ranks),
                                .hook_lock = PTHREAD_MUTEX_INITIALIZER,
                                .hooks = options->hooks,
                                .peers = context->peers,
                                .router = context->router,
                                .liveness = context->liveness,
                                .members = calloc((size_t)options->ranks, sizeof *group->members)};
  if (!group->service || !group->members) {
    group_state_free(group);
    return false;
  }
  for (int rank = 0; rank < group->ranks; rank++) {
    struct group_member *member = &group->members[rank];
    member->process = options->process_of ? options->process_of[rank] : rank;
    member->group_id = options->group_id_of ? options->group_id_of[rank] : (uint32_t)options->id;
    member->host = peers_host(context->peers, member->process);
  }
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

static uint64_t host_timeout_ns(struct group_state *group) {
  pthread_mutex_lock(&group->hook_lock);
  bool has_one = !group->closed && group->hooks.host_timeout_ns;
  uint64_t timeout_ns = has_one ? group->hooks.host_timeout_ns(group->hooks.context) : NEVER_NS;
  pthread_mutex_unlock(&group->hook_lock);
  return MAX(timeout_ns, LIVENESS_LEAST_TIMEOUT_NS);
}

static void report_silence(struct group_state *group) {
  pthread_mutex_lock(&group->hook_lock);
  if (!group->closed && group->hooks.on_silence) group->hooks.on_silence(group->hooks.context);
  pthread_mutex_unlock(&group->hook_lock);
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
  return router_has_route(group->router, group->members[rank].process);
}

/* Returns whether there is a route already. */
static bool connect_to(struct group_state *group, int rank) {
  if (router_connect(group->router, group->members[rank].process)) return true;
  group->needs_connection = true;
  return false;
}

static void send_to(struct group_state *group, int rank, struct message *message) {
  message->group = (struct group_header){group->id, .from = group->rank, .to = rank};
  router_send(group->router, group->members[rank].process, message);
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
  group->members[rank].consensus_epoch = peers_epoch(group->peers, group->members[rank].process);
  return true;
}

static void resend_consensus(struct group_state *group) {
  for (int rank = 0; rank < group->ranks; rank++) {
    struct group_member *member = &group->members[rank];
    if (!member->consensus_epoch ||
        member->consensus_epoch == peers_epoch(group->peers, member->process))
      continue;
    member->consensus_epoch = 0;
    consensus_service_resend(group->service, rank);
  }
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

static bool has_closed_group(const struct group_state *group, int rank) {
  const struct group_member *member = &group->members[rank];
  return range_set_has(peers_closed_groups(group->peers, member->process), member->group_id);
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
    if (peers_state(group->peers, process) != PEER_DEAD || has_closed_group(group, rank)) continue;
    group->members[rank].is_dead = true;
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

static void mark_lost(struct group_state *group, int rank) {
  /* It may have voted already, and would then wait for this rank without asking again. */
  if (!group->members[rank].gone && is_connected(group, rank) &&
      consensus_service_was_used(group->service))
    send_to(group, rank, &(struct message){.type = MESSAGE_GROUP_LOST});
  struct rank_set lost = {0};
  rank_set_put(&lost, rank, true);
  consensus_service_exclude(group->service, &lost);
  group->members[rank].is_lost = true;
  group->members[rank].is_dead = true;
  mark_gone(group, rank);
}

/* Fails the group with this thread's error message, which says that `rank` is lost. */
static void fail_for_loss(struct group_state *group, int rank, mcclResult_t code) {
  struct error error = error_capture(code);
  error.is_death = true;
  error.dead_rank = rank;
  start_flood(group, &error);
  report_failure(group);
}

static void warn_of_silence(struct group_state *group, const struct rank_set *silent, int first,
                            uint64_t timeout_ns) {
  struct control_address address = peers_address(group->peers, group->members[first].process);
  log_line(LOG_LEVEL_NONE,
           "rank %d: the host %s (%s) has not answered for %.0f s, and counts as dead after %g s "
           "(silent: %s); set MCCL_HOST_TIMEOUT to give up on it sooner",
           group->rank, address.process.host, endpoint_format(&address.endpoint).text,
           (double)warn_of_silence_ns / NS_PER_S, (double)timeout_ns / NS_PER_S,
           rank_names(silent).text);
}

static void note_silence(struct group_state *group) {
  if (!liveness_is_active(group->liveness) || group->closed) return;
  uint64_t timeout_ns = host_timeout_ns(group);
  int first_lost = -1, first_silent = -1;
  struct rank_set silent = {0};
  bool has_silence = false;
  for (int rank = group->ranks - 1; rank >= 0; rank--) {
    uint64_t silence_ns = liveness_silence_ns(group->liveness, group->members[rank].process);
    if (group->members[rank].gone || silence_ns < LIVENESS_LEAST_TIMEOUT_NS) continue;
    has_silence = true;
    if (has_closed_group(group, rank))
      mark_gone(group, rank);
    else if (silence_ns >= timeout_ns)
      mark_lost(group, first_lost = rank);
    else if (silence_ns >= warn_of_silence_ns)
      rank_set_put(&silent, first_silent = rank, true);
  }
  if (has_silence) report_silence(group);
  if (first_silent >= 0 && liveness_claim_warning(group->liveness))
    warn_of_silence(group, &silent, first_silent, timeout_ns);
  if (first_lost < 0 || has_failed(group)) return;
  struct control_address address = peers_address(group->peers, group->members[first_lost].process);
  fail_for_loss(
      group, first_lost,
      error_raise(mcclRemoteError,
                  "%s is unreachable: its host (%s) has not answered for %g s, and counts "
                  "as dead; raise MCCL_HOST_TIMEOUT to ride out such an outage",
                  rank_name(first_lost, &address.process).text,
                  endpoint_format(&address.endpoint).text, (double)timeout_ns / NS_PER_S));
}

static void learn_of_own_loss(struct group_state *group, int teller) {
  mark_lost(group, teller);
  if (has_failed(group)) return;
  fail_for_loss(group, teller,
                error_raise(mcclRemoteError,
                            "rank %d was unreachable from rank %d for too long, and counts as dead "
                            "there; raise MCCL_HOST_TIMEOUT to ride out such an outage",
                            group->rank, teller));
}

/* A failure names one rank of a silent host, and may come before this rank's own verdict. */
static void mark_host_lost(struct group_state *group, int named) {
  for (int rank = 0; rank < group->ranks; rank++) {
    const struct group_member *member = &group->members[rank];
    if (member->host == group->members[named].host && !member->gone &&
        liveness_silence_ns(group->liveness, member->process) >= LIVENESS_LEAST_TIMEOUT_NS &&
        !has_closed_group(group, rank))
      mark_lost(group, rank);
  }
  mark_lost(group, named);
}

static void receive_failure(struct group_state *group, int rank, const struct error *error) {
  if (error->is_death && error->dead_rank >= group->ranks) return;
  if (error->is_death && error->dead_rank == group->rank) {
    learn_of_own_loss(group, rank);
    return;
  }
  if (error->is_death) mark_host_lost(group, error->dead_rank);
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
  report.is_relayed = peers_is_out_of_reach(group->peers, group->members[rank].process);
  group->members[rank].query_epoch = 0;
  group->checks_desertion = false;
  deliver_report(group, rank, &report);
}

static bool asks_for_reply(const struct message *message) {
  return message->type != MESSAGE_GROUP_LEFT && message->type != MESSAGE_GROUP_LOST &&
         message->type != MESSAGE_REPORT;
}

void group_state_receive(struct group_state *group, int process, const struct message *message) {
  int rank = message->group.from;
  if (rank >= group->ranks || group->members[rank].process != process) return;
  note_departures(group);
  if (group->members[rank].is_lost) {
    if (asks_for_reply(message))
      send_to(group, rank, &(struct message){.type = MESSAGE_GROUP_LOST});
    return;
  }
  switch (message->type) {
  case MESSAGE_GROUP_LOST: learn_of_own_loss(group, rank); break;
  case MESSAGE_GROUP_FAILURE: receive_failure(group, rank, &message->failure); break;
  case MESSAGE_GROUP_LEFT: mark_gone(group, rank); break;
  case MESSAGE_QUERY: answer_query(group, rank); break;
  case MESSAGE_REPORT: receive_report(group, rank, message); break;
  case MESSAGE_CONSENSUS:
    if (group->closed)
      group_state_refuse(group->router, process, message);
    else
      consensus_service_receive(group->service, rank, &message->consensus);
    break;
  default: break;
  }
}

void group_state_refuse(struct router *router, int process, const struct message *message) {
  if (!asks_for_reply(message)) return;
  struct group_header reply = {message->group.id, .from = message->group.to,
                               .to = message->group.from};
  router_send(router, process, &(struct message){.type = MESSAGE_GROUP_LEFT, .group = reply});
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

static void serve_dials(struct group_state *group, const struct rank_set *to_dial) {
  if (rank_set_is_empty(to_dial)) return;
  for (int rank = 0; rank < group->ranks; rank++) {
    struct group_member *member = &group->members[rank];
    if (!rank_set_has(to_dial, rank)) continue;
    enum dial_answer answer = peers_answer_to_dials(group->peers, member->process);
    if (answer != DIAL_YES) peers_dial(group->peers, member->process);
    member->dial_answer = member->gone ? DIAL_NO : answer;
  }
}

static void announce_close(struct group_state *group) {
  const struct group_member *own = &group->members[group->rank];
  struct closed_groups closed = {own->process, {own->group_id, own->group_id}};
  range_set_add(peers_closed_groups(group->peers, own->process), closed.ids);
  peers_broadcast(group->peers, &(struct message){MESSAGE_CLOSED_GROUPS, .closed = closed});
}

/* This process may be the only relay between a rank and the coordinator, whose decision would then
 * never arrive. */
static void hand_over_decisions(struct group_state *group) {
  bool has_any = false;
  for (int rank = 0; rank < group->ranks; rank++) {
    const struct group_member *member = &group->members[rank];
    if (member->host == group->members[group->rank].host || !is_connected(group, rank)) continue;
    consensus_service_resend(group->service, rank);
    has_any = true;
  }
  uint64_t due_ns = NEVER_NS;
  if (has_any) consensus_service_serve(group->service, send_consensus, group, &due_ns);
}

static void leave(struct group_state *group) {
  group->give_up_ns = deadline_after(flood_limit_ns);
  /* If this process dies before its failure has spread, its death must fail the group instead. */
  if (!has_failed(group)) announce_close(group);
  /* Ranks in a consensus wait for this one without asking again, so they must be told. */
  if (!consensus_service_was_used(group->service)) return;
  hand_over_decisions(group);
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
  note_silence(group);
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
    serve_dials(group, &requests->to_dial);
    resend_consensus(group);
    waits |= consensus_service_serve(group->service, send_consensus, group, &due_ns);
    waits |= serve_questions(group, &requests->to_ask, &due_ns);
  }
  if (group->needs_connection) due_ns = earlier(due_ns, deadline_after(PEERS_RECONNECT_PAUSE_NS));
  return (struct group_needs){waits || due_ns != NEVER_NS ? GROUP_WAITING : GROUP_IDLE, due_ns};
}
