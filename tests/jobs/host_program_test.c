/* MCCL as a guest in a program that has signals, forks and exits of its own. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/bulk.h"
#include "tests/support/job.h"
#include "tests/support/shell.h"

static volatile sig_atomic_t caught;

static void note_signal(int signal) { caught = signal; }

/* Without SA_RESTART, as Python does, so that system calls fail with EINTR. */
static void catch_signal(int signal) {
  CHECK(sigaction(signal, &(struct sigaction){.sa_handler = note_signal}, NULL) == 0);
}

static int was_interrupted(void *context) {
  (void)context;
  return caught == SIGINT;
}

static mcclConfig_t interruptible(void) {
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.interrupted = was_interrupted;
  catch_signal(SIGINT);
  return config;
}

static void an_interrupt_ends_a_blocked_call_within_a_second(struct rank *self) {
  mcclConfig_t config = interruptible();
  OK(rank_join(self, &self->comm, &config));
  rank_meet(self);
  if (self->index == 0) {
    rank_signal_after(self, SIGINT, 0.2);
    FAILS(mcclBarrier(self->comm, NULL), ANY_ERROR, "barrier", "interrupted");
    CHECK_BELOW(rank_seconds_since_mark(self), 1);
  } else if (self->index == 1) {
    FAILS(mcclBarrier(self->comm, NULL), mcclRemoteError, "rank 0", "interrupted");
  }
  rank_meet(self);
}

static void an_interrupt_ends_start_up_within_a_second(struct rank *self) {
  mcclConfig_t config = interruptible();
  if (self->index != self->job->variant) return;
  rank_signal_after(self, SIGINT, 0.2);
  FAILS(mcclCommInitFromEnv(&self->comm, &config), ANY_ERROR, "interrupted");
  CHECK_BELOW(rank_seconds_since_mark(self), 1);
}

static void a_storm_of_harmless_signals_has_no_effect(struct rank *self) {
  catch_signal(SIGALRM);
  const struct timeval period = {.tv_usec = 300};
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL) == 0);
  mcclComm_t comm, part;
  mcclStream_t stream;
  OK(rank_join(self, &comm, NULL));
  OK(mcclCommSplit(comm, 0, 0, &part, NULL));
  OK(mcclStreamCreate(&stream));
  for (uint32_t call = 0; call < 12; call++) {
    if ((int)call % self->ranks == self->index) sleep_seconds(0.01);
    OK(mcclBarrier(part, stream));
    OK(call % 2 ? mcclStreamSynchronize(stream) : checked_all_reduce(comm, 100 * KI, call));
  }
  OK(mcclStreamDestroy(stream));
  OK(mcclCommDestroy(part));
  OK(mcclCommDestroy(comm));
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
  CHECK_EQUAL(caught, SIGALRM);
}

/* If one of the library's threads took the signal, its default action would end the process. */
static void a_signal_that_the_program_blocks_stays_pending(struct rank *self) {
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  OK(mcclLaunchHostFunc(stream, free, NULL));
  OK(mcclBarrier(self->comm, stream));
  OK(mcclStreamSynchronize(stream));
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, NULL);
  kill(getpid(), SIGTERM);
  OK(checked_all_reduce(self->comm, 100 * KI, 0));
  CHECK_EQUAL(sigwaitinfo(&signals, NULL), SIGTERM);
  OK(mcclStreamDestroy(stream));
}

static void exit_with_work_pending_is_prompt_and_clean(struct rank *self) {
  static uint32_t values[MI];
  static mcclStream_t streams[2];
  if (self->index == 2) {
    rank_meet(self);
    rank_await_end(self, 0);
    rank_await_end(self, 1);
    CHECK_BELOW(rank_seconds_since_mark(self), 2);
    return;
  }
  for (size_t i = 0; i < LENGTH(streams); i++) OK(mcclStreamCreate(&streams[i]));
  OK(mcclAllReduce(values, values, MI, mcclUint32, mcclSum, self->comm, streams[0]));
  OK(mcclSend(values, MI, mcclUint32, 2, self->comm, streams[1]));
  rank_meet(self);
  sleep_seconds(0.05);
  rank_mark_time(self);
  exit(EXIT_SUCCESS);
}

static bool is_forked_child;

/* A child lacks its parent's threads, so all that they held would look leaked. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): LeakSanitizer's name
int __lsan_is_turned_off(void) { return is_forked_child; }

static void a_forked_child_is_refused_and_harms_nothing(struct rank *self) {
  mcclStream_t stream;
  OK(mcclStreamCreate(&stream));
  for (uint32_t round = 0; round < 3; round++) {
    OK(mcclBarrier(self->comm, stream));
    pid_t child = fork();
    if (child == 0) {
      is_forked_child = true;
      FAILS(mcclBarrier(self->comm, NULL), mcclInvalidUsage, "fork");
      FAILS(mcclSend(&round, 1, mcclUint32, 0, self->comm, NULL), mcclInvalidUsage, "fork");
      FAILS(mcclStreamSynchronize(stream), mcclInvalidUsage, "fork");
      if (round == 1) mcclCommDestroy(self->comm);
      if (round == 2) mcclCommAbort(self->comm);
      exit(EXIT_SUCCESS);
    }
    int status;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
    OK(checked_all_reduce(self->comm, 100 * KI, round));
  }
  OK(mcclStreamDestroy(stream));
}

static void a_forked_child_does_not_hide_its_parents_death(struct rank *self) {
  OK(checked_all_reduce(self->comm, 10, 0));
  if (self->index == 0 && fork() == 0) {
    sleep_seconds(JOB_DEADLINE_SECONDS);
    _exit(EXIT_SUCCESS);
  }
  rank_meet(self);
  if (self->index == 0) rank_die(self);
  FAILS(mcclBarrier(self->comm, NULL), mcclRemoteError, "rank 0 ", "died");
  CHECK_BELOW(rank_seconds_since_mark(self), 2);
}

static long count_sockets_and_shared_memory(void) {
  long count = 0;
  for (int descriptor = 0; descriptor < FD_SETSIZE; descriptor++) {
    char target[PATH_MAX] = "";
    if (readlink(TEXT("/proc/self/fd/%d", descriptor), target, sizeof target - 1) > 0)
      count += strstr(target, "socket:") == target || strstr(target, "/memfd:") == target;
  }
  return count;
}

/* Or else its ports and memory would stay taken after the parent has let go of them, or died. */
static void a_forked_child_keeps_no_socket_or_shared_memory(struct rank *self) {
  long before = count_sockets_and_shared_memory();
  OK(rank_join(self, &self->comm, NULL));
  OK(checked_all_reduce(self->comm, 100 * KI, 0));
  pid_t child = fork();
  if (child == 0) _exit((int)(count_sockets_and_shared_memory() - before));
  int status;
  CHECK_EQUAL(waitpid(child, &status, 0), child);
  CHECK(WIFEXITED(status));
  CHECK_EQUAL(WEXITSTATUS(status), 0);
}

/* There are as many children as ports in the range. */
static void forked_children_leave_the_port_range_free(struct rank *self) {
  pid_t children[4];
  for (size_t i = 0; i < LENGTH(children); i++) {
    if ((children[i] = fork()) == 0) {
      sleep_seconds(JOB_DEADLINE_SECONDS);
      _exit(EXIT_SUCCESS);
    }
    CHECK(children[i] > 0);
    OK(mcclCommDestroy(self->comm));
    OK(rank_join(self, &self->comm, NULL));
  }
  for (size_t i = 0; i < LENGTH(children); i++) {
    kill(children[i], SIGKILL);
    CHECK_EQUAL(waitpid(children[i], NULL, 0), children[i]);
  }
}

static void no_descriptor_survives_exec(struct rank *self) {
  struct shell_result before, after;
  shell_run("ls /proc/self/fd", &before);
  OK(rank_join(self, &self->comm, NULL));
  OK(checked_all_reduce(self->comm, 100 * KI, 0));
  shell_run("ls /proc/self/fd", &after);
  CHECK(strcmp(before.output, after.output) == 0);
}

struct process_state {
  cpu_set_t affinity;
  sighandler_t handlers[NSIG];
  sigset_t blocked;
  char **environment;
};

static void read_process_state(struct process_state *state) {
  memset(state, 0, sizeof *state);
  sched_getaffinity(0, sizeof state->affinity, &state->affinity);
  for (int signal = 1; signal < NSIG; signal++) {
    struct sigaction action;
    if (sigaction(signal, NULL, &action) == 0) state->handlers[signal] = action.sa_handler;
  }
  pthread_sigmask(SIG_BLOCK, NULL, &state->blocked);
  state->environment = environ;
}

/* The harness checks that nothing is printed. */
static void a_clean_run_leaves_the_process_as_it_was(struct rank *self) {
  struct process_state before, after;
  read_process_state(&before);
  OK(rank_join(self, &self->comm, NULL));
  OK(checked_all_reduce(self->comm, MI, 0));
  read_process_state(&after);
  CHECK(memcmp(&before, &after, sizeof before) == 0);
  CHECK(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
}

static void exit_now(int signal) {
  (void)signal;
  exit(EXIT_SUCCESS);
}

/* A lone rank spends nearly all of such a call under its communicator's lock. */
static void a_signal_handler_can_exit_in_the_middle_of_a_call(struct rank *self) {
  static uint32_t input[MI], output[MI];
  CHECK(sigaction(SIGTERM, &(struct sigaction){.sa_handler = exit_now}, NULL) == 0);
  OK(mcclAllReduce(input, output, MI, mcclUint32, mcclSum, self->comm, NULL));
  rank_signal_after(self, SIGTERM, 0.05);
  for (;;) OK(mcclAllReduce(input, output, MI, mcclUint32, mcclSum, self->comm, NULL));
}

int main(int argc, char **argv) {
  const struct CMUnitTest tests[] = {
      ON_SHM_AND_UDP(an_interrupt_ends_a_blocked_call_within_a_second, .ranks = 3,
                     .manual_start = true),
      ON_SHM(an_interrupt_ends_start_up_within_a_second, .ranks = 2, FROM_VARIABLES, .variant = 0),
      ON_SHM(an_interrupt_ends_start_up_within_a_second, .ranks = 2, FROM_VARIABLES, .variant = 1),
      ON_ALL_TRANSPORTS(a_storm_of_harmless_signals_has_no_effect, .ranks = 3,
                        .manual_start = true),
      ON_SHM_AND_UDP(a_signal_that_the_program_blocks_stays_pending, .ranks = 2),
      ON_SHM_AND_UDP(exit_with_work_pending_is_prompt_and_clean, .ranks = 3),
      ON_SHM_AND_UDP(a_forked_child_is_refused_and_harms_nothing, .ranks = 2),
      ON_SHM_AND_UDP(a_forked_child_does_not_hide_its_parents_death, .ranks = 3),
      ON_ALL_TRANSPORTS(a_forked_child_keeps_no_socket_or_shared_memory, .ranks = 3,
                        .manual_start = true),
      ON_UDP(forked_children_leave_the_port_range_free, .ranks = 2, .network.rails = 1,
             .settings = "MCCL_PORT_RANGE=47000-47003"),
      ON_MIX(no_descriptor_survives_exec, .ranks = 3, .manual_start = true),
      ON_SHM_AND_UDP(a_clean_run_leaves_the_process_as_it_was, .ranks = 2, .manual_start = true),
      ON_SHM(a_signal_handler_can_exit_in_the_middle_of_a_call, .ranks = 1),
  };
  return RUN_TESTS(tests, argc, argv);
}
