#include "program/processes.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engines/policy.h"

int64_t gate_pass(struct gate *gate, int count) {
  if (++gate->arrived == count) gate->start_ns = moment_now() + 5 * MILLISECOND;
  while (gate->start_ns == 0) moment_sleep_until(moment_now() + MILLISECOND);
  moment_sleep_until(gate->start_ns);
  return gate->start_ns;
}

static _Noreturn void be_child(pid_t parent, mcclResult_t (*body)(void *, int), void *context,
                               int index) {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(EXIT_FAILURE);
  if (body(context, index) == mcclSuccess) _exit(EXIT_SUCCESS);
  fprintf(stderr, "multi_tenant: process %d: %s\n", index, fault_text());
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
      return fault(mcclRemoteError, "process %d was killed by signal %d", i, WTERMSIG(status));
    if (status != 0) return fault(mcclRemoteError, "process %d failed", i);
  }
  return result;
}

mcclResult_t processes_run(int count, mcclResult_t (*body)(void *context, int index), void *context,
                           int64_t timeout_ns) {
  pid_t children[MAX_TENANTS] = {0};
  pid_t parent = getpid();
  mcclResult_t result = mcclInProgress;
  signal(SIGCHLD, SIG_DFL); /* if it came ignored, their statuses would be lost */
  for (int i = 0; i < count && result == mcclInProgress; i++) {
    children[i] = fork();
    if (children[i] == 0) be_child(parent, body, context, i);
    if (children[i] < 0) result = fault_from_errno("start a tenant");
  }
  for (int64_t deadline_ns = moment_now() + timeout_ns; result == mcclInProgress;) {
    moment_sleep_until(moment_now() + 20 * MILLISECOND);
    result = collect(children, count);
    if (result == mcclInProgress && moment_now() > deadline_ns)
      result = fault(mcclTimeout, "the tenants did not finish in %g s: is one of them stopped?",
                     (double)timeout_ns / SECOND);
  }
  for (int i = 0; i < count; i++)
    if (children[i] > 0 && kill(children[i], SIGKILL) == 0) waitpid(children[i], NULL, 0);
  return result;
}
