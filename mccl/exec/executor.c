#include "mccl/exec/executor.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "mccl/base/arguments.h"
#include "mccl/base/error.h"
#include "mccl/exec/step.h"
#include "mccl/kernels/mx.h"

/* An output this large would only push the links' buffers out of the last-level cache. */
enum { STREAMING_BYTES = 8 << 20 };
/* Up to this size, no mode copies an ordinary buffer faster than the plain one. */
enum { CACHED_BYTES = 128 << 10 };
enum { STAGING_ALIGNMENT = 64 };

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
  };
  return executor->links ? mcclSuccess : error_no_memory();
}

void executor_free_buffers(struct executor *executor) {
  free(executor->scratch);
  free(executor->staging);
  executor->scratch = executor->staging = NULL;
  executor->scratch_bytes = 0;
}

void executor_free(struct executor *executor) {
  plan_cache_free(&executor->plans);
  ready_steps_free(&executor->ready);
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

static bool allocate_scratch(struct executor *executor, size_t bytes) {
  if (executor->scratch && bytes <= executor->scratch_bytes) return true;
  free(executor->scratch);
  executor->scratch = malloc(MAX(bytes, 1));
  executor->scratch_bytes = bytes;
  return executor->scratch != NULL;
}

static bool allocate_staging(struct executor *executor) {
  size_t bytes = executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes;
  if (!executor->staging)
    executor->staging = aligned_alloc(STAGING_ALIGNMENT, roundup(bytes, STAGING_ALIGNMENT));
  return executor->staging != NULL;
}

/* Makes the links, cursors and sources that a plan needs. */
static mcclResult_t allocate_for(struct executor *executor, const struct plan *plan) {
  bool linked = open_link(executor, executor->next) && open_link(executor, executor->previous);
  for (int i = 0; linked && i < plan->peer_count; i++) linked = open_link(executor, plan->peers[i]);
  if (!linked) return mcclSystemError;

  if (plan->step_count > executor->cursor_capacity) {
    size_t *cursors = realloc(executor->cursors, (size_t)plan->step_count * sizeof *cursors);
    if (!cursors) return error_no_memory();
    executor->cursors = cursors;
    executor->cursor_capacity = plan->step_count;
  }
  if (plan->most_sources > executor->source_capacity) {
    struct reduce_source *sources =
        realloc(executor->sources, (size_t)plan->most_sources * sizeof *sources);
    if (!sources) return error_no_memory();
    executor->sources = sources;
    executor->source_capacity = plan->most_sources;
  }
  return mcclSuccess;
}

static size_t accumulator_bytes_of(const struct call *call) {
  return call->kernel ? call->kernel->accumulator_bytes : call->element_bytes;
}

/* Puts the plan for this call among the recent ones. */
__attribute__((noinline)) static mcclResult_t choose_plan(struct executor *executor,
                                                          const struct call *call) {
  struct choice choice = choice_make(&executor->tuning, &executor->topology, &call->signature,
                                     call->element_bytes, accumulator_bytes_of(call));
  const struct plan *plan =
      plan_cache_add(&executor->plans, &executor->topology, &call->signature, choice);
  if (!plan) return error_no_memory();
  executor->run.plan = plan; /* The cache may have freed the last one. */
  mcclResult_t result = allocate_for(executor, plan);
  if (result != mcclSuccess) plan_cache_forget(&executor->plans, &call->signature);
  return result;
}

static void set_value_sizes(struct execution *run) {
  const struct call *call = run->call;
  size_t accumulator_bytes = accumulator_bytes_of(call);
  bool scaled = call->signature.op == OPERATOR_PRE_MUL_SUM;
  run->value_bytes[VALUE_INPUT] = scaled ? accumulator_bytes : call->element_bytes;
  run->value_bytes[VALUE_PARTIAL] = accumulator_bytes;
  run->value_bytes[VALUE_RESULT] = call->element_bytes;
}

static bool is_short(const struct executor *executor) {
  const struct execution *run = &executor->run;
  const struct call *call = run->call;
  size_t bytes = call->signature.count * run->value_bytes[VALUE_PARTIAL];
  bool is_copied =
      !step_suits_zero_copy(run) ||
      (executor->copies_cached_buffers &&
       MAX(call->input.total, call->output.total) * call->element_bytes <= CACHED_BYTES &&
       !arena_holds(call->input.base));
  return is_copied && bytes <= executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes &&
         !run->uneven && !run->by_round && run->slice.count == 1 && !call->codec &&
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

static mcclResult_t begin_staged(struct executor *executor, size_t block_elements) {
  struct execution *run = &executor->run;
  assert(run->slice.count == 1);
  run->zero_copy_input = run->zero_copy_output = false;
  memset(executor->cursors, 0, (size_t)run->plan->step_count * sizeof *executor->cursors);
  return allocate_scratch(executor, step_lay_out_slots(run, block_elements)) ? mcclSuccess
                                                                             : error_no_memory();
}

static size_t chunk_bytes(const struct executor *executor) {
  return executor->chunk_tiles * executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes;
}

static mcclResult_t begin_short(struct executor *executor, const struct recent_call *recent) {
  struct execution *run = &executor->run;
  if (!recent->short_call) {
    struct short_call *made = short_call_make(executor);
    if (!made) return error_no_memory();
    plan_cache_add_short_call(&executor->plans, made);
  }
  recent->short_call->call.input.base = run->call->input.base;
  recent->short_call->call.output.base = run->call->output.base;
  run->short_call = recent->short_call;
  run->first_unfinished = run->call->steps_done;
  return mcclSuccess;
}

mcclResult_t executor_begin(struct executor *executor, struct call *call, struct slice slice) {
  const struct recent_call *recent = plan_cache_entry(&executor->plans, &call->signature);
  if (!recent_call_is(recent, &call->signature)) {
    mcclResult_t result = choose_plan(executor, call);
    if (result != mcclSuccess) return result;
  }
  if (call->multiplier.address && slice.index == 0)
    memcpy(&call->multiplier.value, call->multiplier.address, call->element_bytes);

  struct execution *run = &executor->run;
  bool alone = executor->topology.ranks == 1;
  run->call = call;
  run->short_call = NULL;
  run->slice = slice;
  run->plan = recent->plan;
  run->first_unfinished = 0;
  run->by_round = call->signature.collective == COLLECTIVE_ALL_GATHER_SIGNAL;
  run->uneven = collective_is_uneven(call->signature.collective);
  run->signature_unsent = !alone && !run->plan->sends_to_next_first;
  run->previous_checked = alone;
  run->rounds_landed = 0;
  run->result = mcclInProgress;
  run->has_zero_copy_sends = run->has_no_copy_sends = false;
  set_value_sizes(run);
  if (run->plan->is_staged) return begin_staged(executor, recent->block_elements);
  if (run->plan->uses_scratch && !allocate_scratch(executor, chunk_bytes(executor)))
    return error_no_memory();
  if (is_short(executor)) return begin_short(executor, recent);
  assert(call->steps_done == 0); /* short_call_accepts must agree with is_short. */
  if (!allocate_staging(executor) || !ready_steps_reserve(&executor->ready, run->plan->step_count))
    return error_no_memory();
  choose_data_path(executor);
  cut_into_tiles(executor);
  ready_steps_begin(executor);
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

/* Returns a peer that has yet to read a zero-copy message of this rank, or -1. Each of the plan's
 * links is asked, because asking also makes the link progress. */
static int find_pending_reader(const struct executor *executor) {
  const struct plan *plan = executor->run.plan;
  int reader = -1;
  for (int i = 0; i < plan->peer_count; i++) {
    struct link *link = executor->links[plan->peers[i]];
    if (!link->zero_copy->reads_done(link)) reader = plan->peers[i];
  }
  return reader;
}

/* Returns a rank whose call failed while peers could still read its buffers, or -1. */
static int find_aborted_sender(const struct executor *executor) {
  atomic_int *zero_copy_aborted = executor->link_source.zero_copy_aborted;
  return zero_copy_aborted ? atomic_load_explicit(zero_copy_aborted, memory_order_relaxed) - 1 : -1;
}

bool executor_may_finish(const struct executor *executor) {
  atomic_thread_fence(memory_order_acquire);
  return find_aborted_sender(executor) < 0;
}

static bool is_complete(const struct executor *executor) {
  const struct execution *run = &executor->run;
  return run->first_unfinished == run->plan->step_count && run->previous_checked &&
         !run->signature_unsent && !run->has_zero_copy_sends && executor_may_finish(executor);
}

static void detach_buffers(struct executor *executor) {
  const struct plan *plan = executor->run.plan;
  for (int i = 0; i < plan->peer_count; i++) link_detach_buffers(executor->links[plan->peers[i]]);
  executor->run.has_no_copy_sends = false;
}

void executor_abandon(struct executor *executor) {
  if (executor->run.has_no_copy_sends) detach_buffers(executor);
  if (executor->run.has_zero_copy_sends) {
    *executor->link_source.zero_copy_aborted = executor->topology.rank + 1;
    /* Without this, the program's next writes to its buffer could become visible before the flag.
     * It pairs with the fence in executor_may_finish. */
    atomic_thread_fence(memory_order_seq_cst);
  }
  executor->run.has_zero_copy_sends = false;
}

/* Returns whether it ran any step. */
static bool advance_short(struct executor *executor) {
  struct execution *run = &executor->run;
  const struct call *call = run->call;
  int before = run->first_unfinished;
  struct short_run steps = {.header = &call->signature.header,
                            .buffers = {[PLACE_INPUT] = call->input.base,
                                        [PLACE_OUTPUT] = call->output.base,
                                        [PLACE_SCRATCH] = executor->scratch},
                            .sources = executor->sources,
                            .steps_done = before};
  short_call_advance(run->short_call, &steps);
  run->first_unfinished = steps.steps_done;
  run->previous_checked |= steps.steps_done > run->short_call->previous_step;
  struct link_message message;
  if (steps.rejected && link_peek(steps.rejected->link, &message))
    step_reject(executor, steps.rejected->peer, &call->signature, &message, steps.rejected->bytes);
  return steps.steps_done > before;
}

mcclResult_t executor_advance(struct executor *executor, bool *moved) {
  struct execution *run = &executor->run;
  if (run->signature_unsent) *moved |= send_signature(executor);
  if (!run->signature_unsent)
    *moved |= run->short_call        ? advance_short(executor)
              : run->plan->is_staged ? step_run_staged(executor)
                                     : ready_steps_advance(executor);
  if (!run->previous_checked && run->result == mcclInProgress)
    *moved |= step_check_previous(executor);
  if (run->has_zero_copy_sends && (!*moved || run->first_unfinished == run->plan->step_count))
    run->has_zero_copy_sends = find_pending_reader(executor) >= 0;
  if (run->result == mcclInProgress && is_complete(executor)) run->result = mcclSuccess;
  if (run->result != mcclInProgress && run->has_no_copy_sends) detach_buffers(executor);
  return run->result;
}

static int find_awaited_by_steps(const struct executor *executor) {
  const struct execution *run = &executor->run;
  if (run->plan->is_staged) return step_staged_awaited(executor);
  if (!run->short_call) return ready_steps_awaited(executor);
  int peer = -1;
  for (int s = run->first_unfinished; peer < 0 && s < run->plan->step_count; s++)
    peer = step_awaited(executor, &run->plan->steps[s]);
  return peer;
}

int executor_awaited(const struct executor *executor) {
  const struct execution *run = &executor->run;
  int aborted_sender = find_aborted_sender(executor);
  if (aborted_sender >= 0) return aborted_sender;
  if (run->signature_unsent) return executor->next;
  int peer = find_awaited_by_steps(executor);
  if (peer >= 0) return peer;
  if (!run->previous_checked) return executor->previous;
  return run->has_zero_copy_sends ? find_pending_reader(executor) : -1;
}
