/* Seeded jobs in which a random rank is killed, stopped or made to disagree at a random moment,
 * start-up and shrinking included. None may hang, crash, get a wrong result or leave anything.
 *
 * CHAOS_SEEDS=FIRST-LAST chooses the jobs. A seed repeats the plan, but not the scheduler's part.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/bulk.h"
#include "tests/support/draw.h"
#include "tests/support/job.h"
#include "tests/support/usage.h"

enum {
  MAX_RANKS = 6,
  EPOCHS = 3, /* of work, agreement and shrinking */
  STEPS = 12,
};

enum harm { KILL, PAUSE, LONG_STOP, MISMATCH };
enum moment { IN_START_UP, IN_WORK, IN_AGREEMENT, IN_SHRINK, MOMENTS };

struct fault {
  enum harm harm;
  enum moment moment;
  int victim, epoch, step;
  double delay_seconds;
};

struct plan {
  uint64_t seed;
  bool by_launcher;
  /* A rank may never come, so the timeout is short, and on a loaded machine any rank may miss it.
   */
  bool impatient;
  int fault_count;
  struct fault faults[2];
};

static const double SHORT_TIMEOUT_SECONDS = 1, LONG_STOP_SECONDS = 3, PAUSE_SECONDS = 0.2;

/* What a rank saw. Members are sets of first ranks, as bits; 0 if it did not get that far. */
struct diary {
  unsigned members[EPOCHS];
  bool started, finished;
};

struct player {
  struct rank *self;
  const struct plan *plan;
  int epoch;
  double harm_ends; /* on the clock */
};

static const struct fault *fault_at(const struct player *player, enum moment moment) {
  for (int i = 0; i < player->plan->fault_count; i++) {
    const struct fault *fault = &player->plan->faults[i];
    if (fault->victim == player->self->index && fault->moment == moment &&
        fault->epoch == player->epoch)
      return fault;
  }
  return NULL;
}

static void reach(struct player *player, enum moment moment) {
  const struct fault *fault = fault_at(player, moment);
  if (!fault || fault->harm == MISMATCH) return;
  double span = fault->harm == KILL    ? 1e9
                : fault->harm == PAUSE ? PAUSE_SECONDS
                                       : LONG_STOP_SECONDS;
  if (fault->harm == KILL) rank_signal_after(player->self, SIGKILL, fault->delay_seconds);
  if (fault->harm != KILL) rank_stop_after(player->self, fault->delay_seconds, span);
  player->harm_ends = seconds_now() + fault->delay_seconds + span;
}

static mcclResult_t start(struct player *player) {
  struct rank *self = player->self;
  const struct fault *fault = fault_at(player, IN_START_UP);
  if (fault && fault->harm == MISMATCH) setenv("MCCL_ALGO", "ring", 1);
  if (player->plan->by_launcher) {
    rank_set_launcher_variables(self);
    rank_meet(self);
    reach(player, IN_START_UP);
    return mcclCommInitFromEnv(&self->comm, NULL);
  }
  mcclUniqueId id = rank_share_id(self);
  reach(player, IN_START_UP);
  return mcclCommInitRank(&self->comm, self->ranks, id, self->index);
}

static void work(struct player *player) {
  const struct fault *fault = fault_at(player, IN_WORK);
  int ranks;
  OK(mcclCommCount(player->self->comm, &ranks));
  reach(player, IN_WORK);
  uint64_t random = player->plan->seed + (uint64_t)player->epoch;
  for (int step = 0; step < STEPS; step++) {
    bool differs = fault && fault->harm == MISMATCH && fault->step == step && ranks > 1;
    size_t count = draw_size(&random, 17) + differs;
    mcclResult_t result = checked_all_reduce(player->self->comm, count, (uint32_t)step);
    if (differs) CHECK(result != mcclSuccess);
    if (result != mcclSuccess) return;
  }
}

static mcclResult_t regroup(struct player *player) {
  struct rank *self = player->self;
  int failed[MAX_RANKS], count;
  mcclComm_t child;
  reach(player, IN_AGREEMENT);
  mcclResult_t result = mcclCommAgreeOnFailed(self->comm, failed, &count);
  if (result != mcclSuccess) return result;
  reach(player, IN_SHRINK);

  result = mcclCommShrink(self->comm, failed, count, &child, NULL, MCCL_SHRINK_ABORT);
  if (result != mcclSuccess) return result;
  OK(mcclCommDestroy(self->comm));
  self->comm = child;
  return mcclSuccess;
}

/* The new communicator's members, which must be in their old order; 0 if it has failed already. */
static unsigned call_roll(struct rank *self) {
  int ranks, first_ranks[MAX_RANKS];
  OK(mcclCommCount(self->comm, &ranks));
  if (mcclAllGather(&self->index, first_ranks, 1, mcclInt, self->comm, NULL) != mcclSuccess)
    return 0;
  unsigned members = 0;
  for (int rank = 0; rank < ranks; rank++) {
    CHECK(1U << first_ranks[rank] > members);
    members |= 1U << first_ranks[rank];
  }
  return members;
}

static void play_epochs(struct player *player, struct diary *diary) {
  for (; player->epoch < EPOCHS; player->epoch++) {
    work(player);
    mcclResult_t result = regroup(player);
    if (!player->plan->impatient) OK(result);
    if (result != mcclSuccess) return;
    diary->members[player->epoch] = call_roll(player->self);
  }
  diary->finished = true;
}

static void play(struct rank *self) {
  struct player player = {.self = self, .plan = self->job->argument};
  struct diary *diary = (struct diary *)self->shared + self->index;

  setenv("MCCL_TIMEOUT", TEXT("%g", player.plan->impatient ? SHORT_TIMEOUT_SECONDS : 60), 1);
  long descriptors = usage_descriptors(), threads = usage_threads();

  diary->started = start(&player) == mcclSuccess;
  /* A fault that is meant for later must not catch the slowest rank still starting. */
  if (!player.plan->impatient) rank_meet(self);
  if (diary->started) play_epochs(&player, diary);
  OK(mcclCommDestroy(self->comm));
  self->comm = NULL;

  while (seconds_now() < player.harm_ends) sleep_seconds(0.01);
  usage_await_threads(threads);
  CHECK_BELOW(usage_descriptors(), descriptors + LIBUV_DESCRIPTORS + 1);
}

static struct fault draw_fault(uint64_t *random, int victim) {
  static const enum harm harms[] = {KILL,  KILL,  KILL,     KILL,     KILL,     KILL,
                                    PAUSE, PAUSE, MISMATCH, MISMATCH, MISMATCH, LONG_STOP};
  struct fault fault = {.victim = victim};
  fault.harm = harms[draw_below(random, LENGTH(harms))];
  fault.moment = (enum moment)draw_below(random, MOMENTS);
  if (fault.harm == MISMATCH && fault.moment != IN_START_UP) fault.moment = IN_WORK;
  fault.epoch = fault.moment == IN_START_UP ? 0 : draw_below(random, EPOCHS - 1);
  fault.step = draw_below(random, STEPS);
  fault.delay_seconds = 1e-6 * draw_below(random, fault.moment == IN_AGREEMENT ? 4000 : 25000);
  return fault;
}

static struct plan draw_plan(uint64_t seed, struct job *job) {
  uint64_t random = seed;
  struct plan plan = {.seed = seed};
  job->ranks = 3 + draw_below(&random, MAX_RANKS - 2);
  job->transports = (enum job_transports)draw_below(&random, 3);
  plan.by_launcher = draw_below(&random, 2);
  plan.fault_count = 1 + draw_below(&random, 2);
  /* Low ranks run the rendezvous and coordinate, so they get more than their share. */
  int victim = draw_below(&random, 2) ? 0 : draw_below(&random, job->ranks);
  for (int i = 0; i < plan.fault_count; i++) {
    struct fault *fault = &plan.faults[i];
    *fault = draw_fault(&random, (victim + i) % job->ranks);
    /* Two ranks that differ from the rest in the same way might be all that are left. */
    if (i > 0 && fault->harm == MISMATCH) fault->harm = KILL;
    plan.impatient |=
        fault->harm == LONG_STOP || (fault->moment == IN_START_UP && fault->harm != PAUSE);
  }

  return plan;
}

static void judge(const struct plan *plan, int ranks, const struct diary *diaries) {
  unsigned killed = 0, stopped = 0;
  bool can_start = true;
  for (const struct fault *fault = plan->faults; fault < plan->faults + plan->fault_count;
       fault++) {
    killed |= (unsigned)(fault->harm == KILL) << fault->victim;
    stopped |= (unsigned)(fault->harm == LONG_STOP) << fault->victim;
    can_start &= fault->harm != MISMATCH || fault->moment != IN_START_UP;
  }
  for (int rank = 0; rank < ranks; rank++) {
    const struct diary *diary = &diaries[rank];
    if (!can_start) CHECK(!diary->started);
    if (!plan->impatient && !(killed >> rank & 1)) CHECK(diary->finished);
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
      unsigned members = diary->members[epoch];
      if (members && !plan->impatient) CHECK_EQUAL(members | killed, (1U << ranks) - 1);
      for (int other = 0; members && other < ranks; other++)
        if (diaries[other].members[epoch] && !((stopped >> rank | stopped >> other) & 1))
          CHECK_EQUAL(diaries[other].members[epoch], members);
    }
  }
}

static void no_fault_hangs_crashes_or_splits_a_job(void **state) {
  (void)state;
  const char *seeds = getenv("CHAOS_SEEDS");
  char *end;
  unsigned long first = strtoul(seeds ? seeds : SANITIZED ? "1-6" : "1-12", &end, 10);
  unsigned long last = *end == '-' ? strtoul(end + 1, NULL, 10) : first;
  int finished = 0;
  for (unsigned long seed = first; seed <= last; seed++) {
    struct job job = {.body = play, .manual_start = true};
    struct plan plan = draw_plan(seed, &job);
    job.argument = &plan;
    check_context("CHAOS_SEEDS=%lu", seed);
    const struct diary *diaries = job_run(&job);
    judge(&plan, job.ranks, diaries);
    bool any = false;
    for (int rank = 0; rank < job.ranks; rank++) any |= diaries[rank].finished;
    finished += any;
  }
  printf("of %lu jobs, %d ran to the end; the others stopped with errors\n", last - first + 1,
         finished);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(no_fault_hangs_crashes_or_splits_a_job)};
  return RUN_TESTS(tests, argc, argv);
}
