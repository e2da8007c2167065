/* Moves one tile of one step: the executor's data path. */
#ifndef MCCL_STEP_H
#define MCCL_STEP_H

#include "mccl/executor.h"

static inline size_t step_length(const struct call *call, const struct step *step) {
  const struct layout *layout = step->extent.place == PLACE_OUTPUT ? &call->output : &call->input;
  return layout_block(layout, step->extent.index).count;
}

/* Returns false, having changed nothing, if a source has not arrived or a sink is full. A message
 * from another call sets the execution's result too. An empty step still has one, empty, tile. */
bool step_try(struct executor *executor, const struct step *step, size_t tile);

/* The peer for which step_try would wait, or -1. */
int step_awaited(const struct executor *executor, const struct step *step);

/* Checks the first message from the previous rank, if it is there, and drops it if it is only a
 * greeting. Returns whether it was there and right. */
bool step_hear_previous(struct executor *executor);

#endif
