/* Runs a function as the ranks of a job: forked processes under a deadline.
 *
 *   static void ranks_can_wait_for_each_other(struct rank *self) {
 *     OK(mcclBarrier(self->comm, NULL));
 *   }
 *
 *   int main(int argc, char **argv) {
 *     const struct CMUnitTest tests[] = {
 *         ON_ALL_TRANSPORTS(ranks_can_wait_for_each_other, .ranks = 4),
 *     };
 *     return RUN_TESTS(tests, argc, argv);
 *   }
 *
 * A job passes if every rank exits with status 0 or dies as announced, and none prints. Otherwise
 * the rest are killed and all output is shown. Ranks use check.h, never cmocka's assertions. The
 * test process must start no thread, so it leaves MCCL to the ranks.
 *
 * A program's argument is a pattern for the tests to run, such as '*killed*udp*'. */
#ifndef TESTS_SUPPORT_JOB_H
#define TESTS_SUPPORT_JOB_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/support/check.h"
#include "tests/support/testnet.h"

enum { JOB_MAX_RANKS = 64, JOB_SHARED_BYTES = 1 << 16 };

enum job_transports {
  TRANSPORTS_SHM,
  TRANSPORTS_UDP,
  TRANSPORTS_TCP,
  TRANSPORTS_MIXED /* shared memory within each host, UDP between hosts */
};

struct rank;

struct job {
  void (*body)(struct rank *self);
  int ranks;
  enum job_transports transports;
  /* Each rank's host with mixed transports, as in "0101". The default is pairs: "001122...". */
  const char *hosts;
  /* Puts each host in a namespace of its own, with MCCL_SOCKET_IFNAME unset. Without the right to
   * make one, the test is skipped. */
  struct testnet_shape network;
  const char *settings; /* "NAME=value NAME=value", for all ranks */
  /* Runs in each rank before any of them starts MCCL: the place for one rank's settings. */
  void (*prepare)(struct rank *self);
  bool manual_start; /* the body makes the communicator, if it wants one */
  bool may_print;
  double deadline_seconds; /* 0: JOB_DEADLINE_SECONDS */
  /* For the body. */
  long variant;
  const void *argument;
};

/* Only a hang should reach it, on however loaded a machine. */
enum { JOB_DEADLINE_SECONDS = 120 };

struct rank {
  int index, ranks;
  mcclComm_t comm;          /* destroyed after the body, unless that sets it to NULL */
  int hosts[JOB_MAX_RANKS]; /* ranks with equal entries share memory */
  const struct job *job;
  const struct testnet *network;
  const char *directory; /* private to the job, and removed with it */
  void *shared;          /* JOB_SHARED_BYTES of zeroed memory that all ranks see */
  struct board *board;
};

/* Fails or skips the calling cmocka test, unless the job passes. Returns what the ranks left in
 * `shared`, which lasts until the next job. */
const void *job_run(const struct job *job);

/* Entries for a table of cmocka tests. The further arguments are fields of struct job. */
#define JOB_ENTRY(name, ...)                                                                       \
  {                                                                                                \
    name, job_run_entry, NULL, NULL, &(struct job) { __VA_ARGS__ }                                 \
  }
#define ON_SHM(test, ...) JOB_ENTRY(#test " on shm " #__VA_ARGS__, .body = test, __VA_ARGS__)
#define ON_UDP(test, ...)                                                                          \
  JOB_ENTRY(#test " on udp " #__VA_ARGS__, .body = test, .transports = TRANSPORTS_UDP, __VA_ARGS__)
#define ON_TCP(test, ...)                                                                          \
  JOB_ENTRY(#test " on tcp " #__VA_ARGS__, .body = test, .transports = TRANSPORTS_TCP, __VA_ARGS__)
#define ON_MIX(test, ...)                                                                          \
  JOB_ENTRY(#test " on mix " #__VA_ARGS__, .body = test, .transports = TRANSPORTS_MIXED,           \
            __VA_ARGS__)
#define ON_SHM_AND_UDP(test, ...) ON_SHM(test, __VA_ARGS__), ON_UDP(test, __VA_ARGS__)
#define ON_ALL_TRANSPORTS(test, ...) ON_SHM_AND_UDP(test, __VA_ARGS__), ON_MIX(test, __VA_ARGS__)
/* Fields for a job whose body calls mcclCommInitFromEnv. */
#define FROM_VARIABLES .manual_start = true, .prepare = rank_set_launcher_variables

/* main's status: 1 if a test failed, else 77 if one was skipped. */
#define RUN_TESTS(tests, argc, argv) job_run_tests(tests, LENGTH(tests), argc, argv)
/* Skips the calling cmocka test, or in a rank its job. */
_Noreturn void job_skip(const char *why);

void job_run_entry(void **state);
int job_run_tests(const struct CMUnitTest *tests, size_t count, int argc, char **argv);

/* ---- For ranks. None of these goes through MCCL, unless it says so. ---- */

/* A barrier of the ranks that have neither ended nor been marked to die. */
void rank_meet(struct rank *self);
/* All ranks call. Rank 0 makes an id with mcclGetUniqueId, and each gets it. */
mcclUniqueId rank_share_id(struct rank *self);
/* All ranks call: a new id, then mcclCommInitRankConfig. `config` may be NULL. */
mcclResult_t rank_join(struct rank *self, mcclComm_t *comm, mcclConfig_t *config);
/* Sets the variables that torchrun would, for mcclCommInitFromEnv. In a test network these name
 * host 0 and a key file. */
void rank_set_launcher_variables(struct rank *self);
/* Writes a file in the job's directory that only its owner can read, and names it in `variable`. */
void rank_set_file(struct rank *self, const char *variable, const char *contents);

/* Seconds on the job's clock, which stands still while the machine stalls. Use it to check that
 * something took at most so long, and seconds_now to check that it took at least so long. */
double rank_clock(const struct rank *self);
/* A stopwatch on that clock, which any rank may restart or read. */
void rank_mark_time(struct rank *self);
double rank_seconds_since_mark(const struct rank *self);

/* Has the test process send `signal` to this rank after `seconds`, and restart the stopwatch. After
 * SIGKILL the death counts as announced. One signal at a time can be pending. */
void rank_signal_after(struct rank *self, int signal, double seconds);
/* An announced SIGKILL, now. Restarts the stopwatch. */
_Noreturn void rank_die(struct rank *self);
/* Has the test process stop this rank after `delay` seconds, for `seconds`. */
void rank_stop_after(struct rank *self, double delay, double seconds);
/* Ends another rank's stop early. */
void rank_resume(struct rank *self, int other);
/* These wait until another rank has been stopped, or has ended. */
void rank_await_stop(struct rank *self, int other);
void rank_await_end(struct rank *self, int other);

#endif
