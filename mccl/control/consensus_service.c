#include "mccl/control/consensus_service.h"

#include <stdlib.h>

#include "mccl/base/thread.h"
#include "transport/os/clock.h"

struct consensus_service {
  struct loop *loop;
  struct peers *peers;
  int rank, ranks;

  pthread_mutex_t mutex;
  pthread_cond_t served;
  struct rank_set gone;
  struct consensus **agreements; /* kept to the end, to answer those who have fallen behind */
  size_t count;
  bool adjourned;
};

struct consensus_service *consensus_service_open(struct loop *loop, struct peers *peers, int rank,
                                                 int ranks) {
  struct consensus_service *council = malloc(sizeof *council);
  if (!council) return NULL;
  *council = (struct consensus_service){.loop = loop, .peers = peers, .rank = rank, .ranks = ranks};
  pthread_mutex_init(&council->mutex, NULL);
  thread_cond_init(&council->served);
  return council;
}

void consensus_service_close(struct consensus_service *council) {
  if (!council) return;
  for (size_t i = 0; i < council->count; i++) consensus_free(council->agreements[i]);
  free(council->agreements);
  pthread_cond_destroy(&council->served);
  pthread_mutex_destroy(&council->mutex);
  free(council);
}

/* NULL without memory. */
static struct consensus *find_or_add(struct consensus_service *council,
                                     const struct consensus_group *group) {
  for (size_t i = 0; i < council->count; i++)
    if (consensus_is_for(council->agreements[i], group)) return council->agreements[i];
  struct consensus **grown =
      reallocarray(council->agreements, council->count + 1, sizeof(struct consensus *));
  if (!grown) return NULL;
  council->agreements = grown;
  grown[council->count] = consensus_new(group, council->rank, council->ranks);
  return grown[council->count] ? grown[council->count++] : NULL;
}

void consensus_service_receive(struct consensus_service *council, int from,
                               const struct consensus_message *position) {
  const struct rank_set *members = &position->group.members;
  if (!rank_set_has(members, from) || !rank_set_has(members, council->rank)) return;
  pthread_mutex_lock(&council->mutex);
  struct consensus *consensus = find_or_add(council, &position->group);
  if (consensus) consensus_receive(consensus, from, position, clock_now_ns());
  pthread_mutex_unlock(&council->mutex);
}

void consensus_service_note_gone(struct consensus_service *council, int rank) {
  pthread_mutex_lock(&council->mutex);
  if (rank != council->rank) rank_set_put(&council->gone, rank, true);
  pthread_mutex_unlock(&council->mutex);
}

static void pay_debts(struct consensus_service *council, struct consensus *consensus,
                      uint64_t now_ns) {
  struct debts *debts = consensus_debts(consensus);
  struct message message = {.type = MESSAGE_POSITION,
                            .position = *consensus_position(consensus, now_ns)};
  for (int rank = 0; rank < council->ranks; rank++) {
    bool owed = rank_set_has(&debts->owed, rank);
    if (!owed && !rank_set_has(&debts->courtesy, rank)) continue;
    if (owed) peers_connect(council->peers, rank);
    if (peers_state(council->peers, rank) < PEER_CONNECTED) continue;
    peers_send(council->peers, rank, &message);
    rank_set_put(&debts->owed, rank, false);
    rank_set_put(&debts->courtesy, rank, false);
  }
}

uint64_t consensus_service_serve(struct consensus_service *council) {
  uint64_t now_ns = clock_now_ns(), due_ns = NEVER_NS;
  pthread_mutex_lock(&council->mutex);
  for (size_t i = 0; i < council->count; i++) {
    due_ns = earlier(due_ns, consensus_advance(council->agreements[i], &council->gone, now_ns));
    pay_debts(council, council->agreements[i], now_ns);
  }
  pthread_cond_broadcast(&council->served);
  pthread_mutex_unlock(&council->mutex);
  return due_ns;
}

void consensus_service_adjourn(struct consensus_service *council) {
  pthread_mutex_lock(&council->mutex);
  council->adjourned = true;
  pthread_cond_broadcast(&council->served);
  pthread_mutex_unlock(&council->mutex);
}

/* mcclInProgress if it is time for the hook. */
static mcclResult_t await_verdict(struct consensus_service *council, struct consensus *consensus,
                                  struct decision *decision) {
  uint64_t hook_ns = deadline_after(WAITING_HOOK_INTERVAL_NS);
  pthread_mutex_lock(&council->mutex);
  bool decided;
  while (!(decided = consensus_collect(consensus, decision)) && !council->adjourned &&
         thread_cond_wait(&council->served, &council->mutex, hook_ns))
    continue;
  bool adjourned = council->adjourned;
  pthread_mutex_unlock(&council->mutex);
  if (decided) return mcclSuccess;
  return adjourned ? error_raise(mcclInvalidUsage, "this rank has left the communicator")
                   : mcclInProgress;
}

/* The agreement keeps the deadline: in the end this rank coordinates, and decides by itself. */
mcclResult_t consensus_service_agree(struct consensus_service *council,
                                     const struct consensus_group *group, const struct vote *motion,
                                     uint64_t timeout_ns, struct waiting_hook waiting,
                                     struct decision *decision) {
  pthread_mutex_lock(&council->mutex);
  struct consensus *consensus = find_or_add(council, group);
  if (consensus) consensus_call(consensus, motion, deadline_after(timeout_ns));
  pthread_mutex_unlock(&council->mutex);
  if (!consensus) return error_no_memory();
  loop_wake(council->loop);

  mcclResult_t result;
  while ((result = await_verdict(council, consensus, decision)) == mcclInProgress)
    if (waiting.check && (result = waiting.check(waiting.context)) != mcclSuccess) break;
  return result;
}

int consensus_service_first_gone(struct consensus_service *council, const struct rank_set *among) {
  int found = -1;
  pthread_mutex_lock(&council->mutex);
  for (int rank = 0; rank < council->ranks && found < 0; rank++)
    if (rank_set_has(among, rank) && rank_set_has(&council->gone, rank)) found = rank;
  pthread_mutex_unlock(&council->mutex);
  return found;
}
