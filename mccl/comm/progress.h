/* Driving a communicator: its operations from issue to finish, and how their callers wait.
 *
 * Whoever drives moves all its operations on. A caller that waits drives, spinning and then
 * yielding; when nothing has moved for a while it sleeps, and the background thread takes over. */
#ifndef MCCL_COMM_PROGRESS_H
#define MCCL_COMM_PROGRESS_H

#include "mccl/comm/operation.h"

/* Issues, starts and finishes an operation on this thread. */
mcclResult_t progress_run(struct operation *operation);

/* Gives a collective its number and its place in the order. The operation then has to be started
 * or dropped, and must stay in place until it has finished. */
mcclResult_t progress_issue(struct operation *operation);
/* Lets an issued operation run. If this raises an error, it has finished, without its on_finish.
 * Unless the caller is about to wait for it, it has to ask for the background thread. */
mcclResult_t progress_start(struct operation *operation, bool in_background);
/* Gives up an issued operation. That fails the communicator, since peers would wait for it. */
void progress_drop(struct operation *operation, const struct error *cause);

/* Drives until `*word` is not `old`, or the deadline. Only the finish of one of this communicator's
 * operations may change the word. The caller has a hold. */
void progress_wait(struct mcclComm *comm, const _Atomic uint32_t *word, uint32_t old,
                   uint64_t deadline_ns, bool interruptible);

/* Waits for all issued operations, and raises the communicator's failure if it has one. With
 * `finalize`, new ones are refused from now on. */
mcclResult_t progress_drain(struct mcclComm *comm, bool finalize);

/* The rest needs the lock, and may let go of it for a moment. */

/* Moves everything on a little, or ends it all after a failure. Returns whether anything moved. */
bool progress_pass(struct mcclComm *comm);

/* Whether an operation could move if the peers did. */
bool progress_has_work(const struct mcclComm *comm);

/* A driver's state between passes. It starts as zero. */
struct patience {
  unsigned idle_passes;
  uint64_t idle_since_ns, now_ns; /* 0 while it spins, which reads no clock */
};

/* Call after each pass. Lets other threads have the lock, and pauses or yields if nothing moved.
 * Returns false when it is time to sleep. */
bool progress_persist(struct mcclComm *comm, struct patience *patience, bool moved);

#endif
