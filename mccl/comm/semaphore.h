/* Counting semaphores, as the library uses them. Any thread may call, under any lock. */
#ifndef MCCL_COMM_SEMAPHORE_H
#define MCCL_COMM_SEMAPHORE_H

#include <stdbool.h>

#include "mccl/base/error.h"

/* It starts with one reference. Returns NULL if memory is short. */
mcclSemaphore_t semaphore_create(uint64_t value);

/* Raises an error for NULL, and for a semaphore that was made before a fork. */
mcclResult_t semaphore_check(mcclSemaphore_t semaphore);

/* A reference keeps it alive past mcclSemaphoreDestroy. */
mcclSemaphore_t semaphore_ref(mcclSemaphore_t semaphore);
void semaphore_unref(mcclSemaphore_t semaphore);

/* Raises an error, and adds nothing, if the value would overflow. */
mcclResult_t semaphore_signal(mcclSemaphore_t semaphore, uint64_t count);

/* For a signal that will never come: from now on, a wait that would block gets this error. */
void semaphore_fail(mcclSemaphore_t semaphore, const struct error *cause);

uint64_t semaphore_value(mcclSemaphore_t semaphore);
/* `background` says that this is a thread of the library, for which no caller may be waiting. */
mcclResult_t semaphore_wait(mcclSemaphore_t semaphore, uint64_t count, uint64_t timeout_ns,
                            bool background);

#endif
