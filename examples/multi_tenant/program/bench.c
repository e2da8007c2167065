#include "program/bench.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engines/lease.h"

enum { PAIRS = 1000000, KILLS = 20, TIMEOUT_SECONDS = 10 };

static mcclResult_t time_pairs(struct leases *leases, double *pair_ns) {
  mcclResult_t result = mcclSuccess;
  int64_t start_ns = clock_now_ns();
  for (int i = 0; i < PAIRS && result == mcclSuccess; i++) {
    virtual_engine engine;
    result = lease_acquire(leases, 1, TIMEOUT_SECONDS, &engine);
    if (result == mcclSuccess) result = lease_release(leases, engine);
  }
  *pair_ns = (double)(clock_now_ns() - start_ns) / PAIRS;
  return result;
}

/* Takes every engine, and writes to `notice_fd` when it will die. */
static _Noreturn void victim_main(const struct host *host, int notice_fd, int64_t life_ns) {
  struct table table;
  struct leases leases = {.table = &table};
  virtual_engine engines[MAX_ENGINES];
  if (table_join(&table, host->table_fd, &host->engines) == mcclSuccess &&
      lease_acquire(&leases, host->workload.engines, TIMEOUT_SECONDS, engines) == mcclSuccess) {
    int64_t death_ns = clock_now_ns() + life_ns;
    if (write(notice_fd, &death_ns, sizeof death_ns) > 0) clock_sleep_until(death_ns);
  }
  raise(SIGKILL);
  _exit(1);
}

static mcclResult_t time_reclaim(const struct host *host, struct leases *leases, int64_t life_ns,
                                 int64_t *longest_ns) {
  int notice[2];
  if (pipe(notice) != 0) return error_from_errno("make a pipe");
  pid_t victim = fork();
  if (victim == 0) victim_main(host, notice[1], life_ns);
  close(notice[1]);
  int64_t death_ns = 0;
  virtual_engine engine = {0};
  mcclResult_t result =
      read(notice[0], &death_ns, sizeof death_ns) > 0
          ? lease_acquire(leases, 1, TIMEOUT_SECONDS, &engine)
          : error_set(mcclRemoteError, "cannot start a tenant that has every engine");
  int64_t took_ns = clock_now_ns() - death_ns;
  if (took_ns > *longest_ns) *longest_ns = took_ns;
  close(notice[0]);
  if (victim > 0) waitpid(victim, NULL, 0);
  return result == mcclSuccess ? lease_release(leases, engine) : result;
}

mcclResult_t bench_run(const struct host *host, struct timings *timings) {
  *timings = (struct timings){0};
  struct table table;
  struct leases leases = {.table = &table};
  mcclResult_t result = table_join(&table, host->table_fd, &host->engines);
  if (result == mcclSuccess) result = time_pairs(&leases, &timings->pair_ns);
  /* Spread the kills evenly over the waiter's sleep between two sweeps. */
  for (int i = 0; i < KILLS && result == mcclSuccess; i++)
    result = time_reclaim(host, &leases, SWEEP_NS + SWEEP_NS * i / KILLS, &timings->reclaim_ns);
  table_leave(&table);
  return result;
}
