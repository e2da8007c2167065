/* The library's own threads. Any thread may call. */
#ifndef MCCL_BASE_THREAD_H
#define MCCL_BASE_THREAD_H

#include <mccl.h>
#include <pthread.h>
#include <stdbool.h>

/* Starts a joinable thread that takes none of the program's signals, and that does not keep the
 * process alive once the program's own threads have ended. `name` has at most 15 bytes. */
mcclResult_t thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                          void *argument);

/* A condition variable on the monotonic clock. The wait returns false at the deadline. */
void thread_cond_init(pthread_cond_t *cond);
bool thread_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns);

#endif
