/* Descriptors, threads, memory and processor time are not wasted. */
#include <sched.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"
#include "tests/support/usage.h"

/* One in ten starts afresh, and the rest are split off it. */
static void make_and_destroy(struct rank *self, uint32_t count) {
  for (uint32_t made = 0; made < count; made += 10) {
    mcclComm_t parent, part;
    OK(rank_join(self, &parent, NULL));
    for (uint32_t i = 1; i < 10; i++) {
      OK(mcclCommSplit(parent, 0, 0, &part, NULL));
      OK(checked_all_reduce(part, KI, made + i));
      OK(mcclCommDestroy(part));
    }
    OK(mcclCommDestroy(parent));
  }
  usage_await_threads(1);
}

static void a_thousand_communicators_leave_nothing_behind(struct rank *self) {
  make_and_destroy(self, 30);
  long descriptors = usage_descriptors();
  double resident_mib = usage_resident_mib();
  make_and_destroy(self, SANITIZED ? 30 : 1000);
  CHECK_EQUAL(usage_descriptors(), descriptors);
  if (!SANITIZED) CHECK_BELOW(usage_resident_mib() - resident_mib, 2);
}

static void waiting_and_idling_take_under_a_twentieth_of_a_core(struct rank *self) {
  const double seconds = 1;
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  OK(checked_all_reduce(self->comm, KI, 0));
  rank_meet(self);
  double before = usage_cpu_seconds();
  /* Rank 0 is idle, rank 1 blocks in a call, rank 2 in a stream, and rank 3 leaves a call queued.
   */
  if (self->index == 0) sleep_seconds(seconds);
  OK(mcclBarrier(self->comm, self->index < 2 ? NULL : stream));
  if (self->index == 3) sleep_seconds(seconds);
  OK(mcclStreamDestroy(stream));
  CHECK_BELOW(usage_cpu_seconds() - before, seconds / 20);
}

static void keep_to_two_cores(struct rank *self) {
  (void)self;
  cpu_set_t cores;
  CHECK(sched_getaffinity(0, sizeof cores, &cores) == 0);
  for (int core = 0; CPU_COUNT(&cores) > 2; core++) CPU_CLR(core, &cores);
  CHECK(sched_setaffinity(0, sizeof cores, &cores) == 0);
}

/* A rank that spins while the one it waits for has no core burns a time slice, of milliseconds, on
 * each call. Processor time shows that whatever else the machine is doing. */
static void more_ranks_than_cores_do_not_spin(struct rank *self) {
  enum { CALLS = 200 };
  OK(checked_all_reduce(self->comm, 2, 0));
  double before = usage_cpu_seconds();
  for (uint32_t call = 0; call < CALLS; call++) OK(checked_all_reduce(self->comm, 2, call));
  CHECK_BELOW((usage_cpu_seconds() - before) / CALLS, SANITIZED ? 2e-3 : 0.5e-3);
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM_AND_UDP(a_thousand_communicators_leave_nothing_behind, .ranks = 2,
                     .manual_start = true, .deadline_seconds = 2 * JOB_DEADLINE_SECONDS),
      ON_SHM_AND_UDP(waiting_and_idling_take_under_a_twentieth_of_a_core, .ranks = 4),
      ON_SHM_AND_UDP(more_ranks_than_cores_do_not_spin, .ranks = 8, .prepare = keep_to_two_cores),
  };
  return RUN_TESTS(tests, argc, argv);
}
