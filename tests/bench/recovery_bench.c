/* Reports the time from a rank's SIGKILL, in the middle of all-reduces, until the last survivor has
 * finished an all-reduce on the shrunken communicator. */
#include <signal.h>
#include <stdio.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

enum { KILLS = 8, COUNT = 1024 };

static void recover(struct rank *self) {
  rank_meet(self);
  if (self->index == self->job->variant) rank_signal_after(self, SIGKILL, 0.02);
  while (checked_all_reduce(self->comm, COUNT, 0) == mcclSuccess) continue;

  int failed[JOB_MAX_RANKS], count;
  mcclComm_t old = self->comm;
  OK(mcclCommAgreeOnFailed(old, failed, &count));
  OK(mcclCommShrink(old, failed, count, &self->comm, NULL, MCCL_SHRINK_ABORT));
  OK(mcclCommDestroy(old));
  OK(checked_all_reduce(self->comm, COUNT, 1));
  ((double *)self->shared)[self->index] = rank_seconds_since_mark(self);
  rank_meet(self);
}

static void report(const char *name, struct job job) {
  double total = 0, worst = 0;
  for (int kill = 0; kill < KILLS; kill++) {
    job.body = recover;
    job.variant = kill % job.ranks;
    const double *seconds = job_run(&job);
    double last = 0;
    for (int rank = 0; rank < job.ranks; rank++) last = seconds[rank] > last ? seconds[rank] : last;
    total += last;
    worst = last > worst ? last : worst;
  }
  printf("%s, %2d ranks: running again after %3.0f ms on average, %3.0f at worst (%d kills)\n",
         name, job.ranks, 1e3 * total / KILLS, 1e3 * worst, KILLS);
}

int main(void) {
  check_detach();
  for (int ranks = 4; ranks <= 16; ranks *= 4) {
    report("shm", (struct job){.ranks = ranks, .transports = TRANSPORTS_SHM});
    report("udp", (struct job){.ranks = ranks, .transports = TRANSPORTS_UDP});
  }
  return 0;
}
