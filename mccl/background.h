/* A communicator's own thread. While no caller drives, it runs queued work, and acknowledges and
 * resends packets. It also runs the watchdog. It spins only for a caller that sleeps. */
#ifndef MCCL_BACKGROUND_H
#define MCCL_BACKGROUND_H

#include <mccl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct background {
  pthread_t thread;
  bool started;
  int event;
  atomic_bool wanted, asleep, stopping;
  bool on_sockets; /* under the communicator's lock: asleep on timers that a call may outdate */
};

mcclResult_t background_init(struct background *background);
void background_free(struct background *background);

mcclResult_t background_start(struct mcclComm *comm);
/* Waits for the thread to end, so it must be called without the communicator's lock. */
void background_stop(struct background *background);

/* Any thread may call. It costs a system call only if the thread is asleep. */
void background_wake(struct background *background);

/* For a caller that has stopped driving, and holds the lock: wakes the thread if it is needed. */
void background_take_over(struct mcclComm *comm);

#endif
