#include "transport/os/fork_guard.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MAX_WAIT_SECONDS = 5 };

static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
static pthread_rwlock_t holds = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Thread_local int hold_depth;
static _Thread_local bool excludes_holders;
static atomic_bool exiting;

static pthread_mutex_t owned_mutex = PTHREAD_MUTEX_INITIALIZER; /* taken only under the guard */
static bool *owned;                                             /* by descriptor */
static size_t owned_capacity;

/* A signal handler can fork or exit on a thread that itself holds the guard. And before glibc 2.36,
 * a holder that registers a fork handler waits for the fork. So the fork must not wait for ever. */
static void await_holders(void) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += MAX_WAIT_SECONDS;
  excludes_holders = hold_depth == 0 && pthread_rwlock_timedwrlock(&holds, &deadline) == 0;
}

static void unblock_holders(void) {
  if (excludes_holders) pthread_rwlock_unlock(&holds);
}

static void enter_child(void) {
  for (size_t descriptor = 0; descriptor < owned_capacity; descriptor++) {
    if (owned[descriptor]) close((int)descriptor);
    owned[descriptor] = false;
  }
  /* The lock remembers the parent's thread, so unlocking is not enough. */
  unblock_holders();
  holds = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}

void fork_guard_begin_exit(void) {
  await_holders();
  exiting = true;
  unblock_holders();
}

static void install_handlers(void) { pthread_atfork(await_holders, unblock_holders, enter_child); }

void fork_guard_hold(void) {
  pthread_once(&handlers_once, install_handlers);
  if (hold_depth++ == 0) pthread_rwlock_rdlock(&holds);
}

void fork_guard_release(void) {
  if (--hold_depth == 0) pthread_rwlock_unlock(&holds);
}

void fork_guard_leave_thread(void) {
  if (!exiting) OPENSSL_thread_stop();
  fork_guard_release();
}

bool fork_guard_is_exiting(void) { return exiting; }

static bool make_room(size_t descriptor) {
  if (descriptor < owned_capacity) return true;
  size_t capacity = 2 * descriptor + 64;
  bool *grown = realloc(owned, capacity);
  if (!grown) return false;
  memset(grown + owned_capacity, 0, capacity - owned_capacity);
  owned = grown;
  owned_capacity = capacity;
  return true;
}

static bool set_owned(int descriptor, bool value) {
  fork_guard_hold();
  pthread_mutex_lock(&owned_mutex);
  bool fits = make_room((size_t)descriptor);
  if (fits) owned[descriptor] = value;
  pthread_mutex_unlock(&owned_mutex);
  fork_guard_release();
  return fits;
}

int fork_guard_finish_owning(int descriptor) {
  if (descriptor >= 0 && !set_owned(descriptor, true)) {
    close(descriptor);
    descriptor = -1;
    errno = ENOMEM;
  }
  fork_guard_release();
  return descriptor;
}

void fork_guard_disown(int descriptor) {
  if (descriptor >= 0) set_owned(descriptor, false);
}

void fork_guard_close(int descriptor) {
  if (descriptor < 0) return;
  int before = errno;
  fork_guard_hold();
  fork_guard_disown(descriptor);
  close(descriptor);
  fork_guard_release();
  errno = before;
}
