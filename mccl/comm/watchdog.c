#include "mccl/comm/watchdog.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "mccl/control/liveness.h"

/* After a stall of this length, the watchdog asks whether the awaited rank is still there. */
static const uint64_t ASK_AFTER_NS = 250 * NS_PER_MS;
static const uint64_t ASK_EVERY_NS = 500 * NS_PER_MS;
/* Once the timeout has passed, it waits this long for the other ranks' answers. */
static const uint64_t SURVEY_NS = 400 * NS_PER_MS;
/* If they show no cause, it waits this long for the error of a rank that knows better. */
static const uint64_t HEARSAY_NS = 800 * NS_PER_MS;
/* A rank counts as running for this long after an answer. */
static const uint64_t ANSWER_LIFE_NS = 1500 * NS_PER_MS;
/* A cut has lasted at least this long when it shows. */
static const uint64_t CUT_SHOWS_AFTER_NS = NS_PER_S;
/* Hole punching and TCP have been tried many times by then. */
static const uint64_t NO_PATH_AFTER_NS = 10 * NS_PER_S;
/* A longer gap means that this process was suspended, which is no fault of its peers. */
static const uint64_t LONGEST_GAP_NS = NS_PER_S;

/* A rank that times out asks only this many ranks on either side. That is enough, because the late
 * rank's neighbours time out and ask too. */
enum { SURVEY_REACH = 32 };
/* A question may cost a TLS handshake. If all ranks of a large job asked at once, that work could
 * itself stall them. So a larger job than this waits for one ASK_AFTER_NS in each step of ranks. */
enum { MOST_PROMPT_RANKS = 128, RANKS_PER_STEP = 32, MOST_STEPS = 32 };

struct peer_news {
  uint64_t asked_ns, answered_ns;
  bool answered, left;
  bool is_relayed;
  bool in_call, is_stalled;
  int cut_rank; /* valid once it has answered */
  union signature latest;
};

/* Why a rank may be holding up a call, the likeliest cause last. */
enum suspicion { NO_SUSPICION, IN_EARLIER_CALL, SILENT, LATE, CUT_OFF, GONE };

mcclResult_t watchdog_init(struct watchdog *watchdog, struct progress *progress, int ranks) {
  watchdog->progress = progress;
  watchdog->ranks = ranks;
  watchdog->cut_rank = -1;
  watchdog->peers = calloc((size_t)ranks, sizeof *watchdog->peers);
  if (!watchdog->peers) return error_no_memory();
  pthread_mutex_init(&watchdog->lock, NULL);
  return mcclSuccess;
}

void watchdog_free(struct watchdog *watchdog) {
  if (watchdog->peers) pthread_mutex_destroy(&watchdog->lock);
  free(watchdog->peers);
}

static void on_failure(void *context, const struct error *error) {
  struct watchdog *watchdog = context;
  health_learn_failure(watchdog->progress->health, error);
}

static void describe(void *context, struct control_report *report) {
  struct watchdog *watchdog = context;
  struct progress *progress = watchdog->progress;
  *report = (struct control_report){
      .words = {progress->latest[0], progress->latest[1], progress->latest[2], progress->in_call,
                watchdog->is_stalled, (uint64_t)watchdog->cut_rank + 1}};
}

static uint64_t host_timeout_ns(void *context) {
  const struct health *health = ((struct watchdog *)context)->progress->health;
  return health->host_timeout_ns ? health->host_timeout_ns : health->timeout_ns;
}

static void on_silence(void *context) {
  ((struct watchdog *)context)->progress->health->silence_seen_ns = clock_now_ns();
}

static void on_report(void *context, int rank, const struct control_report *report) {
  struct watchdog *watchdog = context;
  pthread_mutex_lock(&watchdog->lock);
  struct peer_news *news = &watchdog->peers[rank];
  news->answered = true;
  news->left |= !report;
  if (report) {
    news->latest.header =
        (struct link_header){{report->words[0], report->words[1], report->words[2]}};
    news->in_call = report->words[3] != 0;
    news->is_stalled = report->words[4] != 0;
    news->cut_rank = report->words[5] <= (uint64_t)watchdog->ranks ? (int)report->words[5] - 1 : -1;
    news->is_relayed = report->is_relayed;
    news->answered_ns = clock_now_ns();
  }
  pthread_mutex_unlock(&watchdog->lock);
}

struct control_hooks watchdog_hooks(struct watchdog *watchdog) {
  return (struct control_hooks){.context = watchdog,
                                .on_failure = on_failure,
                                .describe = describe,
                                .on_report = on_report,
                                .host_timeout_ns = host_timeout_ns,
                                .on_silence = on_silence};
}

static struct peer_news news_of(struct watchdog *watchdog, int rank) {
  pthread_mutex_lock(&watchdog->lock);
  struct peer_news news = watchdog->peers[rank];
  pthread_mutex_unlock(&watchdog->lock);
  return news;
}

static void ask(struct watchdog *watchdog, int rank, uint64_t now_ns) {
  pthread_mutex_lock(&watchdog->lock);
  watchdog->peers[rank].asked_ns = now_ns;
  watchdog->peers[rank].answered = watchdog->peers[rank].left;
  pthread_mutex_unlock(&watchdog->lock);
  control_ask(watchdog->control, rank);
}

int watchdog_awaited_rank(const struct watchdog *watchdog, const struct operation *operation) {
  struct progress *progress = watchdog->progress;
  if (operation->is_transfer)
    return operation->transfer.peer == progress->health->rank ? -1 : operation->transfer.peer;
  if (!progress->running) return -1;
  int awaited = executor_awaited(&progress->executor);
  links_flush_local(progress->links);
  return awaited >= 0 ? awaited : slice_runners_awaited(&progress->slices);
}

static bool is_surveyed(const struct watchdog *watchdog, const struct operation *operation,
                        int awaited, int rank) {
  if (rank == watchdog->progress->health->rank || rank == awaited || operation->is_transfer)
    return rank == awaited;
  int distance = abs(rank - watchdog->progress->health->rank);
  return distance <= SURVEY_REACH || watchdog->ranks - distance <= SURVEY_REACH;
}

static enum suspicion suspect(const struct operation *operation, const struct peer_news *news,
                              bool is_awaited) {
  if (news->left) return is_awaited ? GONE : NO_SUSPICION;
  if (!news->answered) return SILENT;
  if (news->cut_rank >= 0) return CUT_OFF;
  if (operation->is_transfer) return LATE;
  if ((int32_t)(news->latest.sequence - operation->call.signature.sequence) >= 0)
    return NO_SUSPICION;
  return news->in_call ? IN_EARLIER_CALL : LATE;
}

static void name_cut(char *text, size_t size, int rank, int other) {
  snprintf(text, size,
           "rank %d and rank %d cannot reach each other, though both are running: check the "
           "network between their hosts",
           MIN(rank, other), MAX(rank, other));
}

static void blame(char *text, size_t size, int rank, enum suspicion suspicion,
                  const struct peer_news *news) {
  const char *latest_is = news->in_call ? "it is in" : "its last collective was";
  if (suspicion == GONE)
    snprintf(text, size, "rank %d has left the communicator", rank);
  else if (suspicion == CUT_OFF)
    name_cut(text, size, rank, news->cut_rank);
  else if (suspicion == SILENT)
    snprintf(text, size, "rank %d does not answer: it is stopped, or its host is unreachable",
             rank);
  else if (news->latest.collective == COLLECTIVE_NONE)
    snprintf(text, size, "rank %d is late: it is alive, but has not made the matching call", rank);
  else
    snprintf(text, size, "rank %d is late: it is alive, but has not made the matching call (%s %s)",
             rank, latest_is, signature_format(&news->latest).text);
}

static bool reaches(struct watchdog *watchdog, int rank, struct error_text *reason) {
  return links_reach(watchdog->progress->links, rank, reason) &&
         slice_runners_reach(&watchdog->progress->slices, rank, reason);
}

/* Returns false if the rank that it names only waits for others in turn. */
static bool explain(struct watchdog *watchdog, const struct operation *operation, int awaited,
                    char *text, size_t size) {
  if (watchdog->cut_rank >= 0) {
    name_cut(text, size, watchdog->progress->health->rank, watchdog->cut_rank);
    return true;
  }
  bool waits_too = false;
  enum suspicion worst = NO_SUSPICION;
  for (int rank = 0; rank < watchdog->ranks; rank++) {
    if (!is_surveyed(watchdog, operation, awaited, rank)) continue;
    struct peer_news news = news_of(watchdog, rank);
    enum suspicion suspicion = suspect(operation, &news, rank == awaited);
    if (suspicion <= worst) continue;
    blame(text, size, rank, worst = suspicion, &news);
    waits_too = (worst == LATE || worst == IN_EARLIER_CALL) && news.is_stalled;
  }
  bool blameless = worst == NO_SUSPICION || (operation->is_transfer && worst == LATE);
  struct error_text reason;
  if (blameless && awaited >= 0 && !reaches(watchdog, awaited, &reason)) {
    snprintf(text, size, "rank %d is unreachable: %s", awaited, reason.text);
    return true;
  }
  if (worst == NO_SUSPICION && awaited >= 0)
    snprintf(text, size, "it waits for rank %d, which has made the call but is held up", awaited);
  else if (worst == NO_SUSPICION)
    snprintf(text, size, "no rank has made the matching call");
  return awaited < 0 || (worst != NO_SUSPICION && !waits_too);
}

/* The others hear of the cause first. A program that calls _exit on an error would otherwise leave
 * them only with its death. */
static void fail_with_cause(struct watchdog *watchdog, mcclResult_t code) {
  struct error error = error_capture(code);
  control_flood_and_wait(watchdog->control, &error);
  health_fail(watchdog->progress->health, error_rethrow(&error));
}

static void time_out(struct watchdog *watchdog, const struct operation *operation,
                     const char *cause) {
  fail_with_cause(watchdog,
                  error_raise(mcclTimeout,
                              "rank %d timed out after %g s in %s: %s; if such a wait is normal, "
                              "raise " TIMEOUT_SOURCES,
                              watchdog->progress->health->rank,
                              (double)watchdog->progress->health->timeout_ns / (double)NS_PER_S,
                              operation_format(operation).text, cause));
}

static void investigate(struct watchdog *watchdog, const struct operation *operation, int awaited,
                        uint64_t now_ns) {
  bool begins = watchdog->survey_ns == 0;
  bool complete = true;
  for (int rank = 0; rank < watchdog->ranks; rank++) {
    if (!is_surveyed(watchdog, operation, awaited, rank)) continue;
    if (begins) ask(watchdog, rank, now_ns);
    complete &= news_of(watchdog, rank).answered;
  }
  if (begins) watchdog->survey_ns = now_ns;
  uint64_t waited_ns = now_ns - watchdog->survey_ns;
  if (!complete && watchdog->cut_rank < 0 && waited_ns < SURVEY_NS) return;
  char cause[ERROR_TEXT_BYTES];
  bool is_sure = explain(watchdog, operation, awaited, cause, sizeof cause);
  if (is_sure || !watchdog->progress->links->network || waited_ns >= HEARSAY_NS)
    time_out(watchdog, operation, cause);
}

/* A stopped rank answers no packet either. A path is cut only if the rank answers questions, and
 * those too have to go through other ranks. */
static void look_for_cut(struct watchdog *watchdog, const struct operation *operation, int awaited,
                         uint64_t now_ns) {
  struct peer_news news = news_of(watchdog, awaited);
  struct error_text reason;
  if (news.left || !news.is_relayed || now_ns > news.answered_ns + ANSWER_LIFE_NS ||
      reaches(watchdog, awaited, &reason))
    return;
  if (watchdog->cut_rank_seen < 0 || awaited == watchdog->cut_rank)
    watchdog->cut_rank_seen = awaited;
  struct health *health = watchdog->progress->health;
  uint64_t limit_ns = MAX(health->host_timeout_ns, LIVENESS_LEAST_TIMEOUT_NS);
  if (awaited != watchdog->cut_rank || !health->host_timeout_ns ||
      watchdog->cut_for_ns + CUT_SHOWS_AFTER_NS < limit_ns)
    return;
  char cause[ERROR_TEXT_BYTES];
  name_cut(cause, sizeof cause, health->rank, awaited);
  fail_with_cause(watchdog,
                  error_raise(mcclRemoteError,
                              "rank %d gave up after %g s in %s: %s; raise MCCL_HOST_TIMEOUT "
                              "to ride out such an outage",
                              health->rank, (double)limit_ns / (double)NS_PER_S,
                              operation_format(operation).text, cause));
}

uint64_t watchdog_question_delay_ns(int ranks, const struct health *health) {
  if (ranks <= MOST_PROMPT_RANKS) return 0;
  uint64_t timeout_ns = health->timeout_ns;
  if (health->host_timeout_ns) timeout_ns = MIN(timeout_ns, health->host_timeout_ns);
  uint64_t steps = MIN(ranks / RANKS_PER_STEP, MOST_STEPS);
  return MIN(steps * ASK_AFTER_NS, timeout_ns / 4);
}

static void check_presence(struct watchdog *watchdog, const struct operation *operation,
                           int awaited, uint64_t now_ns) {
  struct peer_news news = news_of(watchdog, awaited);
  uint64_t delay_ns = watchdog_question_delay_ns(watchdog->ranks, watchdog->progress->health);
  /* Do not fail at once: a message that the rank sent before it left may still be unread. */
  if (news.left && now_ns - news.asked_ns >= ASK_AFTER_NS)
    health_fail(watchdog->progress->health,
                error_raise(mcclRemoteError,
                            "rank %d has left the communicator or exited, while rank %d waits "
                            "for it in %s",
                            awaited, watchdog->progress->health->rank,
                            operation_format(operation).text));
  else if (!news.left && now_ns - news.asked_ns >= ASK_EVERY_NS &&
           operation->stall.for_ns >= delay_ns)
    ask(watchdog, awaited, now_ns);
}

static void check_for_senders(struct watchdog *watchdog, const struct operation *operation,
                              uint64_t now_ns) {
  if (!control_is_deserted(watchdog->control)) return;
  if (watchdog->deserted_ns == 0) watchdog->deserted_ns = now_ns;
  /* Do not fail at once: a message from the last rank to leave may still be unread. */
  if (now_ns - watchdog->deserted_ns < ASK_AFTER_NS) return;
  health_fail(watchdog->progress->health,
              error_raise(mcclRemoteError,
                          "every other rank has left the communicator or exited, while rank %d "
                          "waits in %s",
                          watchdog->progress->health->rank, operation_format(operation).text));
}

static uint64_t collective_activity(const struct watchdog *watchdog) {
  return watchdog->progress->collective_moves + slice_runners_activity(&watchdog->progress->slices);
}

static uint64_t stalled_for(struct stall *stall, uint64_t activity, uint64_t elapsed_ns) {
  bool still = stall->seen && stall->activity == activity;
  if (still)
    stall->for_ns += elapsed_ns;
  else
    *stall = (struct stall){.activity = activity, .seen = true};
  return stall->for_ns;
}

/* Start-up checks only the paths to a rank's neighbours. Another that has never opened will not. */
static void look_for_missing_path(struct watchdog *watchdog, const struct operation *operation,
                                  int awaited) {
  struct progress *progress = watchdog->progress;
  const struct links *links = progress->links;
  struct error_text reason;
  if (links->network &&
      network_pathless_ns(progress->context->transports.network,
                          links->members->process_of[awaited]) >= NO_PATH_AFTER_NS &&
      !links_reach(links, awaited, &reason))
    health_fail(progress->health,
                error_raise(mcclRemoteError, "rank %d cannot reach rank %d in %s: %s",
                            progress->health->rank, awaited, operation_format(operation).text,
                            reason.text));
}

/* Returns whether it has timed out. */
static bool watch(struct watchdog *watchdog, struct operation *operation, uint64_t activity,
                  uint64_t elapsed_ns) {
  uint64_t now_ns = watchdog->checked_ns;
  uint64_t stalled_ns = stalled_for(&operation->stall, activity, elapsed_ns);
  if (operation->timeout_suspended && *operation->timeout_suspended)
    operation->stall.untimed_ns = stalled_ns;
  bool timed_out =
      stalled_ns - operation->stall.untimed_ns >= watchdog->progress->health->timeout_ns;
  if (!timed_out && stalled_ns < ASK_AFTER_NS) return false;
  int awaited = watchdog_awaited_rank(watchdog, operation);
  watchdog->stall_seen = true;
  if (awaited >= 0) look_for_missing_path(watchdog, operation, awaited);
  if (awaited >= 0) look_for_cut(watchdog, operation, awaited, now_ns);
  if (timed_out)
    investigate(watchdog, operation, awaited, now_ns);
  else if (awaited >= 0)
    check_presence(watchdog, operation, awaited, now_ns);
  else if (operation->is_transfer && operation->transfer.peer == MCCL_ANY_SOURCE)
    check_for_senders(watchdog, operation, now_ns);
  return timed_out;
}

/* The first collective is still queued on its stream. That is no fault until another is ready. */
static void watch_blocked(struct watchdog *watchdog, struct operation *first, uint64_t elapsed_ns) {
  struct operation *ready = first;
  while (ready && ready->stage != OPERATION_STARTED) ready = TAILQ_NEXT(ready, queue);
  if (!ready || stalled_for(&ready->stall, collective_activity(watchdog), elapsed_ns) <
                    watchdog->progress->health->timeout_ns)
    return;
  char cause[ERROR_TEXT_BYTES];
  snprintf(cause, sizeof cause, "%s was issued before it, and its stream has not got that far",
           operation_format(first).text);
  time_out(watchdog, ready, cause);
}

void watchdog_check(struct watchdog *watchdog, uint64_t now_ns) {
  uint64_t elapsed_ns = MIN(now_ns - watchdog->checked_ns, LONGEST_GAP_NS);
  watchdog->checked_ns = now_ns;

  watchdog->cut_rank_seen = -1;
  watchdog->stall_seen = false;
  bool timed_out = false;
  struct operation *operation = TAILQ_FIRST(&watchdog->progress->collectives);
  if (operation && operation->stage == OPERATION_STARTED)
    timed_out = watch(watchdog, operation, collective_activity(watchdog), elapsed_ns);
  else if (operation)
    watch_blocked(watchdog, operation, elapsed_ns);
  for (operation = TAILQ_FIRST(&watchdog->progress->transfers); operation && !timed_out;
       operation = TAILQ_NEXT(operation, queue))
    timed_out =
        watch(watchdog, operation,
              matcher_activity(&watchdog->progress->matcher, &operation->transfer), elapsed_ns);
  if (!timed_out) watchdog->survey_ns = 0;
  if (health_has_failed(watchdog->progress->health)) return;
  bool is_same_cut = watchdog->cut_rank_seen == watchdog->cut_rank;
  watchdog->cut_for_ns = is_same_cut ? watchdog->cut_for_ns + elapsed_ns : 0;
  watchdog->cut_rank = watchdog->cut_rank_seen;
  watchdog->is_stalled = watchdog->stall_seen;
}
