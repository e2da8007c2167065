#include "mccl/base/process.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <sys/resource.h>

#include "mccl/base/error.h"
#include "transport/os/fork_guard.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, exit_hook) hooks;
static unsigned current_generation; /* changes only while the process has one thread */

static void forget_parent(void) {
  current_generation++;
  pthread_mutex_init(&lock, NULL);
  LIST_INIT(&hooks);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_parent); }

unsigned process_generation(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  return current_generation;
}

bool process_has_generation(unsigned generation) { return generation == current_generation; }

mcclResult_t process_check(unsigned generation, const char *thing) {
  if (process_has_generation(generation)) return mcclSuccess;
  return error_raise(mcclInvalidUsage,
                     "this %s belongs to the process from which this one was forked: make a new "
                     "one after the fork",
                     thing);
}

bool process_allows_file_of(uint64_t bytes) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur) return true;
  errno = EFBIG;
  return false;
}

/* A destructor runs after every exit handler, and this priority puts it after the other destructors
 * of a static program too. So the program's own may still use its communicators. */
__attribute__((destructor(FIRST_PRIORITY))) static void run_exit_hooks(void) {
  if (fork_guard_is_exiting()) return;
  uint64_t linger_until_ns = clock_now_ns() + LINGER_NS;
  pthread_mutex_lock(&lock);
  for (struct exit_hook *hook = LIST_FIRST(&hooks); hook; hook = LIST_NEXT(hook, entry))
    hook->run(hook, linger_until_ns);
  pthread_mutex_unlock(&lock);
  fork_guard_begin_exit();
}

#if OPENSSL_VERSION_MAJOR < 4
/* OpenSSL 3 frees its state in an exit handler, unless its first caller says otherwise. If the
 * program used it before loading this library, or cleans it up itself, the hooks must run first. */
__attribute__((constructor(FIRST_PRIORITY))) static void keep_openssl_until_exit(void) {
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
  OPENSSL_atexit(run_exit_hooks);
}
#endif

void process_add_exit_hook(struct exit_hook *hook) {
  process_generation(); /* installs the fork handler */
  pthread_mutex_lock(&lock);
  LIST_INSERT_HEAD(&hooks, hook, entry);
  pthread_mutex_unlock(&lock);
}

void process_remove_exit_hook(struct exit_hook *hook) {
  pthread_mutex_lock(&lock);
  LIST_REMOVE(hook, entry);
  pthread_mutex_unlock(&lock);
}

int process_descriptor_limit(void) {
  enum { MOST = 1 << 30 };
  struct rlimit limit;
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < MOST ? (int)limit.rlim_cur
                                                                        : MOST;
}
