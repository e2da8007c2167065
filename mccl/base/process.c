#include "mccl/base/process.h"

#include <pthread.h>
#include <stdlib.h>

#include "mccl/base/error.h"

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

mcclResult_t process_check(unsigned generation, const char *thing) {
  if (generation == current_generation) return mcclSuccess;
  return error_raise(mcclInvalidUsage,
                     "this %s belongs to the process from which this one was forked: make a new "
                     "one after the fork",
                     thing);
}

static void run_exit_hooks(void) {
  uint64_t linger_until_ns = clock_now_ns() + LINGER_NS;
  pthread_mutex_lock(&lock);
  for (struct exit_hook *hook = LIST_FIRST(&hooks); hook; hook = LIST_NEXT(hook, entry))
    hook->run(hook, linger_until_ns);
  pthread_mutex_unlock(&lock);
}

/* Registered after OpenSSL has been used, so that it runs before OpenSSL's own handler. */
static void watch_exit(void) { atexit(run_exit_hooks); }

void process_add_exit_hook(struct exit_hook *hook) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_exit);
  pthread_mutex_lock(&lock);
  LIST_INSERT_HEAD(&hooks, hook, entry);
  pthread_mutex_unlock(&lock);
}

void process_remove_exit_hook(struct exit_hook *hook) {
  pthread_mutex_lock(&lock);
  LIST_REMOVE(hook, entry);
  pthread_mutex_unlock(&lock);
}
