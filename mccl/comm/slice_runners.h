/* Runs the slices of a communicator's large calls on its context's stripes. Slice 0 is not among
 * them: the communicator's own executor runs that.
 *
 * All functions need the communicator's lock, and take the stripes' locks themselves. */
#ifndef MCCL_COMM_SLICE_RUNNERS_H
#define MCCL_COMM_SLICE_RUNNERS_H

#include "mccl/comm/health.h"
#include "mccl/comm/links.h"
#include "mccl/exec/executor.h"

struct slice_runners {
  int count;             /* one for each of the context's stripes; 0 once they are closed */
  atomic_int unfinished; /* slices of the running call; one that fails stays unfinished */
  struct slice_runner *runners;
  struct health *health;
};

/* `regions` are by stripe. The struct starts as zero. Close it also if this fails. */
mcclResult_t slice_runners_open(struct slice_runners *runners, struct stripe_set *stripes,
                                const struct members *members, const uint64_t *regions,
                                struct health *health);
/* Also frees them. `reset` is as for links_close. */
void slice_runners_close(struct slice_runners *runners, bool reset);

/* Starts slices 1 and up of a call whose slice 0 has begun. A slice that fails later fails the
 * communicator itself. When the last one finishes, the context's wait set is notified. */
mcclResult_t slice_runners_start(struct slice_runners *runners, const struct executor *first,
                                 bool background);

static inline bool slice_runners_are_busy(const struct slice_runners *runners) {
  return atomic_load_explicit(&runners->unfinished, memory_order_acquire) > 0;
}

/* Ends all slices. After this, no stripe touches the call's buffers. */
void slice_runners_abandon(struct slice_runners *runners);

/* A number that grows while slices move on. */
uint64_t slice_runners_activity(struct slice_runners *runners);
/* Returns a rank for which some slice waits, or -1. */
int slice_runners_awaited(struct slice_runners *runners);
/* Whether `rank` answers on every stripe that has a slice running. If not, `reason` says why. */
bool slice_runners_reach(struct slice_runners *runners, int rank, struct error_text *reason);
bool slice_runners_have_backlog(struct slice_runners *runners, enum backlog least);
/* No slice may be running. */
void slice_runners_free_buffers(struct slice_runners *runners);

#endif
