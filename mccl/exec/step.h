/* Moves one tile of one step: the executor's data path. */
#ifndef MCCL_EXEC_STEP_H
#define MCCL_EXEC_STEP_H

#include <string.h>

#include "mccl/exec/executor.h"
#include "mccl/kernels/mx.h"

/* Below this size, the system call of a zero-copy read costs more than the copy that it saves. */
enum { MIN_ZERO_COPY_BYTES = 8 << 10 };
/* Below this size it is better to send first, and to make the local copy while the message travels.
 */
enum { MIN_COPY_TWICE_BYTES = 16 << 10 };

static inline bool step_suits_zero_copy(const struct execution *run) {
  return run->call->signature.count * run->value_bytes[VALUE_PARTIAL] >= MIN_ZERO_COPY_BYTES;
}

static inline size_t step_length(const struct call *call, const struct step *step) {
  const struct block_layout *layout =
      step->extent.place == PLACE_OUTPUT ? &call->output : &call->input;
  return layout_block(layout, step->extent.index).count;
}

static inline size_t step_message_bytes(const struct execution *run, enum value_kind kind,
                                        size_t count) {
  mcclMxFormat_t wire = run->call->signature.wire;
  return wire ? mx_encoded_bytes(wire, count) : count * run->value_bytes[kind];
}

/* Handles a message other than the expected one. It sets the execution's result, unless the step
 * should wait. */
void step_reject(struct executor *executor, int peer, const union signature *expected,
                 const struct link_message *message, size_t expected_bytes) __attribute__((cold));

static inline bool step_accepts(struct executor *executor, int peer,
                                const union signature *expected, const struct link_message *message,
                                size_t expected_bytes) {
  if (memcmp(message->header, &expected->header, sizeof expected->header) != 0 ||
      message->bytes != expected_bytes) {
    step_reject(executor, peer, expected, message, expected_bytes);
    return false;
  }
  executor->run.previous_checked |= peer == executor->previous;
  return true;
}

/* Returns false, having changed nothing, if a source has not arrived or a sink is full. A message
 * from another call sets the execution's result too. An empty step still has one, empty, tile. */
bool step_try(struct executor *executor, const struct step *step, size_t tile);

/* Lays out the slots of a staged call that begins, and returns how much scratch memory they take.
 */
size_t step_lay_out_slots(struct execution *run, size_t block_elements);

/* Runs a staged call round by round as far as it can, and returns whether anything moved. */
bool step_run_staged(struct executor *executor);

/* The peer for which a staged call waits, or -1. */
int step_staged_awaited(const struct executor *executor);

/* The peer for which step_try would wait, or -1. */
int step_awaited(const struct executor *executor, const struct step *step);

/* Checks the first message from the previous rank, and releases it if it holds only a signature.
 * Returns whether it had arrived and matched this rank's call. */
bool step_check_previous(struct executor *executor);

#endif
