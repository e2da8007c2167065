#include "mccl/base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mccl/base/error.h"
#include "transport/os/clock.h"
#include "transport/os/standard_streams.h"

/* POSIX ends a process when its last thread ends, and the library's threads must not count. So when
 * a thread of the program that has started one of them ends, a monitor thread begins to check at
 * this interval whether any of the program's threads is left. Most programs never get a monitor. */
static const uint64_t MONITOR_INTERVAL_NS = 200 * NS_PER_MS;

enum { THREAD_NAME_BYTES = 16 }; /* the kernel's limit */

static pthread_key_t starter_key; /* set on each thread of the program that has started one */
static _Thread_local bool is_library_thread;
static pthread_mutex_t lock;
static pthread_cond_t all_ended;
static int started_threads; /* that have not ended */
static int running_threads; /* of those, the ones that the kernel is known to have made */
static bool has_monitor;
static sigset_t program_mask; /* of the latest such thread to end */

static int create_without_signals(pthread_t *thread, void *(*run)(void *), void *argument) {
  sigset_t blocked, before;
  sigfillset(&blocked);
  /* A fault in a user's function must still reach the program's handler. */
  const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);

  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  int code = pthread_create(thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return code;
}

/* A thread names itself, because naming another opens a file, which could take the number of a
 * closed standard stream. */
static void begin_library_thread(const char *name) {
  is_library_thread = true;
  pthread_setname_np(pthread_self(), name);
}

/* Returns the number of live threads if the main thread has ended, and otherwise 0. */
static long count_threads_after_main(void) {
  enum { FIELDS_FROM_STATE_TO_THREADS = 17 };
  char line[512] = "";
  int file = ABOVE_STANDARD_STREAMS(open("/proc/self/stat", O_RDONLY | O_CLOEXEC));
  if (file < 0) return 0;
  ssize_t length = read(file, line, sizeof line - 1);
  close(file);
  /* The state follows the command's name, which may itself contain parentheses. */
  const char *field = length > 0 ? strrchr(line, ')') : NULL;
  if (!field || strncmp(field, ") Z", 3) != 0) return 0;
  for (int i = 0; field && i <= FIELDS_FROM_STATE_TO_THREADS; i++) field = strchr(field + 1, ' ');
  return field ? strtol(field, NULL, 10) - 1 : 0;
}

/* Signals are taken only here, without the lock, because a handler may call exit. */
static void stand_in_for_program(sigset_t mask, bool program_has_ended) {
  sigset_t own;
  pthread_sigmask(SIG_SETMASK, &mask, &own);
  if (program_has_ended) exit(EXIT_SUCCESS);
  pthread_sigmask(SIG_SETMASK, &own, NULL);
}

static void *monitor_program(void *unused) {
  begin_library_thread("mccl-monitor");
  pthread_mutex_lock(&lock);
  while (started_threads > 0) {
    long threads = count_threads_after_main();
    bool program_has_ended = threads == running_threads + 1;
    sigset_t mask = program_mask;
    pthread_mutex_unlock(&lock);
    /* A thread that is counted may be another library's, which takes no signals either. */
    if (threads > 0) stand_in_for_program(mask, program_has_ended);
    pthread_mutex_lock(&lock);
    if (started_threads > 0)
      thread_cond_wait(&all_ended, &lock, clock_now_ns() + MONITOR_INTERVAL_NS);
  }
  has_monitor = false;
  pthread_mutex_unlock(&lock);
  return unused;
}

static void on_starter_end(void *unused) {
  (void)unused;
  pthread_mutex_lock(&lock);
  pthread_sigmask(SIG_BLOCK, NULL, &program_mask);
  pthread_t monitor;
  if (started_threads > 0 && !has_monitor) {
    has_monitor = create_without_signals(&monitor, monitor_program, NULL) == 0;
    if (has_monitor) pthread_detach(monitor);
  }
  pthread_mutex_unlock(&lock);
}

static void reset_counts(void) {
  pthread_mutex_init(&lock, NULL);
  thread_cond_init(&all_ended);
  started_threads = running_threads = 0;
  has_monitor = is_library_thread = false;
}

static void initialise(void) {
  reset_counts();
  pthread_atfork(NULL, NULL, reset_counts);
  pthread_key_create(&starter_key, on_starter_end);
}

static void add_to_counts(int started, int running) {
  pthread_mutex_lock(&lock);
  started_threads += started;
  running_threads += running;
  if (started_threads == 0) pthread_cond_signal(&all_ended);
  pthread_mutex_unlock(&lock);
}

struct thread_body {
  char name[THREAD_NAME_BYTES];
  void *(*run)(void *);
  void *argument;
};

static void *run_counted(void *argument) {
  struct thread_body body = *(struct thread_body *)argument;
  free(argument);
  begin_library_thread(body.name);
  add_to_counts(0, 1);
  void *result = body.run(body.argument);
  add_to_counts(-1, -1);
  return result;
}

mcclResult_t thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                          void *argument) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, initialise);
  if (!is_library_thread) pthread_setspecific(starter_key, &starter_key);
  struct thread_body *body = malloc(sizeof *body);
  if (!body) return error_no_memory();
  *body = (struct thread_body){.run = run, .argument = argument};
  snprintf(body->name, sizeof body->name, "%s", name);
  add_to_counts(1, 0);
  int code = create_without_signals(thread, run_counted, body);
  if (code == 0) return mcclSuccess;
  add_to_counts(-1, 0);
  free(body);
  errno = code;
  return error_from_errno("start a thread");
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
