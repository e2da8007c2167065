/* The memory that a job's ranks share with the test process. For the harness alone. */
#ifndef TESTS_SUPPORT_BOARD_H
#define TESTS_SUPPORT_BOARD_H

#include <math.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "tests/support/job.h"

enum { EXIT_SKIPPED = 77 };
#define POLL_SECONDS 0.001
/* If the test process cannot poll for this long, the machine has stalled. */
#define STALL_SECONDS 0.1

struct rank_status {
  atomic_int barriers;
  atomic_bool doomed, ended, was_stopped;
  atomic_int signal; /* pending, or 0; publishes the two fields below */
  _Atomic double signal_time;
  double stop_seconds;
};

struct board {
  struct rank_status ranks[JOB_MAX_RANKS];
  _Atomic double stalled_seconds; /* by which the job's clock lags the monotonic one */
  _Atomic double last_poll, mark; /* on the job's clock */
  mcclUniqueId id;
  int master_port;
  alignas(max_align_t) char shared[JOB_SHARED_BYTES];
};

static inline double board_clock(const struct board *board) {
  double latest = board->last_poll + STALL_SECONDS;
  return fmin(seconds_now() - board->stalled_seconds, latest);
}

/* A forked rank's whole life. */
_Noreturn void rank_main(struct rank *self);

#endif
