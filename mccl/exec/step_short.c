/* The fast path for a call that is one small tile of plain values. Such a call spends its time on
 * bookkeeping and not on data. Its steps run strictly in order, which needs no cursors, no
 * zero-copy and no conversions. */
#include <string.h>

#include "mccl/exec/step.h"

static inline char *local_address(const struct executor *executor, struct operand operand) {
  const struct call *call = executor->run.call;
  if (operand.place == PLACE_SCRATCH) return executor->scratch;
  const struct block_layout *layout = operand.place == PLACE_INPUT ? &call->input : &call->output;
  size_t offset = layout_block(layout, operand.index).offset;
  return offset == 0 ? layout->base : layout->base + offset * call->element_bytes;
}

static inline bool try_step(struct executor *executor, const struct step *step) {
  const struct execution *run = &executor->run;
  const struct call *call = run->call;
  const struct operand *sources = &run->plan->operands[step->first];
  const struct operand *sinks = sources + step->source_count;
  const struct operand *end = sinks + step->sink_count;
  size_t count = step_length(call, step);
  size_t bytes = count * run->value_bytes[step->kind];

  for (int i = 0; i < step->source_count; i++) {
    size_t element_bytes = run->value_bytes[sources[i].kind];
    struct link_message message;
    if (sources[i].place != PLACE_PEER)
      message.payload = local_address(executor, sources[i]);
    else if (!link_peek(executor->links[sources[i].index], &message) ||
             !step_accepts(executor, sources[i].index, &run->call->signature, &message,
                           count * element_bytes))
      return false;
    executor->sources[i] =
        (struct reduce_source){message.payload, element_bytes != call->element_bytes};
  }
  char *local = NULL;
  void *send_buffer = NULL;
  for (const struct operand *sink = sinks; sink < end; sink++) {
    if (sink->place != PLACE_PEER)
      local = local_address(executor, *sink);
    else if (!(send_buffer = link_reserve(executor->links[sink->index], bytes)))
      return false;
  }

  const void *value = executor->sources[0].data;
  if (step->reduces && call->kernel && count > 0) {
    struct reduce_job job = {.result = local ? local : send_buffer,
                             .sources = executor->sources,
                             .source_count = step->source_count,
                             .count = count,
                             .partial = step->kind == VALUE_PARTIAL,
                             .ranks = executor->topology.ranks};
    call->kernel->reduce(&job);
    value = job.result;
  }
  for (const struct operand *sink = sinks; send_buffer && sink < end; sink++)
    if (sink->place == PLACE_PEER)
      link_commit(executor->links[sink->index], &run->call->signature.header, value, bytes);
  if (local && local != value && bytes > 0) memcpy(local, value, bytes);
  for (const struct operand *source = sources; source < sinks; source++)
    if (source->place == PLACE_PEER) link_release(executor->links[source->index]);
  return true;
}

bool step_run_short(struct executor *executor) {
  struct execution *run = &executor->run;
  int first = run->first_unfinished;
  int s = first;
  while (s < run->plan->step_count && try_step(executor, &run->plan->steps[s])) s++;
  run->first_unfinished = s;
  return s > first;
}
