/* Moves one tile of one step: the executor's data path. */
#ifndef MCCL_EXEC_STEP_H
#define MCCL_EXEC_STEP_H

#include <string.h>

#include "mccl/exec/executor.h"

/* Below this, the system call that reads a loan costs more than the copy that it saves. */
enum { LEAST_LOAN_BYTES = 8 << 10 };

static inline size_t step_length(const struct call *call, const struct step *step) {
  const struct layout *layout = step->extent.place == PLACE_OUTPUT ? &call->output : &call->input;
  return layout_block(layout, step->extent.index).count;
}

/* For a message that is not the one due: sets the execution's result, unless it is to wait. */
void step_reject(struct executor *executor, int peer, const union signature *due,
                 const struct link_message *message, size_t due_bytes) __attribute__((cold));

static inline bool step_accepts(struct executor *executor, int peer, const union signature *due,
                                const struct link_message *message, size_t due_bytes) {
  if (memcmp(message->header, &due->header, sizeof due->header) != 0 ||
      message->bytes != due_bytes) {
    step_reject(executor, peer, due, message, due_bytes);
    return false;
  }
  executor->run.heard_previous |= peer == executor->previous;
  return true;
}

/* Returns false, having changed nothing, if a source has not arrived or a sink is full. A message
 * from another call sets the execution's result too. An empty step still has one, empty, tile. */
bool step_try(struct executor *executor, const struct step *step, size_t tile);

/* For a short call: takes as many whole steps as it can, and returns whether that was any. */
bool step_run_short(struct executor *executor);

/* The peer for which step_try would wait, or -1. */
int step_awaited(const struct executor *executor, const struct step *step);

/* Checks the first message from the previous rank, if it is there, and drops it if it is only a
 * greeting. Returns whether it was there and right. */
bool step_hear_previous(struct executor *executor);

#endif
