/* The ways in which a program can end while it has a communicator. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"

/* A copy, because the harness's stack does not outlive pthread_exit. */
static struct rank rank;
static struct job job;
static bool sums_in_destructor;

/* These processes end in mid-call, or without their main thread's stack, so they leave memory. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): LeakSanitizer's name
int __lsan_is_turned_off(void) { return 1; }

static void remember(const struct rank *self) {
  rank = *self;
  job = *self->job;
  rank.job = &job;
}

static void count_success(void) { ++*(_Atomic int *)rank.shared; }

static void sum_split_and_destroy(void) {
  mcclComm_t part;
  OK(checked_all_reduce(rank.comm, 100 * KI, 0));
  OK(mcclCommSplit(rank.comm, 0, 0, &part, NULL));
  OK(checked_all_reduce(part, 10, 0));
  OK(mcclCommDestroy(part));
  OK(mcclCommDestroy(rank.comm));
  count_success();
}

__attribute__((destructor)) static void sum_if_asked(void) {
  if (sums_in_destructor) sum_split_and_destroy();
}

enum moment { HANDLER_REGISTERED_FIRST, HANDLER_REGISTERED_LAST, DESTRUCTOR };

static void sum_while_exiting(struct rank *self) {
  remember(self);
  if (job.variant == HANDLER_REGISTERED_FIRST) CHECK(atexit(sum_split_and_destroy) == 0);
  OK(rank_join(self, &rank.comm, NULL));
  if (job.variant == HANDLER_REGISTERED_LAST) CHECK(atexit(sum_split_and_destroy) == 0);
  sums_in_destructor = job.variant == DESTRUCTOR;
}

static void expect_success_on_both_ranks(void (*body)(struct rank *), long variant) {
  const int *successes = job_run(&(struct job){.body = body,
                                               .ranks = 2,
                                               .transports = TRANSPORTS_UDP,
                                               .manual_start = true,
                                               .deadline_seconds = 30,
                                               .variant = variant});
  CHECK_EQUAL(*successes, 2);
}

static void exit_handlers_and_destructors_may_make_calls(void **state) {
  (void)state;
  for (long moment = HANDLER_REGISTERED_FIRST; moment <= DESTRUCTOR; moment++)
    expect_success_on_both_ranks(sum_while_exiting, moment);
}

static void *work_after_main(void *unused) {
  if (!rank.comm) OK(rank_join(&rank, &rank.comm, NULL));
  sleep_seconds(0.3); /* the process must not end while this thread lives */
  OK(checked_all_reduce(rank.comm, 1000, 0));
  CHECK(atexit(count_success) == 0);
  return unused;
}

static void leave_the_rest_to_a_worker(struct rank *self) {
  remember(self);
  bool main_joins = job.variant;
  if (main_joins) OK(rank_join(self, &rank.comm, NULL));
  pthread_t worker;
  CHECK(pthread_create(&worker, NULL, work_after_main, NULL) == 0);
  pthread_exit(NULL);
}

static void the_process_ends_with_the_programs_last_thread(void **state) {
  (void)state;
  expect_success_on_both_ranks(leave_the_rest_to_a_worker, false);
  expect_success_on_both_ranks(leave_the_rest_to_a_worker, true);
}

static void *sleep_for_ever(void *unused) {
  sleep_seconds(JOB_DEADLINE_SECONDS);
  return unused;
}

static void end_successfully(int signal) {
  (void)signal;
  count_success();
  _exit(EXIT_SUCCESS);
}

static void leave_only_threads_that_block_signals(struct rank *self) {
  remember(self);
  OK(rank_join(self, &rank.comm, NULL));
  sigset_t all, usual;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  pthread_t other_library;
  CHECK(pthread_create(&other_library, NULL, sleep_for_ever, NULL) == 0);
  pthread_sigmask(SIG_SETMASK, &usual, NULL);
  signal(SIGTERM, end_successfully);
  rank_signal_after(self, SIGTERM, 0.1);
  pthread_exit(NULL);
}

static void sigterm_is_obeyed_after_the_main_thread_has_ended(void **state) {
  (void)state;
  expect_success_on_both_ranks(leave_only_threads_that_block_signals, 0);
}

static void *start_up_again_and_again(void *unused) {
  mcclComm_t comms[3];
  while (mcclCommInitAll(comms, LENGTH(comms), NULL) == mcclSuccess)
    for (size_t i = 0; i < LENGTH(comms); i++) mcclCommDestroy(comms[i]);
  return sleep_for_ever(unused);
}

/* The job's variant is a delay in microseconds. */
static void exit_while_a_thread_starts_up(struct rank *self) {
  pthread_t starter;
  CHECK(pthread_create(&starter, NULL, start_up_again_and_again, NULL) == 0);
  sleep_seconds((double)self->job->variant / 1e6);
}

static void exit_during_another_threads_start_up_is_clean(void **state) {
  (void)state;
  for (long delay_us = 0; delay_us < 40000; delay_us += 500) {
    check_context("after %ld microseconds", delay_us);
    job_run(&(struct job){.body = exit_while_a_thread_starts_up,
                          .ranks = 1,
                          .transports = delay_us % 1000 ? TRANSPORTS_UDP : TRANSPORTS_SHM,
                          .manual_start = true,
                          .deadline_seconds = 30,
                          .variant = delay_us});
  }
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(exit_handlers_and_destructors_may_make_calls),
      cmocka_unit_test(the_process_ends_with_the_programs_last_thread),
      cmocka_unit_test(sigterm_is_obeyed_after_the_main_thread_has_ended),
      cmocka_unit_test(exit_during_another_threads_start_up_is_clean),
  };
  return RUN_TESTS(tests, argc, argv);
}
