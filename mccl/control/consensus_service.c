#include "mccl/control/consensus_service.h"

#include <stdlib.h>

#include "mccl/base/error.h"
#include "mccl/base/thread.h"
#include "mccl/oob/loop.h"
#include "transport/os/clock.h"

struct consensus_service {
  int rank, ranks;

  pthread_mutex_t mutex;
  pthread_cond_t served;
  struct rank_set gone, unreachable;
  struct consensus **instances; /* kept to the end, to answer those who have fallen behind */
  size_t count;
  bool stopped;
};

struct consensus_service *consensus_service_open(int rank, int ranks) {
  struct consensus_service *service = malloc(sizeof *service);
  if (!service) return NULL;
  *service = (struct consensus_service){.rank = rank, .ranks = ranks};
  pthread_mutex_init(&service->mutex, NULL);
  thread_cond_init(&service->served);
  return service;
}

void consensus_service_close(struct consensus_service *service) {
  if (!service) return;
  for (size_t i = 0; i < service->count; i++) consensus_free(service->instances[i]);
  free(service->instances);
  pthread_cond_destroy(&service->served);
  pthread_mutex_destroy(&service->mutex);
  free(service);
}

/* NULL without memory. */
static struct consensus *find_or_add(struct consensus_service *service,
                                     const struct consensus_group *group) {
  for (size_t i = 0; i < service->count; i++)
    if (consensus_is_for(service->instances[i], group)) return service->instances[i];
  struct consensus **grown =
      reallocarray(service->instances, service->count + 1, sizeof(struct consensus *));
  if (!grown) return NULL;
  service->instances = grown;
  grown[service->count] = consensus_new(group, service->rank, service->ranks);
  return grown[service->count] ? grown[service->count++] : NULL;
}

void consensus_service_receive(struct consensus_service *service, int from,
                               const struct consensus_message *message) {
  const struct rank_set *members = &message->group.members;
  if (!rank_set_has(members, from) || !rank_set_has(members, service->rank)) return;
  pthread_mutex_lock(&service->mutex);
  struct consensus *consensus = find_or_add(service, &message->group);
  if (consensus) consensus_receive(consensus, from, message, clock_now_ns());
  pthread_mutex_unlock(&service->mutex);
}

void consensus_service_note_gone(struct consensus_service *service, int rank) {
  pthread_mutex_lock(&service->mutex);
  if (rank != service->rank) rank_set_put(&service->gone, rank, true);
  pthread_mutex_unlock(&service->mutex);
}

void consensus_service_exclude(struct consensus_service *service,
                               const struct rank_set *unreachable) {
  pthread_mutex_lock(&service->mutex);
  rank_set_unite(&service->unreachable, unreachable);
  pthread_mutex_unlock(&service->mutex);
}

void consensus_service_resend(struct consensus_service *service, int rank) {
  pthread_mutex_lock(&service->mutex);
  for (size_t i = 0; i < service->count; i++) consensus_resend(service->instances[i], rank);
  pthread_mutex_unlock(&service->mutex);
}

/* Returns whether a message is still unsent. */
static bool send_pending(struct consensus_service *service, struct consensus *consensus,
                         consensus_sender *send, void *context) {
  struct pending_sends *pending = consensus_pending_sends(consensus);
  const struct consensus_message *message = consensus_current_message(consensus, clock_now_ns());
  for (int rank = 0; rank < service->ranks; rank++) {
    bool required = rank_set_has(&pending->required, rank);
    if (!required && !rank_set_has(&pending->if_connected, rank)) continue;
    if (!send(context, rank, message, required)) continue;
    rank_set_put(&pending->required, rank, false);
    rank_set_put(&pending->if_connected, rank, false);
  }
  return !rank_set_is_empty(&pending->required) || !rank_set_is_empty(&pending->if_connected);
}

bool consensus_service_serve(struct consensus_service *service, consensus_sender *send,
                             void *context, uint64_t *due_ns) {
  bool unsent = false;
  pthread_mutex_lock(&service->mutex);
  for (size_t i = 0; i < service->count; i++) {
    struct consensus *consensus = service->instances[i];
    consensus_exclude(consensus, &service->unreachable);
    *due_ns = earlier(*due_ns, consensus_advance(consensus, &service->gone, clock_now_ns()));
    unsent |= send_pending(service, consensus, send, context);
  }
  pthread_cond_broadcast(&service->served);
  pthread_mutex_unlock(&service->mutex);
  return unsent;
}

bool consensus_service_was_used(struct consensus_service *service) {
  pthread_mutex_lock(&service->mutex);
  bool used = service->count > 0;
  pthread_mutex_unlock(&service->mutex);
  return used;
}

void consensus_service_stop(struct consensus_service *service) {
  pthread_mutex_lock(&service->mutex);
  service->stopped = true;
  pthread_cond_broadcast(&service->served);
  pthread_mutex_unlock(&service->mutex);
}

/* Returns mcclInProgress if there is no decision yet, and the caller's waiting hook is due. */
static mcclResult_t await_decision(struct consensus_service *service, struct consensus *consensus,
                                   struct decision *decision) {
  uint64_t hook_ns = deadline_after(WAITING_HOOK_INTERVAL_NS);
  pthread_mutex_lock(&service->mutex);
  bool decided;
  while (!(decided = consensus_collect(consensus, decision)) && !service->stopped &&
         thread_cond_wait(&service->served, &service->mutex, hook_ns))
    continue;
  bool stopped = service->stopped;
  pthread_mutex_unlock(&service->mutex);
  if (decided) return mcclSuccess;
  return stopped ? error_raise(mcclInvalidUsage, "this rank has left the communicator")
                 : mcclInProgress;
}

struct consensus *consensus_service_call(struct consensus_service *service,
                                         const struct consensus_group *group,
                                         const struct vote *vote, uint64_t timeout_ns) {
  pthread_mutex_lock(&service->mutex);
  struct consensus *consensus = find_or_add(service, group);
  if (consensus) consensus_call(consensus, vote, deadline_after(timeout_ns));
  pthread_mutex_unlock(&service->mutex);
  return consensus;
}

/* This wait needs no deadline of its own: if the others stay silent, this rank becomes the
 * coordinator, and decides alone. */
mcclResult_t consensus_service_await(struct consensus_service *service, struct consensus *consensus,
                                     struct waiting_hook waiting, struct decision *decision) {
  mcclResult_t result;
  while ((result = await_decision(service, consensus, decision)) == mcclInProgress)
    if (waiting.check && (result = waiting.check(waiting.context)) != mcclSuccess) break;
  return result;
}

int consensus_service_first_gone(struct consensus_service *service, const struct rank_set *among) {
  int found = -1;
  pthread_mutex_lock(&service->mutex);
  for (int rank = 0; rank < service->ranks && found < 0; rank++)
    if (rank_set_has(among, rank) && rank_set_has(&service->gone, rank)) found = rank;
  pthread_mutex_unlock(&service->mutex);
  return found;
}
