#include "mccl/exec/step.h"

#include <string.h>

#include "mccl/base/error.h"
#include "mccl/exec/buffer_codec.h"
#include "mccl/kernels/mx.h"

/* One tile of one step, on its way from sources to sinks. */
struct tile {
  size_t number;
  size_t start, count; /* elements, within the step's block */
  size_t bytes;        /* of what it writes */
  union signature signature;
};

static size_t message_bytes(const struct execution *run, enum form form, size_t count) {
  mcclMxFormat_t wire = run->call->signature.wire;
  return wire ? mx_encoded_bytes(wire, count) : count * run->form_bytes[form];
}

/* A message of another call only shows that ranks disagree somewhere. Two neighbours on the ring
 * then do, and their error shows the two calls that should have matched, so wait for that. */
static bool refuse(struct executor *executor, int peer, const union signature *mine,
                   const union signature *theirs) {
  if (mine->sequence != theirs->sequence) return false;
  executor->run.result = signature_raise_mismatch(executor->topology.rank, mine, peer, theirs);
  return false;
}

void step_reject(struct executor *executor, int peer, const union signature *due,
                 const struct link_message *message, size_t due_bytes) {
  struct execution *run = &executor->run;
  const union signature theirs = {.header = *message->header};
  if (theirs.is_greeting && !run->heard_previous && peer == executor->previous)
    return; /* step_hear_previous will take it */
  if (memcmp(&theirs.header, &due->header, sizeof due->header) != 0)
    refuse(executor, peer, due, &theirs);
  else
    run->result = error_raise(mcclInternalError, "rank %d sent %zu bytes where %zu were due", peer,
                              message->bytes, due_bytes);
}

bool step_hear_previous(struct executor *executor) {
  struct execution *run = &executor->run;
  struct link *link = executor->links[executor->previous];
  struct link_message message;
  if (!link_peek(link, &message)) return false;
  const union signature *mine = &run->call->signature;
  const union signature theirs = {.header = *message.header};
  if (!signature_same_call(mine, &theirs) || (!run->uneven && mine->count != theirs.count))
    return refuse(executor, executor->previous, mine, &theirs);
  if (theirs.is_greeting) link_release(link);
  run->heard_previous = true;
  return true;
}

static char *local_address(const struct executor *executor, struct operand operand,
                           const struct tile *tile) {
  const struct call *call = executor->run.call;
  if (operand.place == PLACE_SCRATCH)
    return executor->scratch + tile->number % executor->chunk_tiles *
                                   executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes;
  const struct layout *layout = operand.place == PLACE_INPUT ? &call->input : &call->output;
  if (tile->count == 0 || !layout->base) return layout->base;
  size_t element = layout_block(layout, operand.index).offset + tile->start;
  return layout->base + element * call->element_bytes;
}

/* `destination`, unless NULL, is where the payload is about to be copied. */
static bool peek_source(struct executor *executor, struct operand operand, const struct tile *tile,
                        void *destination, struct reduce_source *source) {
  struct execution *run = &executor->run;
  struct link *link = executor->links[operand.index];
  struct link_message message;
  if (!(destination && link->zero_copy
            ? link->zero_copy->peek_into(link, &message, destination, tile->bytes)
            : link_peek(link, &message)))
    return false;
  if (!step_accepts(executor, operand.index, &tile->signature, &message,
                    message_bytes(run, operand.form, tile->count)))
    return false;
  size_t element_bytes = run->form_bytes[operand.form];
  *source = (struct reduce_source){message.payload, element_bytes != run->call->element_bytes};
  return true;
}

static bool gather_sources(struct executor *executor, const struct step *step,
                           const struct operand *operands, const struct tile *tile,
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
                        const struct operand *operands, const struct tile *tile) {
  const struct call *call = executor->run.call;
  for (int i = 0; i < step->source_count; i++) {
    if (operands[i].place != PLACE_INPUT) continue;
    reduce_scale(call->signature.type, executor->stage, executor->sources[i].data,
                 &call->multiplier.value, tile->count);
    executor->sources[i] = (struct reduce_source){executor->stage, true};
  }
}

/* Where a step's value is made, and which of its sinks are there. */
struct targets {
  char *local; /* its one local sink, if any */
  void *last_room;
  bool in_output;  /* `local` is, and so outlasts the tile */
  bool needs_copy; /* for a link that can neither lend nor hold */
};

static bool can_read_in_place(const struct executor *executor, const struct link *link,
                              size_t bytes) {
  return link->no_copy ||
         (link->zero_copy && executor->link_source.zero_copy_aborted && bytes >= LEAST_LOAN_BYTES);
}

static bool reserve_sinks(struct executor *executor, const struct operand *sinks, int count,
                          const struct tile *tile, struct targets *targets) {
  for (int i = 0; i < count; i++) {
    if (sinks[i].place != PLACE_PEER) {
      targets->local = local_address(executor, sinks[i], tile);
      targets->in_output = sinks[i].place == PLACE_OUTPUT;
      continue;
    }
    struct link *link = executor->links[sinks[i].index];
    targets->needs_copy |= !can_read_in_place(executor, link, tile->bytes);
    targets->last_room = link_reserve(link, tile->bytes);
    if (!targets->last_room) return false;
  }
  return true;
}

/* Folds straight into a sink: the local one, unless that would bypass the cache from which the
 * links are about to read. What is streamed to peers is read from the cache too. */
static const void *reduce(struct executor *executor, const struct step *step,
                          const struct tile *tile, const struct targets *targets, bool streaming) {
  bool into_link = targets->last_room && (!targets->local || streaming);
  void *room = executor->run.streams_to_peers ? executor->stage : targets->last_room;
  struct reduce_job job = {.result = into_link ? room : targets->local,
                           .sources = executor->sources,
                           .source_count = step->source_count,
                           .count = tile->count,
                           .partial = step->form == FORM_PARTIAL,
                           .streaming = streaming && !into_link,
                           .ranks = executor->topology.ranks};
  executor->run.call->kernel->reduce(&job);
  return job.result;
}

static void store(char *local, const void *value, size_t bytes, bool streaming) {
  if (!local || local == value || bytes == 0) return;
  if (streaming)
    reduce_copy_streaming(local, value, bytes);
  else
    memcpy(local, value, bytes);
}

static void pass_to_peers(struct executor *executor, const struct operand *sinks, int count,
                          const struct tile *tile, const void *value, bool lends) {
  for (int i = 0; i < count; i++) {
    if (sinks[i].place != PLACE_PEER) continue;
    struct link *link = executor->links[sinks[i].index];
    if (!lends && executor->run.streams_to_peers) {
      void *room = link_reserve(link, tile->bytes);
      reduce_copy_streaming(room, value, tile->bytes);
      link_commit(link, &tile->signature.header, room, tile->bytes);
    } else if (!lends) {
      link_commit(link, &tile->signature.header, value, tile->bytes);
    } else if (link->no_copy) {
      link->no_copy->send_no_copy(link, &tile->signature.header, value, tile->bytes);
      executor->run.has_holds = true;
    } else {
      link->zero_copy->send_zero_copy(link, &tile->signature.header, value, tile->bytes);
      executor->run.has_loans = true;
    }
  }
}

static void deliver(struct executor *executor, const struct step *step,
                    const struct operand *sources, const struct tile *tile,
                    const struct targets *targets) {
  const struct execution *run = &executor->run;
  bool copies_input = sources->place == PLACE_INPUT && !(step->reduces && run->call->kernel);
  bool worth_a_loan = targets->last_room && !targets->needs_copy && tile->bytes > 0;
  bool lends_input = worth_a_loan && copies_input && run->lends_input;
  bool lends_output = worth_a_loan && !copies_input && targets->in_output && run->lends_output;
  bool streaming = run->streaming && step->form == FORM_RESULT && !lends_output;

  const void *value = executor->sources[0].data;
  if (step->reduces && run->call->kernel && tile->count > 0)
    value = reduce(executor, step, tile, targets, streaming);
  /* Peers come first, unless they will read the output, or a commit would take the value away. */
  bool stores_first = lends_output || value == targets->last_room;
  if (stores_first) store(targets->local, value, tile->bytes, streaming);
  if (targets->last_room)
    pass_to_peers(executor, sources + step->source_count, step->sink_count, tile,
                  lends_output ? targets->local : value, lends_input || lends_output);
  if (!stores_first) store(targets->local, value, tile->bytes, streaming);
}

bool step_try(struct executor *executor, const struct step *step, size_t number) {
  const struct execution *run = &executor->run;
  const struct call *call = run->call;
  size_t length = step_length(call, step);
  size_t start = number * run->tile_elements;
  if (number > 0 && start >= length) return true;

  size_t count = length - start < run->tile_elements ? length - start : run->tile_elements;
  struct tile tile = {number, start, count, message_bytes(run, step->form, count), call->signature};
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
    const void *value = call->codec(&(struct codec_tile){
        call, step, sources, executor->sources, start, count, targets.local, targets.last_room});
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
