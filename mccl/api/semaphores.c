/* The public calls on a semaphore that involve no stream. */
#include "mccl/base/arguments.h"
#include "mccl/comm/semaphore.h"

mcclResult_t mcclSemaphoreCreate(mcclSemaphore_t *semaphore, uint64_t value) {
  if (!semaphore) return error_in(__func__, refuse_null("semaphore"));
  *semaphore = semaphore_create(value);
  return *semaphore ? mcclSuccess : error_in(__func__, error_no_memory());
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
  if (result == mcclSuccess) *value = semaphore_value(semaphore);
  return error_in(__func__, result);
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
  result = semaphore_wait(semaphore_ref(semaphore), count, timeout_ns, false);
  semaphore_unref(semaphore);
  return error_in(__func__, result);
}
