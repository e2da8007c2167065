/* The data path of a staged plan. A slot holds a block in the form in which it travels, so a codec
 * converts it only on its way in and out. The slots that a step sends are one string of bytes,
 * which takes as many messages as it needs. The steps of a round move side by side, so that ranks
 * which all send more than a link holds cannot deadlock. */
#include <string.h>
#include <sys/param.h>

#include "mccl/exec/buffer_codec.h"
#include "mccl/exec/step.h"

enum { SLOT_ALIGNMENT = 64 };

/* The cursor of a step that has finished. */
static const size_t FINISHED = SIZE_MAX;

size_t step_lay_out_slots(struct execution *run, size_t block_elements) {
  run->tile_elements = block_elements;
  size_t bytes = 0;
  for (enum value_kind kind = 0; kind < VALUE_KIND_COUNT; kind++) {
    run->first_slot[kind] = roundup(bytes, SLOT_ALIGNMENT);
    run->slot_bytes[kind] = step_message_bytes(run, kind, block_elements);
    bytes = run->first_slot[kind] + (size_t)run->plan->slots[kind] * run->slot_bytes[kind];
  }
  return bytes;
}

static char *slot_address(const struct executor *executor, struct operand slots, int offset) {
  const struct execution *run = &executor->run;
  return executor->scratch + run->first_slot[slots.kind] +
         (size_t)(slots.index + offset) * run->slot_bytes[slots.kind];
}

/* Blocks of the input or the output. */
struct buffer_part {
  char *address; /* NULL if the layout has none */
  size_t count;
};

static struct buffer_part buffer_part_of(const struct execution *run, struct operand blocks) {
  const struct call *call = run->call;
  const struct block_layout *layout = blocks.place == PLACE_INPUT ? &call->input : &call->output;
  size_t start = (size_t)blocks.index * run->tile_elements;
  return (struct buffer_part){
      layout->base ? layout->base + start * call->element_bytes : NULL,
      MIN((size_t)(blocks.more + 1) * run->tile_elements, layout->total - start)};
}

/* A short block is padded with zeros, which are sent and reduced like the rest of its slot. */
static void load(struct executor *executor, struct operand block, struct operand slot) {
  const struct execution *run = &executor->run;
  const struct call *call = run->call;
  struct buffer_part part = buffer_part_of(run, block);
  char *address = slot_address(executor, slot, 0);
  if (part.count < run->tile_elements) memset(address, 0, run->slot_bytes[slot.kind]);
  if (call->codec)
    call->codec(&(struct codec_tile){.call = call,
                                     .sources = &(struct reduce_source){part.address, false},
                                     .source_count = 1,
                                     .count = part.count,
                                     .send_buffer = address});
  else if (call->signature.op == OPERATOR_PRE_MUL_SUM)
    reduce_scale(call->signature.type, address, part.address, &call->multiplier.value, part.count);
  else if (part.address)
    memcpy(address, part.address, part.count * call->element_bytes);
}

/* Has the codec turn the messages in `sources` into one block, or into the message for a slot. */
static void convert(struct executor *executor, int source_count, struct operand sink) {
  struct codec_tile tile = {.call = executor->run.call,
                            .sources = executor->sources,
                            .source_count = source_count,
                            .own_source = -1,
                            .reduces = source_count > 1,
                            .writes_output = sink.place == PLACE_OUTPUT,
                            .output_block = sink.index,
                            .count = executor->run.tile_elements};
  if (tile.writes_output) {
    struct buffer_part part = buffer_part_of(&executor->run, sink);
    tile.local = part.address;
    tile.count = part.count;
  } else {
    tile.send_buffer = slot_address(executor, sink, 0);
  }
  tile.call->codec(&tile);
}

static void store(struct executor *executor, struct operand slots, struct operand blocks) {
  const struct call *call = executor->run.call;
  if (!call->codec) {
    struct buffer_part part = buffer_part_of(&executor->run, blocks);
    if (part.address)
      memcpy(part.address, slot_address(executor, slots, 0), part.count * call->element_bytes);
    return;
  }
  for (int i = 0; i <= slots.more; i++) {
    executor->sources[0] = (struct reduce_source){slot_address(executor, slots, i), false};
    convert(executor, 1, output(blocks.index + i));
  }
}

static void reduce(struct executor *executor, const struct step *step,
                   const struct operand *sources) {
  const struct execution *run = &executor->run;
  const struct call *call = run->call;
  struct operand sink = sources[step->source_count];
  struct reduce_source *source = executor->sources;
  for (const struct operand *slots = sources; slots < sources + step->source_count; slots++)
    for (int i = 0; i <= slots->more; i++)
      *source++ = (struct reduce_source){slot_address(executor, *slots, i),
                                         run->value_bytes[slots->kind] != call->element_bytes};
  if (call->codec) {
    convert(executor, step->blocks, sink);
    return;
  }
  call->kernel->reduce(&(struct reduce_job){.result = sink.place == PLACE_SLOT
                                                          ? slot_address(executor, sink, 0)
                                                          : buffer_part_of(run, sink).address,
                                            .sources = executor->sources,
                                            .source_count = step->blocks,
                                            .count = run->tile_elements,
                                            .partial = step->kind == VALUE_PARTIAL,
                                            .ranks = executor->topology.ranks});
}

static void run_local_step(struct executor *executor, const struct step *step,
                           const struct operand *operands) {
  if (executor->run.tile_elements == 0) return;
  if (step->reduces)
    reduce(executor, step, operands);
  else if (operands->place == PLACE_INPUT)
    load(executor, operands[0], operands[1]);
  else
    store(executor, operands[0], operands[1]);
}

/* Copies `bytes` of a list of slots, from `offset` on, either to `outgoing` or from `incoming`. */
static void copy_slots(const struct executor *executor, const struct operand *slots, size_t offset,
                       size_t bytes, char *outgoing, const char *incoming) {
  size_t slot_bytes = executor->run.slot_bytes[slots->kind];
  for (size_t done = 0; done < bytes; slots++) {
    size_t length = (size_t)(slots->more + 1) * slot_bytes;
    if (offset >= length) {
      offset -= length;
      continue;
    }
    char *address = slot_address(executor, *slots, 0) + offset;
    length = MIN(length - offset, bytes - done);
    if (outgoing)
      memcpy(outgoing + done, address, length);
    else
      memcpy(address, incoming + done, length);
    done += length;
    offset = 0;
  }
}

static bool send_slots(struct executor *executor, const struct operand *slots, int peer,
                       size_t offset, size_t bytes) {
  struct link *link = executor->links[peer];
  void *send_buffer = link_reserve(link, bytes);
  if (!send_buffer) return false;
  copy_slots(executor, slots, offset, bytes, send_buffer, NULL);
  link_commit(link, &executor->run.call->signature.header, send_buffer, bytes);
  return true;
}

static bool receive_slots(struct executor *executor, const struct operand *slots, int peer,
                          size_t offset, size_t bytes) {
  struct link *link = executor->links[peer];
  struct link_message message;
  if (!link_peek(link, &message) ||
      !step_accepts(executor, peer, &executor->run.call->signature, &message, bytes))
    return false;
  copy_slots(executor, slots, offset, bytes, NULL, message.payload);
  link_release(link);
  return true;
}

/* Returns whether it moved. Empty slots still take one message. */
static bool advance_step(struct executor *executor, const struct step *step, size_t *cursor) {
  const struct operand *sources = &executor->run.plan->operands[step->first];
  const struct operand *sinks = sources + step->source_count;
  if (sources->place != PLACE_PEER && sinks->place != PLACE_PEER) {
    run_local_step(executor, step, sources);
    *cursor = FINISHED;
    return true;
  }
  size_t total = (size_t)step->blocks * executor->run.slot_bytes[step->kind];
  size_t message_bytes = executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes;
  size_t start = *cursor;
  while (*cursor != FINISHED) {
    size_t bytes = MIN(total - *cursor, message_bytes);
    if (sinks->place == PLACE_PEER
            ? !send_slots(executor, sources, sinks->index, *cursor, bytes)
            : !receive_slots(executor, sinks, sources->index, *cursor, bytes))
      break;
    *cursor = *cursor + bytes == total ? FINISHED : *cursor + bytes;
  }
  return *cursor != start;
}

static bool is_in_round(const struct execution *run, int s) {
  const struct step *steps = run->plan->steps;
  return s < run->plan->step_count && steps[s].round == steps[run->first_unfinished].round;
}

bool step_run_staged(struct executor *executor) {
  struct execution *run = &executor->run;
  bool moved = false;
  for (int s = run->first_unfinished; is_in_round(run, s) && run->result == mcclInProgress; s++) {
    if (executor->cursors[s] != FINISHED)
      moved |= advance_step(executor, &run->plan->steps[s], &executor->cursors[s]);
    if (s == run->first_unfinished && executor->cursors[s] == FINISHED) run->first_unfinished++;
  }
  return moved;
}

int step_staged_awaited(const struct executor *executor) {
  const struct execution *run = &executor->run;
  int peer = -1;
  for (int s = run->first_unfinished; peer < 0 && is_in_round(run, s); s++)
    if (executor->cursors[s] != FINISHED) peer = step_awaited(executor, &run->plan->steps[s]);
  return peer;
}
