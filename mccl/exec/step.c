#include "mccl/exec/step.h"

#include <string.h>

#include "mccl/base/error.h"
#include "mccl/exec/buffer_codec.h"

/* One tile of one step, on its way from sources to sinks. */
struct step_tile {
  size_t number;
  size_t start, count; /* elements, within the step's block */
  size_t bytes;        /* of what it writes */
  union signature signature;
};

/* A message with another sequence number shows only that ranks disagree somewhere. In that case two
 * neighbours on the ring disagree too, and their error can name the two calls that should have
 * matched. So this rank waits for that error. */
static bool report_mismatch(struct executor *executor, int peer, const union signature *mine,
                            const union signature *theirs) {
  if (mine->sequence != theirs->sequence) return false;
  executor->run.result = signature_raise_mismatch(executor->topology.rank, mine, peer, theirs);
  return false;
}

void step_reject(struct executor *executor, int peer, const union signature *expected,
                 const struct link_message *message, size_t expected_bytes) {
  struct execution *run = &executor->run;
  const union signature theirs = {.header = *message->header};
  if (theirs.signature_only && !run->previous_checked && peer == executor->previous)
    return; /* step_check_previous will take it */
  if (memcmp(&theirs.header, &expected->header, sizeof expected->header) != 0)
    report_mismatch(executor, peer, expected, &theirs);
  else
    run->result = error_raise(mcclInternalError, "rank %d sent %zu bytes where %zu were expected",
                              peer, message->bytes, expected_bytes);
}

bool step_check_previous(struct executor *executor) {
  struct execution *run = &executor->run;
  struct link *link = executor->links[executor->previous];
  struct link_message message;
  if (!link_peek(link, &message)) return false;
  const union signature *mine = &run->call->signature;
  const union signature theirs = {.header = *message.header};
  if (!signature_same_call(mine, &theirs) || (!run->uneven && mine->count != theirs.count))
    return report_mismatch(executor, executor->previous, mine, &theirs);
  if (theirs.signature_only) link_release(link);
  run->previous_checked = true;
  return true;
}

static char *local_address(const struct executor *executor, struct operand operand,
                           const struct step_tile *tile) {
  const struct call *call = executor->run.call;
  if (operand.place == PLACE_SCRATCH)
    return executor->scratch + tile->number % executor->chunk_tiles *
                                   executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes;
  const struct block_layout *layout = operand.place == PLACE_INPUT ? &call->input : &call->output;
  if (tile->count == 0 || !layout->base) return layout->base;
  size_t element = layout_block(layout, operand.index).offset + tile->start;
  return layout->base + element * call->element_bytes;
}

/* `destination`, unless NULL, is where the payload is about to be copied. */
static bool peek_source(struct executor *executor, struct operand operand,
                        const struct step_tile *tile, void *destination,
                        struct reduce_source *source) {
  struct execution *run = &executor->run;
  struct link *link = executor->links[operand.index];
  struct link_message message;
  if (!(destination && link->zero_copy
            ? link->zero_copy->peek_into(link, &message, destination, tile->bytes)
            : link_peek(link, &message))) {
    if (link->wakes) run->blocked_on = &link->reader;
    return false;
  }
  if (!step_accepts(executor, operand.index, &tile->signature, &message,
                    step_message_bytes(run, operand.kind, tile->count)))
    return false;
  size_t element_bytes = run->value_bytes[operand.kind];
  *source = (struct reduce_source){message.payload, element_bytes != run->call->element_bytes};
  return true;
}

static bool gather_sources(struct executor *executor, const struct step *step,
                           const struct operand *operands, const struct step_tile *tile,
                           char *local_sink) {
  for (int i = 0; i < step->source_count; i++) {
    struct reduce_source *source = &executor->sources[i];
    if (operands[i].place != PLACE_PEER)
      *source = (struct reduce_source){local_address(executor, operands[i], tile),
                                       operands[i].place == PLACE_SCRATCH};
    else if (!peek_source(executor, operands[i], tile, step->reduces ? NULL : local_sink, source))
      return false;
  }
  return true;
}

static void scale_input(struct executor *executor, const struct step *step,
                        const struct operand *operands, const struct step_tile *tile) {
  const struct call *call = executor->run.call;
  for (int i = 0; i < step->source_count; i++) {
    if (operands[i].place != PLACE_INPUT) continue;
    reduce_scale(call->signature.type, executor->staging, executor->sources[i].data,
                 &call->multiplier.value, tile->count);
    executor->sources[i] = (struct reduce_source){executor->staging, true};
  }
}

/* The places into which a step can write its value. */
struct targets {
  char *local; /* its one local sink, if any */
  void *last_send_buffer;
  bool in_output;  /* `local` is in the output buffer, and so outlives the tile */
  bool needs_copy; /* some link cannot send straight from the caller's buffer */
};

static bool can_read_in_place(const struct executor *executor, const struct link *link,
                              size_t bytes) {
  return link->no_copy || (link->zero_copy && executor->link_source.zero_copy_aborted &&
                           bytes >= MIN_ZERO_COPY_BYTES);
}

static bool reserve_sinks(struct executor *executor, const struct operand *sinks, int count,
                          const struct step_tile *tile, struct targets *targets) {
  for (int i = 0; i < count; i++) {
    if (sinks[i].place != PLACE_PEER) {
      targets->local = local_address(executor, sinks[i], tile);
      targets->in_output = sinks[i].place == PLACE_OUTPUT;
      continue;
    }
    struct link *link = executor->links[sinks[i].index];
    targets->needs_copy |= !can_read_in_place(executor, link, tile->bytes);
    targets->last_send_buffer = link_reserve(link, tile->bytes);
    if (targets->last_send_buffer) continue;
    if (link->wakes) executor->run.blocked_on = &link->writer;
    return false;
  }
  return true;
}

/* Reduces straight into a sink. That is the local one, unless it is written with streaming stores:
 * the links are about to read the value, and should find it in the cache. For the same reason, a
 * value that will be streamed to peers is first made in the staging buffer. */
static const void *reduce(struct executor *executor, const struct step *step,
                          const struct step_tile *tile, const struct targets *targets,
                          bool streaming) {
  bool into_link = targets->last_send_buffer && (!targets->local || streaming);
  void *send_buffer =
      executor->run.streams_to_peers ? executor->staging : targets->last_send_buffer;
  struct reduce_job job = {.result = into_link ? send_buffer : targets->local,
                           .sources = executor->sources,
                           .source_count = step->source_count,
                           .count = tile->count,
                           .partial = step->kind == VALUE_PARTIAL,
                           .streaming = streaming && !into_link,
                           .ranks = executor->topology.ranks};
  executor->run.call->kernel->reduce(&job);
  return job.result;
}

static void store(char *local, const void *value, size_t bytes, bool streaming) {
  if (!local || bytes == 0) return;
  if (streaming)
    reduce_copy_streaming(local, value, bytes);
  else
    memcpy(local, value, bytes);
}

static void pass_to_peers(struct executor *executor, const struct operand *sinks, int count,
                          const struct step_tile *tile, const void *value, bool zero_copy) {
  for (int i = 0; i < count; i++) {
    if (sinks[i].place != PLACE_PEER) continue;
    struct link *link = executor->links[sinks[i].index];
    if (!zero_copy && executor->run.streams_to_peers) {
      void *send_buffer = link_reserve(link, tile->bytes);
      reduce_copy_streaming(send_buffer, value, tile->bytes);
      link_commit(link, &tile->signature.header, send_buffer, tile->bytes);
    } else if (!zero_copy) {
      link_commit(link, &tile->signature.header, value, tile->bytes);
    } else if (link->no_copy) {
      link->no_copy->send_no_copy(link, &tile->signature.header, value, tile->bytes);
      executor->run.has_no_copy_sends = true;
    } else {
      link->zero_copy->send_zero_copy(link, &tile->signature.header, value, tile->bytes);
      executor->run.has_zero_copy_sends = true;
    }
  }
}

static void deliver(struct executor *executor, const struct step *step,
                    const struct operand *sources, const struct step_tile *tile,
                    const struct targets *targets) {
  const struct execution *run = &executor->run;
  bool copies_input = sources->place == PLACE_INPUT && !(step->reduces && run->call->kernel);
  bool can_skip_copy = targets->last_send_buffer && !targets->needs_copy && tile->bytes > 0;
  bool zero_copy_input = can_skip_copy && copies_input && run->zero_copy_input;
  bool zero_copy_output =
      can_skip_copy && !copies_input && targets->in_output && run->zero_copy_output;
  bool streaming = run->streaming && step->kind == VALUE_RESULT && !zero_copy_output;

  const void *value = executor->sources[0].data;
  if (step->reduces && run->call->kernel && tile->count > 0)
    value = reduce(executor, step, tile, targets, streaming);
  bool zero_copy = zero_copy_input || zero_copy_output;
  char *unstored = targets->local == value ? NULL : targets->local;
  /* Send before storing, unless peers will read the output, or the value is in a link's buffer,
   * which a commit gives away, or one pass can do both. */
  if (zero_copy_output || value == targets->last_send_buffer) {
    store(unstored, value, tile->bytes, streaming);
    unstored = NULL;
  } else if (unstored && targets->last_send_buffer && tile->bytes >= MIN_COPY_TWICE_BYTES &&
             !zero_copy && !run->streams_to_peers) {
    reduce_copy_twice(targets->last_send_buffer, unstored, value, tile->bytes, streaming);
    value = targets->last_send_buffer;
    unstored = NULL;
  }
  if (targets->last_send_buffer)
    pass_to_peers(executor, sources + step->source_count, step->sink_count, tile,
                  zero_copy_output ? targets->local : value, zero_copy);
  store(unstored, value, tile->bytes, streaming);
}

/* Returns the message for the peers. */
static const void *convert(const struct executor *executor, const struct step *step,
                           const struct operand *sources, const struct step_tile *tile,
                           const struct targets *targets) {
  struct codec_tile converted = {.call = executor->run.call,
                                 .sources = executor->sources,
                                 .source_count = step->source_count,
                                 .own_source = -1,
                                 .reduces = step->reduces,
                                 .writes_output = targets->in_output,
                                 .output_block = step->extent.index,
                                 .start = tile->start,
                                 .count = tile->count,
                                 .local = targets->local,
                                 .send_buffer = targets->last_send_buffer};
  for (int i = 0; i < step->source_count; i++)
    if (sources[i].place == PLACE_INPUT) converted.own_source = i;
  return converted.call->codec(&converted);
}

bool step_try(struct executor *executor, const struct step *step, size_t number) {
  const struct execution *run = &executor->run;
  const struct call *call = run->call;
  size_t length = step_length(call, step);
  struct element_range slice = slice_of_block(run->slice, length);
  size_t done = number * run->tile_elements;
  if (number > 0 && done >= slice.count) return true;

  size_t start = slice.offset + done;
  size_t count = slice.count - done < run->tile_elements ? slice.count - done : run->tile_elements;
  struct step_tile tile = {number, start, count, step_message_bytes(run, step->kind, count),
                           run->call->signature};
  if (run->uneven) tile.signature.count = length;
  const struct operand *sources = &run->plan->operands[step->first];
  const struct operand *sinks = sources + step->source_count;
  struct targets targets = {0};
  if (!reserve_sinks(executor, sinks, step->sink_count, &tile, &targets)) return false;
  if (!gather_sources(executor, step, sources, &tile, call->codec ? NULL : targets.local))
    return false;

  if (call->signature.op == OPERATOR_PRE_MUL_SUM && count > 0)
    scale_input(executor, step, sources, &tile);
  if (call->codec && count > 0) {
    const void *value = convert(executor, step, sources, &tile, &targets);
    pass_to_peers(executor, sinks, step->sink_count, &tile, value, false);
  } else {
    deliver(executor, step, sources, &tile, &targets);
  }
  for (int i = 0; i < step->source_count; i++)
    if (sources[i].place == PLACE_PEER) link_release(executor->links[sources[i].index]);
  return true;
}

int step_awaited(const struct executor *executor, const struct step *step) {
  size_t tile_bytes = executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes;
  const struct operand *operands = &executor->run.plan->operands[step->first];
  for (int i = 0; i < step->source_count + step->sink_count; i++) {
    if (operands[i].place != PLACE_PEER) continue;
    struct link *link = executor->links[operands[i].index];
    struct link_message message;
    bool ready =
        i < step->source_count ? link_peek(link, &message) : link_reserve(link, tile_bytes) != NULL;
    if (!ready) return operands[i].index;
  }
  return -1;
}
