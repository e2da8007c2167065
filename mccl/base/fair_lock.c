#include "mccl/base/fair_lock.h"

#include <time.h>

void fair_lock_wait(struct fair_lock *lock) {
  lock->contenders++;
  pthread_mutex_lock(&lock->next);
  pthread_mutex_lock(&lock->mutex);
  pthread_mutex_unlock(&lock->next);
  lock->contenders--;
}

bool fair_lock_comes_free(struct fair_lock *lock) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_sec++;
  lock->contenders++;
  bool locked = pthread_mutex_timedlock(&lock->next, &until) == 0;
  if (locked) {
    locked = pthread_mutex_timedlock(&lock->mutex, &until) == 0;
    pthread_mutex_unlock(&lock->next);
  }
  lock->contenders--;
  if (locked) fair_lock_release(lock);
  return locked;
}
