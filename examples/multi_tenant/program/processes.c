#include "program/processes.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engines/policy.h"

/* Waiters poll a barrier every millisecond, so all of them see a start that lies this far ahead. */
#define START_DELAY_NS (5 * MILLISECOND)
/* The parent wakes seldom, so as not to take a core from the tenants. */
#define COLLECT_INTERVAL_NS (20 * MILLISECOND)

int64_t barrier_wait(struct barrier *barrier, int count) {
  if (++barrier->arrived == count) barrier->start_ns = clock_now_ns() + START_DELAY_NS;
  while (barrier->start_ns == 0) clock_sleep_until(clock_now_ns() + MILLISECOND);
  clock_sleep_until(barrier->start_ns);
  return barrier->start_ns;
}

static _Noreturn void child_main(pid_t parent, mcclResult_t (*body)(void *, int), void *context,
                                 int index) {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(EXIT_FAILURE);
  if (body(context, index) == mcclSuccess) _exit(EXIT_SUCCESS);
  fprintf(stderr, "multi_tenant: process %d: %s\n", index, error_text());
  _exit(EXIT_FAILURE);
}

/* Sets the entry of each child that has ended to 0. Gives mcclInProgress while any is left. */
static mcclResult_t collect(pid_t *children, int count) {
  mcclResult_t result = mcclSuccess;
  for (int i = 0; i < count; i++) {
    int status = 0;
    if (children[i] == 0) continue;
    if (waitpid(children[i], &status, WNOHANG) == 0) {
      result = mcclInProgress;
      continue;
    }
    children[i] = 0;
    if (WIFSIGNALED(status))
      return error_set(mcclRemoteError, "process %d was killed by signal %d", i, WTERMSIG(status));
    if (status != 0) return error_set(mcclRemoteError, "process %d failed", i);
  }
  return result;
}

mcclResult_t processes_run(int count, mcclResult_t (*body)(void *context, int index), void *context,
                           int64_t timeout_ns) {
  pid_t children[MAX_TENANTS] = {0};
  pid_t parent = getpid();
  mcclResult_t result = mcclInProgress;
  signal(SIGCHLD, SIG_DFL); /* exit statuses are lost if it is ignored */
  for (int i = 0; i < count && result == mcclInProgress; i++) {
    children[i] = fork();
    if (children[i] == 0) child_main(parent, body, context, i);
    if (children[i] < 0) result = error_from_errno("start a tenant");
  }
  for (int64_t deadline_ns = clock_now_ns() + timeout_ns; result == mcclInProgress;) {
    clock_sleep_until(clock_now_ns() + COLLECT_INTERVAL_NS);
    result = collect(children, count);
    if (result == mcclInProgress && clock_now_ns() > deadline_ns)
      result = error_set(mcclTimeout, "the tenants did not finish in %g s: is one of them stopped?",
                         (double)timeout_ns / SECOND);
  }
  for (int i = 0; i < count; i++)
    if (children[i] > 0 && kill(children[i], SIGKILL) == 0) waitpid(children[i], NULL, 0);
  return result;
}
