#include "mccl/base/process.h"

#include <stdlib.h>

#include "mccl/comm/comm.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, mcclComm) comms;
static unsigned current_generation; /* changes only while the process has one thread */

static void forget_parent(void) {
  current_generation++;
  pthread_mutex_init(&lock, NULL);
  LIST_INIT(&comms);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_parent); }

unsigned process_enter(void) {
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

static void close_all(void) {
  uint64_t linger_until_ns = clock_now_ns() + LINGER_NS;
  pthread_mutex_lock(&lock);
  for (struct mcclComm *comm = LIST_FIRST(&comms); comm; comm = LIST_NEXT(comm, in_process))
    comm_close_at_exit(comm, linger_until_ns);
  pthread_mutex_unlock(&lock);
}

/* Registered after OpenSSL has been used, so that it runs before OpenSSL's own handler. */
static void watch_exit(void) { atexit(close_all); }

void process_add(struct mcclComm *comm) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_exit);
  pthread_mutex_lock(&lock);
  LIST_INSERT_HEAD(&comms, comm, in_process);
  pthread_mutex_unlock(&lock);
}

void process_remove(struct mcclComm *comm) {
  pthread_mutex_lock(&lock);
  LIST_REMOVE(comm, in_process);
  pthread_mutex_unlock(&lock);
}
