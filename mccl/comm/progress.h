/* Driving a communicator: its operations from issue to finish, and how their callers wait.
 *
 * Whoever drives moves all its operations on. A caller that waits drives, spinning and then
 * yielding; when nothing has moved for a while it sleeps, and the progress thread takes over. */
#ifndef MCCL_COMM_PROGRESS_H
#define MCCL_COMM_PROGRESS_H

#include "mccl/comm/config.h"
#include "mccl/comm/operation.h"
#include "mccl/comm/transports.h"
#include "mccl/exec/autotune.h"
#include "mccl/exec/executor.h"
#include "mccl/exec/matcher.h"

/* Whoever holds `lock` drives the links. Fields that are not atomic or pointers need that lock. */
struct progress {
  pthread_mutex_t lock;
  atomic_int contenders; /* threads that wait for the lock */
  struct health *health;
  struct recorder *recorder;
  struct transports *transports;
  const struct config *config;

  uint64_t issued;                    /* collectives so far */
  struct operation_queue collectives; /* in the order of issue; the first may be running */
  struct operation_queue transfers;   /* started */
  struct operation_queue finished;    /* waiting for their on_finish */
  int unfinished;                     /* operations that have been issued */
  bool running, finalized;
  uint64_t collective_moves;

  atomic_int drivers;       /* callers that are driving it now */
  _Atomic uint32_t visits;  /* by callers, so far */
  int sleepers;             /* callers that have left their work to the progress thread */
  _Atomic uint32_t wakeups; /* the futex on which they sleep */
  bool on_sockets;          /* The progress thread sleeps on timers that a call may outdate. */

  /* This rank's latest collective, which the control thread reads at any time. */
  _Atomic uint64_t latest[3];
  atomic_bool in_call;

  struct executor executor;
  struct matcher matcher;
  struct autotune autotune;
};

/* `progress` starts as zero. Its executor, matcher and autotuning are set up once it has links. */
void progress_init(struct progress *progress, struct health *health, struct recorder *recorder,
                   struct transports *transports, const struct config *config);
void progress_free(struct progress *progress);

void progress_lock(struct progress *progress);
static inline void progress_unlock(struct progress *progress) {
  pthread_mutex_unlock(&progress->lock);
}
/* Whether the lock can be had within a second. It is not kept. */
bool progress_lock_comes_free(struct progress *progress);

/* A caller of the next six functions has a reference to the communicator. */

/* Issues, starts and finishes an operation on this thread. */
mcclResult_t progress_run(struct progress *progress, struct operation *operation);

/* Gives a collective its number and its place in the order. The operation then has to be started
 * or dropped, and must stay in place until it has finished. */
mcclResult_t progress_issue(struct progress *progress, struct operation *operation);
/* Lets an issued operation run. If this raises an error, it has finished, without its on_finish.
 * Unless the caller is about to wait for it, it has to ask for the progress thread. */
mcclResult_t progress_start(struct progress *progress, struct operation *operation,
                            bool in_background);
/* Gives up an issued operation. That fails the communicator, since peers would wait for it. */
void progress_drop(struct progress *progress, struct operation *operation,
                   const struct error *cause);

/* Drives until `*word` is not `old`, or the deadline. Only the finish of one of this communicator's
 * operations may change the word.  */
void progress_wait(struct progress *progress, const _Atomic uint32_t *word, uint32_t old,
                   uint64_t deadline_ns, bool interruptible);

/* Waits for all issued operations, and raises the communicator's failure if it has one. With
 * `finalize`, new ones are refused from now on. */
mcclResult_t progress_drain(struct progress *progress, bool finalize);

/* The rest needs the lock, and may let go of it for a moment. */

/* Moves everything on a little, or ends it all after a failure. Returns whether anything moved. */
bool progress_pass(struct progress *progress);

/* Whether an operation could move if the peers did. */
bool progress_has_work(const struct progress *progress);

/* A driver's state between passes. It starts as zero. */
struct backoff {
  unsigned idle_passes;
  uint64_t idle_since_ns, now_ns; /* 0 while it spins, which reads no clock */
};

/* Call after each pass. Lets other threads have the lock, and pauses or yields if nothing moved.
 * Returns false when it is time to sleep. */
bool progress_persist(struct progress *progress, struct backoff *backoff, bool moved);

#endif
