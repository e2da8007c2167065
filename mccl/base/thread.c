#include "mccl/base/thread.h"

#include <errno.h>
#include <signal.h>

#include "mccl/base/error.h"
#include "transport/os/clock.h"

mcclResult_t thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                          void *argument) {
  sigset_t blocked, before;
  sigfillset(&blocked);
  /* A fault in a user's function must still reach the program's handler. */
  const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);

  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  int code = pthread_create(thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (code != 0) {
    errno = code;
    return error_from_errno("start a thread");
  }
  pthread_setname_np(*thread, name);
  return mcclSuccess;
}

void thread_cond_init(pthread_cond_t *cond) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(cond, &attributes);
  pthread_condattr_destroy(&attributes);
}

bool thread_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns) {
  struct timespec deadline = clock_timespec(deadline_ns);
  return pthread_cond_timedwait(cond, mutex, &deadline) != ETIMEDOUT;
}
