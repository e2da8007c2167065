#include "mccl/exec/short_call.h"

#include <stdlib.h>
#include <string.h>

#include "mccl/exec/step.h"

static struct short_operand look_up(const struct executor *executor, struct operand operand,
                                    size_t count) {
  const struct call *call = executor->run.call;
  size_t element_bytes = executor->run.value_bytes[operand.kind];
  struct short_operand found = {.bytes = (uint32_t)(count * element_bytes),
                                .place = operand.place,
                                .is_accumulator = element_bytes != call->element_bytes};
  if (operand.place == PLACE_PEER) {
    found.link = executor->links[operand.index];
    found.peer = operand.index;
  } else if (operand.place != PLACE_SCRATCH) {
    const struct block_layout *layout = operand.place == PLACE_INPUT ? &call->input : &call->output;
    found.offset = layout_block(layout, operand.index).offset * call->element_bytes;
  }
  return found;
}

/* Fills in a step and its operands, of which a local sink comes last. */
static void look_up_step(const struct executor *executor, struct short_call *known, int s,
                         struct short_operand *operands) {
  const struct execution *run = &executor->run;
  const struct step *step = &run->plan->steps[s];
  size_t count = step_length(run->call, step);
  struct short_step *made = &known->steps[s];
  struct short_operand *next = operands + step->first;
  *made = (struct short_step){.sources = next,
                              .peer_sinks = next + step->source_count,
                              .job = {.source_count = step->source_count,
                                      .count = count,
                                      .partial = step->kind == VALUE_PARTIAL,
                                      .ranks = executor->topology.ranks},
                              .bytes = (uint32_t)(count * run->value_bytes[step->kind])};
  if (step->reduces && run->call->kernel && count > 0) made->reduce = run->call->kernel->reduce;

  int end = step->first + step->source_count + step->sink_count;
  for (int i = step->first; i < end; i++) {
    struct short_operand found = look_up(executor, run->plan->operands[i], count);
    bool is_source = i < step->first + step->source_count;
    if (is_source && found.link && found.peer == executor->previous && s < known->previous_step)
      known->previous_step = s;
    if (is_source || found.link) {
      *next++ = found;
    } else {
      operands[end - 1] = found;
      made->local_sink = &operands[end - 1];
    }
  }
  made->end = next;
}

struct short_call *short_call_make(const struct executor *executor) {
  const struct plan *plan = executor->run.plan;
  const struct call *call = executor->run.call;
  size_t bytes = sizeof(struct short_call) + (size_t)plan->step_count * sizeof(struct short_step) +
                 (size_t)plan->operand_count * sizeof(struct short_operand);
  struct short_call *known = malloc(bytes);
  if (!known) return NULL;
  *known = (struct short_call){.call = *call,
                               .input_bytes = call->input.total * call->element_bytes,
                               .output_bytes = call->output.total * call->element_bytes,
                               .own_bytes = bytes,
                               .suits_zero_copy = step_suits_zero_copy(&executor->run),
                               .step_count = plan->step_count,
                               .previous_step = plan->step_count};
  for (int s = 0; s < plan->step_count; s++)
    look_up_step(executor, known, s, (struct short_operand *)(known->steps + plan->step_count));
  known->is_repeatable =
      plan->sends_to_next_first && known->previous_step < plan->step_count && !plan->uses_scratch;
  return known;
}

/* An empty buffer may be NULL, to which not even 0 may be added. */
static inline char *local_address(const struct short_run *run,
                                  const struct short_operand *operand) {
  char *buffer = run->buffers[operand->place];
  return operand->offset == 0 ? buffer : buffer + operand->offset;
}

static inline bool gather_sources(const struct short_step *step, struct short_run *run) {
  struct reduce_source *gathered = run->sources;
  for (const struct short_operand *source = step->sources; source < step->peer_sinks; source++) {
    struct link_message message;
    if (!source->link) {
      message.payload = local_address(run, source);
    } else if (!link_peek(source->link, &message)) {
      return false;
    } else if (memcmp(message.header, run->header, sizeof *run->header) != 0 ||
               message.bytes != source->bytes) {
      run->rejected = source;
      return false;
    }
    *gathered++ = (struct reduce_source){message.payload, source->is_accumulator};
  }
  return true;
}

static inline bool try_step(const struct short_step *step, struct short_run *run) {
  if (!gather_sources(step, run)) return false;
  void *send_buffer = NULL;
  for (const struct short_operand *sink = step->peer_sinks; sink < step->end; sink++)
    if (!(send_buffer = link_reserve(sink->link, step->bytes))) return false;

  char *local = step->local_sink ? local_address(run, step->local_sink) : NULL;
  const void *value = run->sources[0].data;
  if (step->reduce) {
    struct reduce_job job = step->job;
    job.sources = run->sources;
    value = job.result = local ? local : send_buffer;
    step->reduce(&job);
  } else if (step->bytes >= MIN_COPY_TWICE_BYTES && send_buffer && local && local != value) {
    reduce_copy_twice(send_buffer, local, value, step->bytes, false);
    value = send_buffer;
    local = NULL;
  }
  for (const struct short_operand *sink = step->peer_sinks; sink < step->end; sink++)
    link_commit(sink->link, run->header, value, step->bytes);
  if (local && local != value && step->bytes > 0) memcpy(local, value, step->bytes);
  for (const struct short_operand *source = step->sources; source < step->peer_sinks; source++)
    if (source->link) link_release(source->link);
  return true;
}

void short_call_advance(const struct short_call *known, struct short_run *run) {
  int s = run->steps_done;
  while (s < known->step_count && try_step(&known->steps[s], run)) s++;
  run->steps_done = s;
}
