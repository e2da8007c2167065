/* Reports the time from a rank's SIGKILL, in the middle of all-reduces, until the last survivor has
 * finished an all-reduce on the shrunken communicator. Then the same from mcclCommGetUniqueId to an
 * all-reduce that includes one new rank, whose process has not used MCCL before. */
#include <signal.h>
#include <stdio.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

enum { RUNS = 16, COUNT = 1024 };

struct shared {
  double seconds[JOB_MAX_RANKS];
  mcclUniqueId id;
};

/* The job's stopwatch leaves these out, but a measurement must include them. */
static double stalled_seconds(const struct rank *self) { return seconds_now() - rank_clock(self); }

static void finish(struct rank *self, mcclComm_t old, double stalled_before) {
  OK(mcclCommDestroy(old));
  OK(checked_all_reduce(self->comm, COUNT, 1));
  ((struct shared *)self->shared)->seconds[self->index] =
      rank_seconds_since_mark(self) + stalled_seconds(self) - stalled_before;
  rank_meet(self);
}

static void shrink(struct rank *self) {
  rank_meet(self);
  double stalled = stalled_seconds(self);
  if (self->index == self->job->variant) rank_signal_after(self, SIGKILL, 0.02);
  while (checked_all_reduce(self->comm, COUNT, 0) == mcclSuccess) continue;

  int failed[JOB_MAX_RANKS], count;
  mcclComm_t old = self->comm;
  OK(mcclCommAgreeOnFailed(old, failed, &count));
  OK(mcclCommShrink(old, failed, count, &self->comm, NULL, MCCL_SHRINK_ABORT));
  finish(self, old, stalled);
}

static void grow(struct rank *self) {
  struct shared *shared = self->shared;
  int old_ranks = self->ranks - 1;
  mcclComm_t old = NULL;
  mcclUniqueId id = rank_share_id(self);
  if (self->index < old_ranks) OK(mcclCommInitRank(&old, old_ranks, id, self->index));
  if (old) OK(checked_all_reduce(old, COUNT, 0));
  rank_meet(self);
  double stalled = stalled_seconds(self);
  if (self->index == self->job->variant % old_ranks) {
    rank_mark_time(self);
    OK(mcclCommGetUniqueId(old, &shared->id));
  }
  rank_meet(self);
  OK(mcclCommGrow(old, self->ranks, &shared->id, old ? -1 : self->index, &self->comm, NULL));
  finish(self, old, stalled);
}

static void report(const char *name, struct job job) {
  double total = 0, worst = 0;
  for (int run = 0; run < RUNS; run++) {
    job.variant = run % job.ranks;
    const double *seconds = ((const struct shared *)job_run(&job))->seconds;
    double last = 0;
    for (int rank = 0; rank < job.ranks; rank++) last = seconds[rank] > last ? seconds[rank] : last;
    total += last;
    worst = last > worst ? last : worst;
  }
  printf("%s %2d ranks, %s: running again after %3.0f ms on average, %3.0f at worst (%d runs)\n",
         name, job.ranks, job.transports == TRANSPORTS_SHM ? "shm" : "udp", 1e3 * total / RUNS,
         1e3 * worst, RUNS);
}

int main(void) {
  check_detach();
  for (int ranks = 4; ranks <= 16; ranks *= 2)
    for (int transports = TRANSPORTS_SHM; transports <= TRANSPORTS_UDP; transports++) {
      struct job job = {.body = shrink, .ranks = ranks, .transports = transports};
      report("kill one of", job);
      job.body = grow;
      job.manual_start = true;
      report("grow to    ", job);
    }
  return 0;
}
