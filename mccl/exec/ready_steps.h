/* Decides which steps of a tiled call to try. A step that cannot move waits for one thing: the
 * round before it, a step that is ahead of it on a queue, or a link. It is not tried again until
 * that has changed, so a pass costs as much as the steps that can move, and those that poll shared
 * memory. */
#ifndef MCCL_EXEC_READY_STEPS_H
#define MCCL_EXEC_READY_STEPS_H

#include <stdbool.h>
#include <stdint.h>

struct executor;

/* It starts as zero. */
struct ready_steps {
  uint64_t *bits;             /* by step: whether it is worth trying */
  struct step_waiters *steps; /* by step */
  struct round_state *rounds; /* by round */
  int capacity;
};

/* Makes room for a plan. No call may be running. Returns false if it runs out of memory. */
bool ready_steps_reserve(struct ready_steps *ready, int step_count);
/* If a call is unfinished, its links must have been closed. */
void ready_steps_free(struct ready_steps *ready);

/* For the call that begins, whose tiles have been counted. */
void ready_steps_begin(struct executor *executor);

/* Moves each step on by at most one tile, and returns whether any moved. */
bool ready_steps_advance(struct executor *executor);

/* The peer for which the steps wait, or -1. */
int ready_steps_awaited(const struct executor *executor);

#endif
