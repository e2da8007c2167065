#include "mccl/comm/semaphore.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "mccl/base/arguments.h"
#include "mccl/base/process.h"
#include "mccl/base/wait.h"
#include "mccl/observe/trace.h"
#include "transport/os/clock.h"

struct mcclSemaphore {
  unsigned generation;
  atomic_int references;
  pthread_mutex_t lock;
  struct event_count changes;
  uint64_t value;
  struct error failure;
};

mcclSemaphore_t semaphore_create(uint64_t value) {
  struct mcclSemaphore *semaphore = calloc(1, sizeof *semaphore);
  if (!semaphore) return NULL;
  semaphore->generation = process_generation();
  semaphore->references = 1;
  semaphore->value = value;
  pthread_mutex_init(&semaphore->lock, NULL);
  return semaphore;
}

mcclResult_t semaphore_check(mcclSemaphore_t semaphore) {
  return semaphore ? process_check(semaphore->generation, "semaphore") : refuse_null("semaphore");
}

mcclSemaphore_t semaphore_ref(mcclSemaphore_t semaphore) {
  semaphore->references++;
  return semaphore;
}

void semaphore_unref(mcclSemaphore_t semaphore) {
  if (--semaphore->references > 0) return;
  pthread_mutex_destroy(&semaphore->lock);
  free(semaphore);
}

mcclResult_t semaphore_signal(mcclSemaphore_t semaphore, uint64_t count) {
  pthread_mutex_lock(&semaphore->lock);
  uint64_t before = semaphore->value;
  bool fits = count <= UINT64_MAX - before;
  if (fits) semaphore->value += count;
  event_count_signal(&semaphore->changes);
  pthread_mutex_unlock(&semaphore->lock);
  if (fits) return mcclSuccess;
  return error_raise(mcclInvalidArgument,
                     "a signal of %" PRIu64 " would overflow a semaphore that stands at %" PRIu64,
                     count, before);
}

void semaphore_fail(mcclSemaphore_t semaphore, const struct error *cause) {
  pthread_mutex_lock(&semaphore->lock);
  if (semaphore->failure.code == mcclSuccess) semaphore->failure = *cause;
  event_count_signal(&semaphore->changes);
  pthread_mutex_unlock(&semaphore->lock);
}

mcclResult_t semaphore_wait(mcclSemaphore_t semaphore, uint64_t count, uint64_t timeout_ns,
                            bool background) {
  uint64_t deadline_ns = clock_now_ns() + timeout_ns;
  uint64_t span = trace_begin_span();
  mcclResult_t result = mcclSuccess;
  pthread_mutex_lock(&semaphore->lock);
  for (bool in_time = timeout_ns > 0;
       in_time && semaphore->value < count && semaphore->failure.code == mcclSuccess;) {
    uint32_t changes = event_count_read(&semaphore->changes);
    pthread_mutex_unlock(&semaphore->lock);
    in_time = wait_for_signal(&semaphore->changes, changes, deadline_ns, background) &&
              clock_now_ns() < deadline_ns;
    pthread_mutex_lock(&semaphore->lock);
  }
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

uint64_t semaphore_value(mcclSemaphore_t semaphore) {
  pthread_mutex_lock(&semaphore->lock);
  uint64_t value = semaphore->value;
  pthread_mutex_unlock(&semaphore->lock);
  return value;
}
