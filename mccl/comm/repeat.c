#include "mccl/comm/repeat.h"

#include "mccl/base/cpus.h"
#include "mccl/comm/driver.h"

enum { POLLS = 64 }; /* They take a microsecond or two. */

static bool is_idle(const struct progress *progress) {
  return progress->unfinished == 0 && !progress->finalized &&
         !health_has_failed(progress->health) && !progress->scheduler && !progress->recorder->track;
}

/* Makes an operation that goes on from where the fast path stopped, and releases the lock. */
__attribute__((noinline)) static mcclResult_t finish_as_operation(struct mcclComm *comm,
                                                                  const struct short_call *known,
                                                                  const struct short_run *run) {
  struct operation operation = {.comm = comm, .call = known->call};
  operation.call.input.base = run->buffers[PLACE_INPUT];
  operation.call.output.base = run->buffers[PLACE_OUTPUT];
  operation.call.steps_done = run->steps_done;
  comm_ref(comm);
  mcclResult_t result = driver_run_locked(&comm->progress, &operation);
  progress_unlock(&comm->progress);
  comm_unref(comm);
  return result;
}

/* It needs no reference to the communicator while it holds the lock, which a close has to take. */
bool repeat_short_call(struct mcclComm *comm, union signature signature, const void *input,
                       void *output, mcclResult_t *result) {
  struct progress *progress = &comm->progress;
  struct executor *executor = &progress->executor;
  if (progress->lock != &progress->own_lock || !fair_lock_try(progress->lock)) return false;
  const struct short_call *known =
      is_idle(progress) ? executor_find_repeatable(executor, &signature) : NULL;
  if (!known || !short_call_accepts(known, input, output)) {
    progress_unlock(progress);
    return false;
  }

  signature.sequence = (uint32_t)(progress->issued + 1);
  struct short_run run = {.header = &signature.header,
                          .buffers = {[PLACE_INPUT] = (char *)input, [PLACE_OUTPUT] = output},
                          .sources = executor->sources};
  for (int poll = 0; poll < POLLS; poll++) {
    short_call_advance(known, &run);
    if (run.steps_done == known->step_count || run.rejected) break;
    if (poll == 0 && !wait_starts_spinning()) break;
    /* A tighter loop keeps taking the cell's cache line from the peer that writes it. */
    cpu_relax();
  }
  if (run.steps_done < known->step_count || !executor_may_finish(executor)) {
    *result = finish_as_operation(comm, known, &run);
    return true;
  }
  links_flush_local(progress->links);
  progress_count_finished(progress, &signature,
                          known->input_bytes > known->output_bytes ? known->input_bytes
                                                                   : known->output_bytes);
  progress_unlock(progress);
  *result = mcclSuccess;
  return true;
}
