#include "mccl/exec/executor.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "mccl/base/arguments.h"
#include "mccl/base/error.h"
#include "mccl/exec/step.h"
#include "mccl/kernels/mx.h"

/* An output this large would only push the links' buffers out of the last-level cache. */
enum { STREAMING_BYTES = 8 << 20 };
enum { STAGING_ALIGNMENT = 64 };

#define ALGORITHM_FUNCTION(name) name,
static const algorithm_fn algorithms[ALGORITHM_COUNT] = {ALGORITHMS(ALGORITHM_FUNCTION)};

mcclResult_t executor_init(struct executor *executor, const struct topology *topology,
                           const struct tuning *tuning, struct link_source link_source) {
  *executor = (struct executor){
      .topology = *topology,
      .tuning = *tuning,
      .chunk_tiles = tuning->capacity[CHANNEL_COLLECTIVE].messages / 2,
      .next = topology_neighbour(topology, 1),
      .previous = topology_neighbour(topology, -1),
      .link_source = link_source,
      .links = calloc((size_t)topology->ranks, sizeof(struct link *)),
      .sources = calloc((size_t)topology->ranks, sizeof(struct reduce_source)),
  };
  return executor->links && executor->sources ? mcclSuccess : error_no_memory();
}

void executor_free_buffers(struct executor *executor) {
  free(executor->scratch);
  free(executor->staging);
  executor->scratch = executor->staging = NULL;
}

void executor_free(struct executor *executor) {
  for (int algorithm = 0; algorithm < ALGORITHM_COUNT; algorithm++) {
    struct plan **plans = executor->plans[algorithm];
    for (int root = 0; plans && root < executor->topology.ranks; root++) plan_free(plans[root]);
    free(plans);
  }
  free(executor->links);
  free(executor->cursors);
  free(executor->sources);
  executor_free_buffers(executor);
}

static bool open_link(struct executor *executor, int peer) {
  if (peer == executor->topology.rank || executor->links[peer]) return true;
  struct link_source *source = &executor->link_source;
  executor->links[peer] = source->open(source->context, peer, CHANNEL_COLLECTIVE);
  return executor->links[peer] != NULL;
}

static bool allocate_scratch(struct executor *executor) {
  size_t tiles = topology_has_two_levels(&executor->topology) ? executor->chunk_tiles : 1;
  if (!executor->scratch)
    executor->scratch = malloc(tiles * executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes);
  return executor->scratch != NULL;
}

static bool allocate_staging(struct executor *executor) {
  size_t bytes = executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes;
  if (!executor->staging)
    executor->staging = aligned_alloc(STAGING_ALIGNMENT, roundup(bytes, STAGING_ALIGNMENT));
  return executor->staging != NULL;
}

/* Makes the links and cursors that a plan needs. */
static mcclResult_t allocate_for(struct executor *executor, const struct plan *plan) {
  bool linked = open_link(executor, executor->next) && open_link(executor, executor->previous);
  for (int i = 0; linked && i < plan->operand_count; i++)
    if (plan->operands[i].place == PLACE_PEER)
      linked = open_link(executor, plan->operands[i].index);
  if (!linked) return mcclSystemError;

  if (plan->step_count <= executor->cursor_capacity) return mcclSuccess;
  size_t *cursors = realloc(executor->cursors, (size_t)plan->step_count * sizeof *cursors);
  if (!cursors) return error_no_memory();
  executor->cursors = cursors;
  executor->cursor_capacity = plan->step_count;
  return mcclSuccess;
}

__attribute__((cold)) static mcclResult_t make_plan(struct executor *executor,
                                                    enum algorithm algorithm, int root) {
  struct plan ***plans = &executor->plans[algorithm];
  if (!*plans) *plans = calloc((size_t)executor->topology.ranks, sizeof(struct plan *));
  struct topology topology = executor->topology;
  topology.root = root;
  struct plan *plan = *plans ? plan_build(algorithms[algorithm], &topology) : NULL;
  if (!plan) return error_no_memory();
  mcclResult_t result = allocate_for(executor, plan);
  if (result == mcclSuccess)
    (*plans)[root] = plan;
  else
    plan_free(plan);
  return result;
}

static void set_value_sizes(struct execution *run) {
  const struct call *call = run->call;
  size_t accumulator_bytes = call->kernel ? call->kernel->accumulator_bytes : call->element_bytes;
  bool scaled = call->signature.op == OPERATOR_PRE_MUL_SUM;
  run->value_bytes[VALUE_INPUT] = scaled ? accumulator_bytes : call->element_bytes;
  run->value_bytes[VALUE_PARTIAL] = accumulator_bytes;
  run->value_bytes[VALUE_RESULT] = call->element_bytes;
}

static bool is_short(const struct executor *executor) {
  const struct execution *run = &executor->run;
  const struct call *call = run->call;
  size_t bytes = call->signature.count * run->value_bytes[VALUE_PARTIAL];
  return bytes < MIN_ZERO_COPY_BYTES &&
         bytes <= executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes && !run->uneven &&
         !run->by_round && run->slice.count == 1 && !call->codec &&
         call->signature.op != OPERATOR_PRE_MUL_SUM;
}

/* A tile has the same number of elements in every step, so the widest type decides how many. */
static void cut_into_tiles(struct executor *executor) {
  struct execution *run = &executor->run;
  const struct call *call = run->call;
  size_t tile_bytes = executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes;
  run->tile_elements = tile_bytes >> __builtin_ctzll(run->value_bytes[VALUE_PARTIAL]);
  if (call->signature.wire)
    run->tile_elements =
        tile_bytes / mx_encoded_bytes(call->signature.wire, MX_GROUP_ELEMENTS) * MX_GROUP_ELEMENTS;

  size_t longest = 0;
  for (int s = 0; s < run->plan->step_count; s++) {
    size_t length = slice_of_block(run->slice, step_length(call, &run->plan->steps[s])).count;
    if (length > longest) longest = length;
    executor->cursors[s] = 0;
  }
  run->tiles = longest <= run->tile_elements ? 1 : (longest - 1) / run->tile_elements + 1;
}

static void choose_data_path(struct executor *executor) {
  struct execution *run = &executor->run;
  const struct call *call = run->call;
  size_t output_bytes = call->output.total * call->element_bytes;
  bool in_place = ranges_overlap(call->input.base, call->input.total * call->element_bytes,
                                 call->output.base, output_bytes);
  run->streaming = output_bytes >= STREAMING_BYTES && call->input.base != call->output.base;
  run->streams_to_peers = false;
  run->zero_copy_output = !run->by_round;
  run->zero_copy_input = run->zero_copy_output &&
                         !(in_place && run->plan->overwrites_input_early) &&
                         call->signature.op != OPERATOR_PRE_MUL_SUM;
}

mcclResult_t executor_begin(struct executor *executor, struct call *call, struct slice slice) {
  enum algorithm algorithm =
      tuning_choose(&executor->tuning, &executor->topology, &call->signature, call->element_bytes);
  int root = call->signature.root;
  if (!executor->plans[algorithm] || !executor->plans[algorithm][root]) {
    mcclResult_t result = make_plan(executor, algorithm, root);
    if (result != mcclSuccess) return result;
  }
  if (call->multiplier.address && slice.index == 0)
    memcpy(&call->multiplier.value, call->multiplier.address, call->element_bytes);

  struct execution *run = &executor->run;
  bool alone = executor->topology.ranks == 1;
  run->call = call;

  run->slice = slice;
  run->plan = executor->plans[algorithm][root];
  run->first_unfinished = 0;
  run->by_round = call->signature.collective == COLLECTIVE_ALL_GATHER_SIGNAL;
  run->uneven = collective_is_uneven(call->signature.collective);
  run->signature_unsent = !alone && !run->plan->sends_to_next_first;
  run->previous_checked = alone;
  run->rounds_landed = 0;
  run->result = mcclInProgress;
  run->has_zero_copy_sends = run->has_no_copy_sends = false;
  if (run->plan->uses_scratch && !allocate_scratch(executor)) return error_no_memory();
  set_value_sizes(run);
  run->is_short = is_short(executor);
  if (run->is_short) return mcclSuccess;
  if (!allocate_staging(executor)) return error_no_memory();
  choose_data_path(executor);
  cut_into_tiles(executor);
  return mcclSuccess;
}

mcclResult_t executor_begin_like(struct executor *executor, const struct executor *first,
                                 int index) {
  struct execution *run = &executor->run;
  mcclResult_t result =
      executor_begin(executor, first->run.call, (struct slice){index, first->run.slice.count});
  run->zero_copy_input = first->run.zero_copy_input;
  run->zero_copy_output = first->run.zero_copy_output;
  run->streams_to_peers = first->run.streams_to_peers;
  return result;
}

void executor_set_copy_mode(struct executor *executor, enum copy_mode mode) {
  struct execution *run = &executor->run;
  run->zero_copy_input &= mode == COPY_ZERO || mode == COPY_ZERO_INPUT;
  run->zero_copy_output &= mode == COPY_ZERO;
  /* A pre-multiplied sum needs the staging buffer for its scaled input. */
  run->streams_to_peers = (mode == COPY_STREAMING || mode == COPY_ZERO_INPUT) &&
                          run->call->signature.op != OPERATOR_PRE_MUL_SUM;
}

/* Sends the next rank a message with only the call's signature. That is needed where the plan sends
 * it nothing, or only after a wait. */
static bool send_signature(struct executor *executor) {
  struct link *link = executor->links[executor->next];
  void *send_buffer = link_reserve(link, 0);
  if (!send_buffer) return false;
  union signature signature = executor->run.call->signature;
  signature.signature_only = true;
  link_commit(link, &signature.header, send_buffer, 0);
  executor->run.signature_unsent = false;
  return true;
}

/* Steps that share a queue use it in turn. Returns whether this step's predecessors on all its
 * queues have finished their chunk. */
static bool has_turn(const struct executor *executor, int s, size_t tile) {
  const struct plan *plan = executor->run.plan;
  const struct step *step = &plan->steps[s];
  size_t chunk_start = tile < executor->chunk_tiles ? 0 : tile - tile % executor->chunk_tiles;
  size_t chunk_end = chunk_start + executor->chunk_tiles;
  if (chunk_end > executor->run.tiles) chunk_end = executor->run.tiles;
  for (int i = 0; i < step->source_count + step->sink_count; i++) {
    int before = plan->operands[step->first + i].after;
    if (executor->cursors[before] < (before < s ? chunk_end : chunk_start)) return false;
  }
  return true;
}

static void retire_finished_steps(struct executor *executor) {
  struct execution *run = &executor->run;
  const struct plan *plan = run->plan;
  int s = run->first_unfinished;
  for (; s < plan->step_count && executor->cursors[s] == run->tiles; s++)
    if (run->by_round)
      run->rounds_landed +=
          s + 1 == plan->step_count || plan->steps[s + 1].round != plan->steps[s].round;
  run->first_unfinished = s;
}

__attribute__((noinline)) static bool advance_steps(struct executor *executor) {
  struct execution *run = &executor->run;
  const struct step *steps = run->plan->steps;
  size_t earlier_rounds_at = run->tiles; /* the least cursor in them */
  size_t least = run->tiles;
  bool moved = false;
  for (int s = run->first_unfinished; s < run->plan->step_count; s++) {
    if (s > 0 && steps[s].round != steps[s - 1].round) {
      if (least == 0 || (run->by_round && s > run->first_unfinished)) break;
      earlier_rounds_at = least;
    }
    size_t tile = executor->cursors[s];
    if (tile < earlier_rounds_at && has_turn(executor, s, tile) &&
        step_try(executor, &steps[s], tile)) {
      executor->cursors[s] = ++tile;
      moved = true;
    }
    if (run->result != mcclInProgress) break;
    if (tile < least) least = tile;
  }
  retire_finished_steps(executor);
  return moved;
}

/* Returns a peer that has yet to read a zero-copy message of this rank, or -1. Every link is asked,
 * because asking also makes the link progress. */
static int find_pending_reader(const struct executor *executor) {
  int reader = -1;
  for (int peer = 0; peer < executor->topology.ranks; peer++) {
    struct link *link = executor->links[peer];
    if (link && !link->zero_copy->reads_done(link)) reader = peer;
  }
  return reader;
}

/* Returns a rank whose call failed while peers could still read its buffers, or -1. */
static int find_aborted_sender(const struct executor *executor) {
  atomic_int *zero_copy_aborted = executor->link_source.zero_copy_aborted;
  return zero_copy_aborted ? atomic_load_explicit(zero_copy_aborted, memory_order_relaxed) - 1 : -1;
}

static bool is_complete(const struct executor *executor) {
  const struct execution *run = &executor->run;
  if (run->first_unfinished < run->plan->step_count || !run->previous_checked ||
      run->signature_unsent || run->has_zero_copy_sends)
    return false;
  /* A sender whose call failed may have reused its buffer while this rank read it. The call then
   * stays unfinished until the communicator reports that rank's failure. */
  atomic_thread_fence(memory_order_acquire);
  return find_aborted_sender(executor) < 0;
}

static void detach_buffers(struct executor *executor) {
  for (int peer = 0; peer < executor->topology.ranks; peer++) {
    struct link *link = executor->links[peer];
    if (link) link_detach_buffers(link);
  }
  executor->run.has_no_copy_sends = false;
}

void executor_abandon(struct executor *executor) {
  if (executor->run.has_no_copy_sends) detach_buffers(executor);
  if (executor->run.has_zero_copy_sends) {
    *executor->link_source.zero_copy_aborted = executor->topology.rank + 1;
    /* Without this, the program's next writes to its buffer could become visible before the flag.
     * It pairs with the fence in is_complete. */
    atomic_thread_fence(memory_order_seq_cst);
  }
  executor->run.has_zero_copy_sends = false;
}

mcclResult_t executor_advance(struct executor *executor, bool *moved) {
  struct execution *run = &executor->run;
  if (run->signature_unsent) *moved |= send_signature(executor);
  if (!run->signature_unsent)
    *moved |= run->is_short ? step_run_short(executor) : advance_steps(executor);
  if (!run->previous_checked && run->result == mcclInProgress)
    *moved |= step_check_previous(executor);
  if (run->has_zero_copy_sends && (!*moved || run->first_unfinished == run->plan->step_count))
    run->has_zero_copy_sends = find_pending_reader(executor) >= 0;
  if (run->result == mcclInProgress && is_complete(executor)) run->result = mcclSuccess;
  if (run->result != mcclInProgress && run->has_no_copy_sends) detach_buffers(executor);
  return run->result;
}

int executor_awaited(const struct executor *executor) {
  const struct execution *run = &executor->run;
  int aborted_sender = find_aborted_sender(executor);
  if (aborted_sender >= 0) return aborted_sender;
  if (run->signature_unsent) return executor->next;
  /* Only the step in the earliest chunk is sure to wait for a peer and not for another step. */
  int first = run->first_unfinished;
  for (int s = first + 1; s < run->plan->step_count && !run->by_round && !run->is_short; s++)
    if (executor->cursors[s] / executor->chunk_tiles <
        executor->cursors[first] / executor->chunk_tiles)
      first = s;
  for (int s = first; s < run->plan->step_count; s++) {
    if (!run->is_short && executor->cursors[s] == run->tiles) continue;
    int peer = step_awaited(executor, &run->plan->steps[s]);
    if (peer >= 0) return peer;
  }
  if (!run->previous_checked) return executor->previous;
  return run->has_zero_copy_sends ? find_pending_reader(executor) : -1;
}
