/* A communicator's own thread. While no caller drives, it runs queued work, and acknowledges and
 * resends packets. It also runs the watchdog. It spins only for a caller that sleeps. */
#ifndef MCCL_COMM_PROGRESS_THREAD_H
#define MCCL_COMM_PROGRESS_THREAD_H

#include <mccl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct progress_thread {
  pthread_t thread;
  bool started;
  int event;
  atomic_bool wanted, asleep, stopping;
  bool on_sockets; /* under the communicator's lock: asleep on timers that a call may outdate */
};

mcclResult_t progress_thread_init(struct progress_thread *background);
void progress_thread_free(struct progress_thread *background);

mcclResult_t progress_thread_start(struct mcclComm *comm);
/* Waits for the thread to end, so it must be called without the communicator's lock. */
void progress_thread_stop(struct progress_thread *background);

/* Any thread may call. It costs a system call only if the thread is asleep. */
void progress_thread_wake(struct progress_thread *background);

/* For a caller that has stopped driving, and holds the lock: wakes the thread if it is needed. */
void progress_thread_take_over(struct mcclComm *comm);

#endif
