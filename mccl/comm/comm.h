/* A communicator: its state, its failure and its end.
 *
 * Whoever holds `lock` drives its links. Fields that are not atomic, and not said to be constant
 * after start-up, need that lock. */
#ifndef MCCL_COMM_COMM_H
#define MCCL_COMM_COMM_H

#include <pthread.h>

#include "mccl/comm/config.h"
#include "mccl/comm/operation.h"
#include "mccl/comm/operators.h"
#include "mccl/comm/progress_thread.h"
#include "mccl/comm/transports.h"
#include "mccl/comm/watchdog.h"
#include "mccl/control/control.h"
#include "mccl/exec/autotune.h"
#include "mccl/exec/executor.h"
#include "mccl/exec/matcher.h"
#include "mccl/observe/recorder.h"

enum comm_health {
  COMM_HEALTHY,
  COMM_FAILING, /* another rank is gone, but calls that have all they need of it may still finish */
  COMM_FAILED
};

struct mcclComm {
  /* Constant. */
  int rank, ranks;
  unsigned generation; /* of the process that made it */
  bool one_machine;
  struct config config;

  pthread_mutex_t lock;
  atomic_int contenders; /* threads that wait for the lock */
  int holds;             /* the last release frees it */

  uint64_t issued;                    /* collectives so far */
  struct operation_queue collectives; /* in the order of issue; the first may be running */
  struct operation_queue transfers;   /* started */
  struct operation_queue finished;    /* waiting for their on_finish */
  int unfinished;                     /* operations that have been issued */
  bool running, finalized;
  uint64_t collective_moves;
  struct executor executor;
  struct matcher matcher;
  struct transports transports;
  struct operators operators;
  struct recorder recorder;

  atomic_int drivers;       /* callers that are driving it now */
  _Atomic uint32_t visits;  /* by callers, so far */
  int sleepers;             /* callers that have left their work to the background thread */
  _Atomic uint32_t wakeups; /* the futex on which they sleep */
  struct progress_thread background;
  struct watchdog watchdog;
  _Atomic uint64_t timeout_ns;

  /* `failure_lock` may be taken under `lock`, and is never held for long. */
  pthread_mutex_t failure_lock;
  _Atomic enum comm_health health;
  struct error failure; /* constant once it is not healthy */
  uint64_t fails_at_ns; /* likewise; for COMM_FAILING */
  struct control *control;

  struct autotune autotune;
  atomic_bool closed;
  atomic_bool ended; /* its creator's hold has been claimed, by a destroy or an abort */
  LIST_ENTRY(mcclComm) in_process; /* under the process's lock */
  struct settings settings;        /* constant */
};

/* A communicator with one hold and no ranks yet, or an error for a bad setting. */
mcclResult_t comm_create(struct mcclComm **out, const struct config *config);

/* Raises an error for NULL, and for a communicator that was made before a fork. */
mcclResult_t comm_check(const struct mcclComm *comm);

void comm_lock(struct mcclComm *comm);
static inline void comm_unlock(struct mcclComm *comm) { pthread_mutex_unlock(&comm->lock); }

/* A hold keeps the memory, but not the links, alive past mcclCommDestroy. */
void comm_ref(struct mcclComm *comm);
void comm_unref(struct mcclComm *comm);
void comm_unlock_and_release(struct mcclComm *comm);

static inline bool comm_has_failed(const struct mcclComm *comm) {
  return atomic_load_explicit(&comm->health, memory_order_acquire) == COMM_FAILED;
}

/* Fails it on all ranks, with this thread's sentence, unless there is an earlier cause. These three
 * may be called with or without the lock. */
void comm_fail(struct mcclComm *comm, mcclResult_t code);
/* For a failure that came from another rank. */
void comm_learn_failure(struct mcclComm *comm, const struct error *error);
/* Ends COMM_FAILING if its time has come. Returns when to call again, or NEVER_NS. */
uint64_t comm_settle_failure(struct mcclComm *comm, uint64_t now_ns);

/* Ends its calls, threads and links, once. Unacknowledged data has until `linger_until_ns`. */
void comm_close(struct mcclComm *comm, uint64_t linger_until_ns);
/* The same, for a thread that may have been interrupted while it held the lock. */
void comm_close_at_exit(struct mcclComm *comm, uint64_t linger_until_ns);

#endif
