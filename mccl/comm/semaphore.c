#include "mccl/comm/semaphore.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "mccl/base/arguments.h"
#include "mccl/base/process.h"
#include "mccl/base/thread.h"
#include "mccl/observe/trace.h"

struct mcclSemaphore {
  unsigned generation;
  atomic_int holds;
  pthread_mutex_t lock;
  pthread_cond_t changed;
  uint64_t value;
  struct error failure;
};

mcclResult_t semaphore_check(mcclSemaphore_t semaphore) {
  return semaphore ? process_check(semaphore->generation, "semaphore") : refuse_null("semaphore");
}

mcclSemaphore_t semaphore_ref(mcclSemaphore_t semaphore) {
  semaphore->holds++;
  return semaphore;
}

void semaphore_unref(mcclSemaphore_t semaphore) {
  if (--semaphore->holds > 0) return;
  pthread_cond_destroy(&semaphore->changed);
  pthread_mutex_destroy(&semaphore->lock);
  free(semaphore);
}

mcclResult_t semaphore_signal(mcclSemaphore_t semaphore, uint64_t count) {
  pthread_mutex_lock(&semaphore->lock);
  uint64_t before = semaphore->value;
  bool fits = count <= UINT64_MAX - before;
  if (fits) semaphore->value += count;
  pthread_cond_broadcast(&semaphore->changed);
  pthread_mutex_unlock(&semaphore->lock);
  if (fits) return mcclSuccess;
  return error_raise(mcclInvalidArgument,
                     "a signal of %" PRIu64 " would overflow a semaphore that stands at %" PRIu64,
                     count, before);
}

void semaphore_fail(mcclSemaphore_t semaphore, const struct error *cause) {
  pthread_mutex_lock(&semaphore->lock);
  if (semaphore->failure.code == mcclSuccess) semaphore->failure = *cause;
  pthread_cond_broadcast(&semaphore->changed);
  pthread_mutex_unlock(&semaphore->lock);
}

mcclResult_t semaphore_wait(mcclSemaphore_t semaphore, uint64_t count, uint64_t timeout_ns) {
  uint64_t deadline_ns = clock_now_ns() + timeout_ns;
  uint64_t span = trace_begin_span();
  mcclResult_t result = mcclSuccess;
  pthread_mutex_lock(&semaphore->lock);
  for (bool in_time = timeout_ns > 0;
       in_time && semaphore->value < count && semaphore->failure.code == mcclSuccess;)
    in_time = thread_cond_wait(&semaphore->changed, &semaphore->lock, deadline_ns);
  if (semaphore->value >= count)
    semaphore->value -= count;
  else if (semaphore->failure.code != mcclSuccess)
    result = error_raise(semaphore->failure.code, "the semaphore's signal will not come: %s",
                         semaphore->failure.text);
  else
    result = error_raise(mcclTimeout,
                         "timed out after %g s waiting for a semaphore to reach %" PRIu64
                         "; it stands at %" PRIu64 ": check that something signals it",
                         (double)timeout_ns / (double)NS_PER_S, count, semaphore->value);
  pthread_mutex_unlock(&semaphore->lock);
  trace_end_span(span, "wait", "wait for semaphore");
  return result;
}

mcclResult_t mcclSemaphoreCreate(mcclSemaphore_t *semaphore, uint64_t value) {
  if (!semaphore) return error_in(__func__, refuse_null("semaphore"));
  struct mcclSemaphore *made = *semaphore = calloc(1, sizeof *made);
  if (!made) return error_in(__func__, error_no_memory());
  made->generation = process_enter();
  made->holds = 1;
  made->value = value;
  pthread_mutex_init(&made->lock, NULL);
  thread_cond_init(&made->changed);
  return mcclSuccess;
}

mcclResult_t mcclSemaphoreDestroy(mcclSemaphore_t semaphore) {
  if (!semaphore) return mcclSuccess;
  mcclResult_t result = semaphore_check(semaphore);
  if (result == mcclSuccess) semaphore_unref(semaphore);
  return error_in(__func__, result);
}

mcclResult_t mcclSemaphoreQuery(mcclSemaphore_t semaphore, uint64_t *value) {
  if (!value) return error_in(__func__, refuse_null("value"));
  mcclResult_t result = semaphore_check(semaphore);
  if (result != mcclSuccess) return error_in(__func__, result);
  pthread_mutex_lock(&semaphore->lock);
  *value = semaphore->value;
  pthread_mutex_unlock(&semaphore->lock);
  return mcclSuccess;
}

mcclResult_t mcclSemaphoreSignal(mcclSemaphore_t semaphore, uint64_t count) {
  mcclResult_t result = semaphore_check(semaphore);
  if (result == mcclSuccess) result = semaphore_signal(semaphore, count);
  return error_in(__func__, result);
}

mcclResult_t mcclSemaphoreWait(mcclSemaphore_t semaphore, uint64_t count, double seconds) {
  uint64_t timeout_ns = 0;
  mcclResult_t result = semaphore_check(semaphore);
  if (result == mcclSuccess) result = check_seconds("seconds", seconds, &timeout_ns);
  if (result != mcclSuccess) return error_in(__func__, result);
  result = semaphore_wait(semaphore_ref(semaphore), count, timeout_ns);
  semaphore_unref(semaphore);
  return error_in(__func__, result);
}
