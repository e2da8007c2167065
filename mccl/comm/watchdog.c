#include "mccl/comm/watchdog.h"

#include <stdio.h>
#include <stdlib.h>

#include "mccl/comm/comm.h"

static const uint64_t ASK_AFTER_NS = 250 * NS_PER_MS; /* whether the awaited rank is still there */
static const uint64_t ASK_EVERY_NS = 500 * NS_PER_MS;
static const uint64_t SURVEY_NS = 400 * NS_PER_MS; /* for answers, once the timeout has passed */
/* A longer gap means that this process was suspended, which is no fault of its peers. */
static const uint64_t LONGEST_GAP_NS = NS_PER_S;

/* Each rank asks only this many on either side. The late rank's neighbours are among those who do.
 */
enum { SURVEY_REACH = 32 };

struct peer_news {
  uint64_t asked_ns;
  bool answered, left;
  bool in_call;
  union signature latest;
};

/* Why a rank may be holding up a call, the likeliest cause last. */
enum suspicion { NO_SUSPICION, IN_EARLIER_CALL, SILENT, LATE, GONE };

mcclResult_t watchdog_init(struct watchdog *watchdog, int ranks) {
  watchdog->peers = calloc((size_t)ranks, sizeof *watchdog->peers);
  if (!watchdog->peers) return error_no_memory();
  pthread_mutex_init(&watchdog->lock, NULL);
  return mcclSuccess;
}

void watchdog_free(struct watchdog *watchdog) {
  if (watchdog->peers) pthread_mutex_destroy(&watchdog->lock);
  free(watchdog->peers);
}

static void on_failure(void *comm, const struct error *error) { comm_learn_failure(comm, error); }

static void describe(void *context, struct control_report *report) {
  struct watchdog *watchdog = &((struct mcclComm *)context)->watchdog;
  *report = (struct control_report){
      {watchdog->latest[0], watchdog->latest[1], watchdog->latest[2], watchdog->in_call}};
}

static void on_report(void *context, int rank, const struct control_report *report) {
  struct watchdog *watchdog = &((struct mcclComm *)context)->watchdog;
  pthread_mutex_lock(&watchdog->lock);
  struct peer_news *news = &watchdog->peers[rank];
  news->answered = true;
  news->left |= !report;
  if (report) {
    news->latest.header =
        (struct link_header){{report->words[0], report->words[1], report->words[2]}};
    news->in_call = report->words[3] != 0;
  }
  pthread_mutex_unlock(&watchdog->lock);
}

struct control_hooks watchdog_hooks(struct mcclComm *comm) {
  return (struct control_hooks){
      .context = comm, .on_failure = on_failure, .describe = describe, .on_report = on_report};
}

static struct peer_news news_of(struct watchdog *watchdog, int rank) {
  pthread_mutex_lock(&watchdog->lock);
  struct peer_news news = watchdog->peers[rank];
  pthread_mutex_unlock(&watchdog->lock);
  return news;
}

static void ask(struct mcclComm *comm, int rank, uint64_t now_ns) {
  struct watchdog *watchdog = &comm->watchdog;
  pthread_mutex_lock(&watchdog->lock);
  watchdog->peers[rank].asked_ns = now_ns;
  watchdog->peers[rank].answered = watchdog->peers[rank].left;
  pthread_mutex_unlock(&watchdog->lock);
  control_ask(comm->control, rank);
}

int watchdog_awaited(struct mcclComm *comm, const struct operation *operation) {
  if (!operation->is_transfer) return comm->running ? executor_awaited(&comm->executor) : -1;
  return operation->transfer.peer == comm->rank ? -1 : operation->transfer.peer;
}

static bool is_surveyed(const struct mcclComm *comm, const struct operation *operation, int awaited,
                        int rank) {
  if (rank == comm->rank || rank == awaited || operation->is_transfer) return rank == awaited;
  int distance = abs(rank - comm->rank);
  return distance <= SURVEY_REACH || comm->ranks - distance <= SURVEY_REACH;
}

static enum suspicion suspect(const struct operation *operation, const struct peer_news *news,
                              bool is_awaited) {
  if (news->left) return is_awaited ? GONE : NO_SUSPICION;
  if (!news->answered) return SILENT;
  if (operation->is_transfer) return LATE;
  if ((int32_t)(news->latest.sequence - operation->call.signature.sequence) >= 0)
    return NO_SUSPICION;
  return news->in_call ? IN_EARLIER_CALL : LATE;
}

static void blame(char *text, size_t size, int rank, enum suspicion suspicion,
                  const struct peer_news *news) {
  const char *latest_is = news->in_call ? "it is in" : "its last collective was";
  if (suspicion == GONE)
    snprintf(text, size, "rank %d has left the communicator", rank);
  else if (suspicion == SILENT)
    snprintf(text, size, "rank %d does not answer: it is stopped, or its host is unreachable",
             rank);
  else if (news->latest.collective == COLLECTIVE_NONE)
    snprintf(text, size, "rank %d is late: it is alive, but has not made the matching call", rank);
  else
    snprintf(text, size, "rank %d is late: it is alive, but has not made the matching call (%s %s)",
             rank, latest_is, signature_format(&news->latest).text);
}

static void explain(struct mcclComm *comm, const struct operation *operation, int awaited,
                    char *text, size_t size) {
  enum suspicion worst = NO_SUSPICION;
  for (int rank = 0; rank < comm->ranks; rank++) {
    if (!is_surveyed(comm, operation, awaited, rank)) continue;
    struct peer_news news = news_of(&comm->watchdog, rank);
    enum suspicion suspicion = suspect(operation, &news, rank == awaited);
    if (suspicion > worst) blame(text, size, rank, worst = suspicion, &news);
  }
  bool blameless = worst == NO_SUSPICION || (operation->is_transfer && worst == LATE);
  struct error_text reason;
  if (blameless && awaited >= 0 && transports_is_remote(&comm->transports, awaited) &&
      !network_reaches(comm->transports.network, awaited, &reason))
    snprintf(text, size, "rank %d is unreachable: %s", awaited, reason.text);
  else if (worst == NO_SUSPICION && awaited >= 0)
    snprintf(text, size, "it waits for rank %d, which has made the call but is held up", awaited);
  else if (worst == NO_SUSPICION)
    snprintf(text, size, "no rank has made the matching call");
}

static void time_out(struct mcclComm *comm, const struct operation *operation, const char *cause) {
  comm_fail(comm, error_raise(mcclTimeout,
                              "rank %d timed out after %g s in %s: %s; raise MCCL_TIMEOUT if such "
                              "a wait is normal",
                              comm->rank, (double)comm->timeout_ns / (double)NS_PER_S,
                              operation_format(operation).text, cause));
}

static void investigate(struct mcclComm *comm, const struct operation *operation, int awaited,
                        uint64_t now_ns) {
  struct watchdog *watchdog = &comm->watchdog;
  bool begins = watchdog->survey_ns == 0;
  bool complete = true;
  for (int rank = 0; rank < comm->ranks; rank++) {
    if (!is_surveyed(comm, operation, awaited, rank)) continue;
    if (begins) ask(comm, rank, now_ns);
    complete &= news_of(watchdog, rank).answered;
  }
  if (begins) watchdog->survey_ns = now_ns;
  if (!complete && now_ns - watchdog->survey_ns < SURVEY_NS) return;
  char cause[ERROR_TEXT_BYTES];
  explain(comm, operation, awaited, cause, sizeof cause);
  time_out(comm, operation, cause);
}

static void check_presence(struct mcclComm *comm, const struct operation *operation, int awaited,
                           uint64_t now_ns) {
  struct peer_news news = news_of(&comm->watchdog, awaited);
  /* What it sent before it left may have come in since this operation last looked. */
  if (news.left && now_ns - news.asked_ns >= ASK_AFTER_NS)
    comm_fail(comm, error_raise(mcclRemoteError,
                                "rank %d has left the communicator or exited, while rank %d waits "
                                "for it in %s",
                                awaited, comm->rank, operation_format(operation).text));
  else if (!news.left && now_ns - news.asked_ns >= ASK_EVERY_NS)
    ask(comm, awaited, now_ns);
}

static void check_for_senders(struct mcclComm *comm, const struct operation *operation,
                              uint64_t now_ns) {
  struct watchdog *watchdog = &comm->watchdog;
  if (!control_is_deserted(comm->control)) return;
  if (watchdog->deserted_ns == 0) watchdog->deserted_ns = now_ns;
  /* The last one's message may have come in since this operation last looked. */
  if (now_ns - watchdog->deserted_ns < ASK_AFTER_NS) return;
  comm_fail(comm, error_raise(mcclRemoteError,
                              "every other rank has left the communicator or exited, while rank %d "
                              "waits in %s",
                              comm->rank, operation_format(operation).text));
}

static uint64_t stalled_for(struct stall *stall, uint64_t activity, uint64_t elapsed_ns) {
  bool still = stall->seen && stall->activity == activity;
  *stall = (struct stall){activity, still ? stall->for_ns + elapsed_ns : 0, true};
  return stall->for_ns;
}

/* Returns whether it has timed out. */
static bool watch(struct mcclComm *comm, struct operation *operation, uint64_t activity,
                  uint64_t elapsed_ns) {
  uint64_t now_ns = comm->watchdog.checked_ns;
  uint64_t stalled_ns = stalled_for(&operation->stall, activity, elapsed_ns);
  bool timed_out = stalled_ns >= comm->timeout_ns;
  if (!timed_out && stalled_ns < ASK_AFTER_NS) return false;
  int awaited = watchdog_awaited(comm, operation);
  if (timed_out)
    investigate(comm, operation, awaited, now_ns);
  else if (awaited >= 0)
    check_presence(comm, operation, awaited, now_ns);
  else if (operation->is_transfer && operation->transfer.peer == MCCL_ANY_SOURCE)
    check_for_senders(comm, operation, now_ns);
  return timed_out;
}

/* The first collective is still queued on its stream. That is no fault until another is ready. */
static void watch_blocked(struct mcclComm *comm, struct operation *first, uint64_t elapsed_ns) {
  struct operation *ready = first;
  while (ready && !ready->started) ready = TAILQ_NEXT(ready, queue);
  if (!ready || stalled_for(&ready->stall, comm->collective_moves, elapsed_ns) < comm->timeout_ns)
    return;
  char cause[ERROR_TEXT_BYTES];
  snprintf(cause, sizeof cause, "%s was issued before it, and its stream has not got that far",
           operation_format(first).text);
  time_out(comm, ready, cause);
}

void watchdog_check(struct mcclComm *comm, uint64_t now_ns) {
  struct watchdog *watchdog = &comm->watchdog;
  uint64_t elapsed_ns = now_ns - watchdog->checked_ns;
  if (elapsed_ns < WATCHDOG_INTERVAL_NS / 2) return;
  if (elapsed_ns > LONGEST_GAP_NS) elapsed_ns = LONGEST_GAP_NS;
  watchdog->checked_ns = now_ns;

  bool timed_out = false;
  struct operation *operation = TAILQ_FIRST(&comm->collectives);
  if (operation && operation->started)
    timed_out = watch(comm, operation, comm->collective_moves, elapsed_ns);
  else if (operation)
    watch_blocked(comm, operation, elapsed_ns);
  for (operation = TAILQ_FIRST(&comm->transfers); operation && !timed_out;
       operation = TAILQ_NEXT(operation, queue))
    timed_out =
        watch(comm, operation, matcher_activity(&comm->matcher, &operation->transfer), elapsed_ns);
  if (!timed_out) watchdog->survey_ns = 0;
}
