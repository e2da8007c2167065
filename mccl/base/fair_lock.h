/* A mutex that a thread cannot take again while another waits for it. A thread that polls takes and
 * releases its locks in a tight loop, and would starve the others of a plain mutex. */
#ifndef MCCL_BASE_FAIR_LOCK_H
#define MCCL_BASE_FAIR_LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct fair_lock {
  pthread_mutex_t mutex;
  atomic_int contenders;
  pthread_mutex_t next; /* The contender whose turn is next holds this one. */
};

#define FAIR_LOCK_INITIALIZER                                                                      \
  ((struct fair_lock){.mutex = PTHREAD_MUTEX_INITIALIZER, .next = PTHREAD_MUTEX_INITIALIZER})

static inline bool fair_lock_is_contended(const struct fair_lock *lock) {
  return atomic_load_explicit(&lock->contenders, memory_order_relaxed) > 0;
}

static inline bool fair_lock_try(struct fair_lock *lock) {
  return !fair_lock_is_contended(lock) && pthread_mutex_trylock(&lock->mutex) == 0;
}

void fair_lock_wait(struct fair_lock *lock);

static inline void fair_lock_acquire(struct fair_lock *lock) {
  if (!fair_lock_try(lock)) fair_lock_wait(lock);
}

static inline void fair_lock_release(struct fair_lock *lock) { pthread_mutex_unlock(&lock->mutex); }

/* Returns whether the lock can be had within a second. It is not kept. */
bool fair_lock_comes_free(struct fair_lock *lock);

#endif
