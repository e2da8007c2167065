/* A communicator's own thread. While no caller drives, it runs queued work, and acknowledges and
 * resends packets. It also runs the watchdog. It spins only on behalf of a caller that sleeps. */
#ifndef MCCL_COMM_PROGRESS_THREAD_H
#define MCCL_COMM_PROGRESS_THREAD_H

#include "mccl/comm/watchdog.h"

struct progress_thread {
  struct progress *progress;
  struct watchdog *watchdog;
  pthread_t thread;
  bool started;
  atomic_bool stopping;
};

mcclResult_t progress_thread_start(struct progress_thread *thread, struct watchdog *watchdog);
/* Waits for the thread to end, so it must be called without the communicator's lock. */
void progress_thread_stop(struct progress_thread *thread);

#endif
