/* A communicator's operations, from issue to finish. Whoever holds the lock may move all of them
 * on: a caller that waits (see driver.h), or else the context's progress thread. Nothing here
 * waits. */
#ifndef MCCL_COMM_PROGRESS_H
#define MCCL_COMM_PROGRESS_H

#include "mccl/base/wait.h"
#include "mccl/comm/config.h"
#include "mccl/comm/operation.h"
#include "mccl/comm/slice_runners.h"
#include "mccl/context/context.h"
#include "mccl/exec/autotune.h"
#include "mccl/exec/executor.h"
#include "mccl/exec/matcher.h"

enum movement { MOVED_NOTHING, MOVED_PACKETS, MOVED_OPERATIONS };

/* Takes the place of spinning, yielding and sleeping, for a communicator on virtual time. */
struct scheduler {
  /* A waiting caller makes its next pass when this returns. */
  void (*after_pass)(struct scheduler *scheduler, enum movement movement);
};

/* Fields that are not atomic or constant need the lock. */
struct progress {
  /* These are constant after start-up. The lock is the network's if the communicator uses that. */
  struct fair_lock *lock;
  struct health *health;
  struct recorder *recorder;
  struct links *links;
  struct context *context;
  const struct config *config;
  struct fair_lock own_lock;

  uint64_t issued;                    /* collectives so far */
  struct operation_queue collectives; /* in the order of issue; the first may be running */
  struct operation_queue transfers;   /* started */
  struct operation_queue finished;    /* waiting for their on_finish */
  int unfinished;                     /* operations that have been issued */
  int urgent;                         /* those of them that have started and are urgent */
  _Atomic uint32_t finishes;          /* of operations, so far */
  bool running, finalized;
  uint64_t collective_moves;

  atomic_int drivers; /* callers that are waiting on it now */
  int sleepers;       /* those of them that have armed the wait set */
  /* A wait that reached its deadline, and goes on in the next if nothing moves meanwhile. */
  struct waiter unfinished_wait;
  void (*wait_hook)(void *argument);
  void *wait_hook_argument;
  struct scheduler *scheduler; /* NULL except in the simulator */
  struct progress_client client;

  /* This rank's latest collective, which the control thread reads at any time. */
  _Atomic uint64_t latest[3];
  atomic_bool in_call;

  struct slice_runners slices;
  struct executor executor;
  struct matcher matcher;
  struct autotune autotune;
};

/* `progress` starts as zero. */
void progress_init(struct progress *progress, struct health *health, struct recorder *recorder,
                   struct links *links, const struct config *config);
/* Prepares it to run operations, once `context` is set and the links are open. `regions` are as for
 * slice_runners_open. */
mcclResult_t progress_attach(struct progress *progress, const uint64_t *regions,
                             enum copy_mode copy_mode);
void progress_free(struct progress *progress);

static inline void progress_lock(struct progress *progress) { fair_lock_acquire(progress->lock); }
static inline void progress_unlock(struct progress *progress) { fair_lock_release(progress->lock); }

/* The next five functions take the lock themselves. */

/* Gives a collective its number and its place in the order. The operation then has to be started
 * or dropped, and must stay in place until it has finished. */
mcclResult_t progress_issue(struct progress *progress, struct operation *operation);
/* Lets an issued operation run. If this raises an error, it has finished, without its on_finish.
 * Otherwise the caller must go on to wait for it, or to launch it. */
mcclResult_t progress_start(struct progress *progress, struct operation *operation);
/* With `may_move`, moves a started operation on at once if it is small. It leaves the rest to the
 * progress thread. Returns true if it has finished, without its on_finish. It calls no other's
 * on_finish either. */
bool progress_launch(struct progress *progress, struct operation *operation, enum urgency urgency,
                     bool may_move);
/* Makes the progress thread take over now, because something waits behind an operation. */
void progress_expedite(struct progress *progress);
/* Gives up an issued operation. That fails the communicator, since peers would wait for it. */
void progress_drop(struct progress *progress, struct operation *operation,
                   const struct error *cause);

/* The rest needs the lock. */

/* Issues and starts an operation for which the caller will wait, and finishes it if that takes only
 * a moment. Returns false if the communicator takes no more calls. */
bool progress_begin(struct progress *progress, struct operation *operation);

/* Counts and records a collective that has succeeded without becoming an operation. */
void progress_count_finished(struct progress *progress, const union signature *signature,
                             size_t payload_bytes);

/* Moves everything on a little, or ends it all after a failure. It releases the lock while it calls
 * an operation's on_finish. */
enum movement progress_pass(struct progress *progress);

/* Frees the buffers that only a running collective needs. None may be running. */
void progress_free_buffers(struct progress *progress);

/* Whether an operation could move if the peers did. */
bool progress_has_work(const struct progress *progress);

/* Gives the progress thread whatever the last caller leaves undone. */
void progress_hand_over(struct progress *progress, enum urgency urgency);

#endif
