#include "mccl/control/group_table.h"

#include <search.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "mccl/base/container_of.h"
#include "mccl/base/thread.h"

/* Each check sends a question, so a caller that polls starts one at most this often. */
static const uint64_t desertion_check_every_ns = 250 * NS_PER_MS;
/* How long a caller waits for the control thread to send a close or a failure. */
static const uint64_t send_limit_ns = 200 * NS_PER_MS;

TAILQ_HEAD(group_list, control_group);

struct control_group {
  struct group_state state;
  struct group_table *table;
  atomic_int references; /* one of them is the table's, until the group has finished */

  /* These need the table's mutex. */
  struct group_list *list; /* NULL while the group is being served, and once it has finished */
  TAILQ_ENTRY(control_group) link;
  bool has_flooded, has_left, has_finished;
  struct group_requests requests;
  uint64_t desertion_check_ns;
};

struct group_table {
  pid_t process;
  atomic_int references; /* the control plane's, and one for each group */

  /* Only the control thread uses these. */
  bool peers_changed, has_silence;
  uint64_t due_ns; /* no later than that of any waiting group */

  pthread_mutex_t mutex; /* never held while a group is served */
  pthread_cond_t sent;   /* a group's `has_flooded` or `has_left` has been set */
  struct loop *loop;     /* NULL once closed */
  struct group_context context;
  unsigned departures;
  void *by_id; /* for tsearch; its keys point to the groups' ids */
  struct group_list idle, waiting, ready;
  size_t ready_count;
};

static int compare_ids(const void *a, const void *b) {
  uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
  return (first > second) - (first < second);
}

static void unref_table(struct group_table *table) {
  if (--table->references > 0) return;
  pthread_cond_destroy(&table->sent);
  pthread_mutex_destroy(&table->mutex);
  free(table);
}

void control_group_ref(struct control_group *group) { group->references++; }

void control_group_unref(struct control_group *group) {
  if (--group->references > 0) return;
  group_state_free(&group->state);
  unref_table(group->table);
  free(group);
}

/* This and the next two need the mutex. */
static void move_to(struct control_group *group, struct group_list *list) {
  struct group_table *table = group->table;
  if (group->list == list || group->has_finished) return;
  if (group->list) TAILQ_REMOVE(group->list, group, link);
  if (group->list == &table->ready) table->ready_count--;
  if (list) TAILQ_INSERT_TAIL(list, group, link);
  if (list == &table->ready) table->ready_count++;
  group->list = list;
}

static void make_all_ready(struct group_table *table, struct group_list *list) {
  while (!TAILQ_EMPTY(list)) move_to(TAILQ_FIRST(list), &table->ready);
}

static void finish(struct control_group *group) {
  move_to(group, NULL);
  group->has_finished = true;
  tdelete(&group->state.id, &group->table->by_id, compare_ids);
  control_group_unref(group);
}

struct group_table *group_table_open(struct loop *loop, const struct group_context *context) {
  struct group_table *table = malloc(sizeof *table);
  if (!table) return NULL;
  *table = (struct group_table){.process = getpid(),
                                .references = 1,
                                .due_ns = NEVER_NS,
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .loop = loop,
                                .context = *context};
  thread_cond_init(&table->sent);
  TAILQ_INIT(&table->idle);
  TAILQ_INIT(&table->waiting);
  TAILQ_INIT(&table->ready);
  return table;
}

void group_table_close(struct group_table *table) {
  if (!table) return;
  pthread_mutex_lock(&table->mutex);
  table->loop = NULL;
  make_all_ready(table, &table->idle);
  make_all_ready(table, &table->waiting);
  for (struct control_group *group = TAILQ_FIRST(&table->ready), *next; group; group = next) {
    next = TAILQ_NEXT(group, link);
    finish(group);
  }
  pthread_mutex_unlock(&table->mutex);
  unref_table(table);
}

mcclResult_t group_table_add(struct group_table *table, const struct control_group_options *options,
                             struct control_group **group) {
  struct control_group *made = calloc(1, sizeof *made);
  if (!made || !group_state_init(&made->state, &table->context, options)) {
    free(made);
    return error_no_memory();
  }
  made->table = table;
  made->references = 2;
  pthread_mutex_lock(&table->mutex);
  uint64_t **key = tsearch(&made->state.id, &table->by_id, compare_ids);
  bool added = key && *key == &made->state.id;
  if (added) {
    table->references++;
    move_to(made, table->departures > 0 ? &table->ready : &table->idle);
    if (table->departures > 0) loop_wake(table->loop);
    *group = made;
  }
  pthread_mutex_unlock(&table->mutex);
  if (added) return mcclSuccess;
  group_state_free(&made->state);
  free(made);
  return key ? error_raise(mcclInternalError, "two communicators have the same id")
             : error_no_memory();
}

/* Only this thread finishes groups, so one that it has found stays valid without the mutex. */
void group_table_receive(struct group_table *table, int process, const struct message *message) {
  pthread_mutex_lock(&table->mutex);
  uint64_t **key = tfind(&message->group.id, &table->by_id, compare_ids);
  struct control_group *group = key ? CONTAINER_OF(*key, struct control_group, state.id) : NULL;
  if (group) move_to(group, &table->ready);
  pthread_mutex_unlock(&table->mutex);
  if (group)
    group_state_receive(&group->state, process, message);
  else
    group_state_refuse(table->context.router, process, message);
}

void group_table_note_change(struct group_table *table) { table->peers_changed = true; }

void group_table_note_silence(struct group_table *table) {
  table->has_silence = table->peers_changed = true;
}

/* Needs the mutex, and releases it meanwhile. */
static void serve(struct group_table *table, struct control_group *group) {
  struct group_requests requests = group->requests;
  group->requests = (struct group_requests){.close = requests.close};
  move_to(group, NULL);
  pthread_mutex_unlock(&table->mutex);
  struct group_needs needs = group_state_serve(&group->state, &requests);
  pthread_mutex_lock(&table->mutex);
  table->due_ns = earlier(table->due_ns, needs.due_ns);
  group->has_left = requests.close;
  group->has_flooded |= requests.to_flood.code != mcclSuccess;
  if (group->has_left || group->has_flooded) pthread_cond_broadcast(&table->sent);
  if (needs.state == GROUP_FINISHED)
    finish(group);
  else if (!group->list)
    move_to(group, needs.state == GROUP_WAITING ? &table->waiting : &table->idle);
}

uint64_t group_table_serve(struct group_table *table) {
  pthread_mutex_lock(&table->mutex);
  unsigned departures = peers_departures(table->context.peers);
  if (table->departures != departures || table->has_silence) make_all_ready(table, &table->idle);
  table->departures = departures;
  table->has_silence = false;
  if (table->peers_changed || clock_now_ns() >= table->due_ns) {
    make_all_ready(table, &table->waiting);
    table->peers_changed = false;
    table->due_ns = NEVER_NS;
  }
  /* A group that becomes ready meanwhile has woken the loop, and waits for the next turn. */
  for (size_t left = table->ready_count; left > 0; left--) serve(table, TAILQ_FIRST(&table->ready));
  pthread_mutex_unlock(&table->mutex);
  return table->due_ns;
}

void group_table_stop_consensus(struct group_table *table) {
  pthread_mutex_lock(&table->mutex);
  make_all_ready(table, &table->idle);
  make_all_ready(table, &table->waiting);
  struct control_group *group;
  TAILQ_FOREACH(group, &table->ready, link) consensus_service_stop(group->state.service);
  pthread_mutex_unlock(&table->mutex);
}

bool group_table_is_empty(struct group_table *table) {
  pthread_mutex_lock(&table->mutex);
  bool empty = !table->by_id;
  pthread_mutex_unlock(&table->mutex);
  return empty;
}

/* In a forked child, a mutex may stay locked for ever, and the loop is closed. */
static bool is_usable(const struct control_group *group) {
  return group && group->table->process == getpid();
}

static struct group_requests *begin_request(struct control_group *group) {
  pthread_mutex_lock(&group->table->mutex);
  return &group->requests;
}

static void end_request(struct control_group *group) {
  struct group_table *table = group->table;
  move_to(group, &table->ready);
  if (table->loop) loop_wake(table->loop);
  pthread_mutex_unlock(&table->mutex);
}

/* The process may call _exit next, so the control thread must have sent the news by then. */
static void await_sending(struct control_group *group, const bool *is_sent) {
  struct group_table *table = group->table;
  uint64_t deadline_ns = deadline_after(send_limit_ns);
  pthread_mutex_lock(&table->mutex);
  while (table->loop && !*is_sent && thread_cond_wait(&table->sent, &table->mutex, deadline_ns))
    continue;
  pthread_mutex_unlock(&table->mutex);
}

void control_group_close(struct control_group *group) {
  if (!is_usable(group)) return;
  group_state_close(&group->state);
  begin_request(group)->close = true;
  end_request(group);
  await_sending(group, &group->has_left);
  control_group_unref(group);
}

void control_flood(struct control_group *group, const struct error *error) {
  if (!is_usable(group)) return;
  struct group_requests *requests = begin_request(group);
  if (requests->to_flood.code == mcclSuccess) requests->to_flood = *error;
  end_request(group);
}

void control_flood_and_wait(struct control_group *group, const struct error *error) {
  control_flood(group, error);
  if (is_usable(group)) await_sending(group, &group->has_flooded);
}

void control_ask(struct control_group *group, int rank) {
  if (!is_usable(group)) return;
  rank_set_put(&begin_request(group)->to_ask, rank, true);
  end_request(group);
}

mcclResult_t control_agree(struct control_group *group, const struct consensus_group *voters,
                           const struct vote *vote, uint64_t timeout_ns,
                           struct waiting_hook waiting, struct decision *decision) {
  struct consensus_service *service = group->state.service;
  struct consensus *consensus = consensus_service_call(service, voters, vote, timeout_ns);
  if (!consensus) return error_no_memory();
  begin_request(group);
  end_request(group);
  return consensus_service_await(service, consensus, waiting, decision);
}

int control_first_gone(struct control_group *group, const struct rank_set *among) {
  return consensus_service_first_gone(group->state.service, among);
}

bool control_is_dead(const struct control_group *group, int rank) {
  return group->state.members[rank].is_dead;
}

bool control_shares_host(const struct control_group *group, int rank, int other) {
  return group->state.members[rank].host == group->state.members[other].host;
}

enum dial_answer control_can_dial(struct control_group *group, int rank) {
  if (control_shares_host(group, rank, group->state.rank)) return DIAL_YES;
  if (!is_usable(group) || group->state.closed) return DIAL_NO;
  /* An answer is used once, so that none is stale. */
  enum dial_answer answer = atomic_exchange(&group->state.members[rank].dial_answer, DIAL_PENDING);
  if (answer != DIAL_PENDING) return answer;
  rank_set_put(&begin_request(group)->to_dial, rank, true);
  end_request(group);
  return DIAL_PENDING;
}

static struct rank_set members_on_host_of(const struct control_group *group, int rank) {
  struct rank_set members = {0};
  for (int other = 0; other < group->state.ranks; other++)
    rank_set_put(&members, other, control_shares_host(group, rank, other));
  return members;
}

void control_exclude_one_side(struct control_group *group, int rank) {
  int ranks = group->state.ranks, lowest = 0;
  struct rank_set own = members_on_host_of(group, group->state.rank);
  struct rank_set other = members_on_host_of(group, rank);
  while (!rank_set_has(&own, lowest) && !rank_set_has(&other, lowest)) lowest++;
  int lead = rank_set_count_below(&own, ranks) - rank_set_count_below(&other, ranks);
  bool own_stays = lead > 0 || (lead == 0 && rank_set_has(&own, lowest));
  consensus_service_exclude(group->state.service, own_stays ? &other : &own);
}

bool control_is_deserted(struct control_group *group) {
  if (!is_usable(group)) return false;
  struct group_requests *requests = begin_request(group);
  if (clock_now_ns() >= group->desertion_check_ns) {
    requests->check_desertion = true;
    group->desertion_check_ns = deadline_after(desertion_check_every_ns);
  }
  end_request(group);
  return group->state.deserted;
}
