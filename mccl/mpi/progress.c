/* MCCL calls the hook all the time at first, but only once a millisecond after the wait has gone to
 * sleep. That would slow down a peer whose one-sided operations each need an answer from this
 * rank's MPI. So after each sleep the hook goes on for as long as the MPI finds work. */
#include "mccl/mpi/progress.h"

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

enum {
  /* Calls of the hook that lie this far apart may have had a sleep between them. */
  SLEEP_NS = 500000,
  /* A peer on this host or a nearby one follows up on an answer within this time. */
  FOLLOW_UP_NS = 30000,
  /* The hook returns after this long, because the collective may have become ready. */
  LONGEST_HOOK_NS = 1000000,
  /* A probe has done work if it takes this many times as long as the quickest. */
  WORK_FACTOR = 3,
};

/* A probe that finds a message makes no progress, so this one never carries any. */
static MPI_Comm silent_comm;

void progress_start(void) { PMPI_Comm_dup(MPI_COMM_WORLD, &silent_comm); }

void progress_stop(void) { PMPI_Comm_free(&silent_comm); }

static int64_t read_ns(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* Returns the time afterwards. */
static int64_t probe(void) {
  int found;
  PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, silent_comm, &found, MPI_STATUS_IGNORE);
  return read_ns(CLOCK_MONOTONIC);
}

static void probe_while_there_is_work(int64_t start_ns) {
  int64_t now_ns = start_ns, work_ns = start_ns, quickest_ns = LONGEST_HOOK_NS;
  while (now_ns - work_ns < FOLLOW_UP_NS && now_ns - start_ns < LONGEST_HOOK_NS) {
    int64_t took_ns = probe() - now_ns;
    now_ns += took_ns;
    if (took_ns < quickest_ns) quickest_ns = took_ns;
    if (took_ns > WORK_FACTOR * quickest_ns) work_ns = now_ns;
  }
}

static void hook(void *unused) {
  (void)unused;
  static _Thread_local int64_t called_ns, sampled_ns, sampled_cpu_ns;
  int64_t now_ns = probe();
  if (now_ns - called_ns > SLEEP_NS) {
    /* A large call has such gaps too, but spends them on the processor. */
    bool has_slept = 2 * (read_ns(CLOCK_THREAD_CPUTIME_ID) - sampled_cpu_ns) < now_ns - sampled_ns;
    if (has_slept) probe_while_there_is_work(now_ns);
    now_ns = sampled_ns = read_ns(CLOCK_MONOTONIC);
    sampled_cpu_ns = read_ns(CLOCK_THREAD_CPUTIME_ID);
  }
  called_ns = now_ns;
}

void progress_attach(mcclComm_t comm) { mcclCommSetWaitHook(comm, hook, NULL); }

static int probe_and_go_on(void *unused) {
  (void)unused;
  probe();
  return false;
}

void progress_attach_to_start_up(mcclConfig_t *config) { config->interrupted = probe_and_go_on; }
