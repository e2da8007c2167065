/* A call that is one small tile of plain values. Such a call spends its time on bookkeeping and not
 * on data. So its plan's links, offsets and sizes are looked up once, and kept for its next time.
 * Its steps run strictly in order, which needs no cursors, no zero-copy and no conversions. */
#ifndef MCCL_EXEC_SHORT_CALL_H
#define MCCL_EXEC_SHORT_CALL_H

#include "mccl/base/arguments.h"
#include "mccl/exec/call.h"
#include "transport/shm/arena.h"

struct short_operand {
  struct link *link; /* NULL unless the place is a peer */
  size_t offset;     /* in the place's buffer, in bytes */
  uint32_t bytes;
  int16_t peer;
  uint8_t place;
  bool is_accumulator;
};

struct short_step {
  const struct short_operand *sources, *local_sink; /* `local_sink` may be NULL. */
  const struct short_operand *peer_sinks, *end;     /* These follow the sources. */
  reduce_fn reduce;                                 /* NULL if the step only copies */
  struct reduce_job job;                            /* without its pointers */
  uint32_t bytes;                                   /* of what it writes */
};

struct short_call {
  struct call call; /* with the buffers of the latest call that passed the checks of arguments */
  size_t input_bytes, output_bytes;
  size_t own_bytes; /* the memory that this struct takes */
  int step_count;
  int previous_step; /* the first step that reads from the previous rank, or `step_count` */
  /* Its steps alone exchange signatures with both neighbours, and it needs no scratch memory. */
  bool is_repeatable;
  bool suits_zero_copy; /* So it is not short if peers can map its input. */
  struct short_step steps[];
};

struct executor;

/* Looks up the call that the executor is beginning. Returns NULL for lack of memory. Free the
 * result with `free`. */
struct short_call *short_call_make(const struct executor *executor);

/* Whether the call is short with these buffers too, and they would pass the checks of arguments.
 * For buffers that overlap, that depends only on their distance. */
static inline bool short_call_accepts(const struct short_call *known, const void *input,
                                      const void *output) {
  if ((!input && known->input_bytes > 0) || (!output && known->output_bytes > 0)) return false;
  if (known->suits_zero_copy && arena_holds(input)) return false;
  return !ranges_overlap(input, known->input_bytes, output, known->output_bytes) ||
         (uintptr_t)output - (uintptr_t)input ==
             (uintptr_t)known->call.output.base - (uintptr_t)known->call.input.base;
}

/* One run of a short call. */
struct short_run {
  const struct link_header *header;
  char *buffers[PLACE_SCRATCH + 1]; /* by place */
  struct reduce_source *sources;    /* with room for any step's */
  int steps_done;
  /* The source whose message is not the expected one, or NULL. The message stays in its link. */
  const struct short_operand *rejected;
};

/* Runs as many whole steps as it can. */
void short_call_advance(const struct short_call *known, struct short_run *run);

#endif
