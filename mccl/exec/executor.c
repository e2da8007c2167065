#include "mccl/exec/executor.h"

#include <stdlib.h>
#include <string.h>

#include "mccl/base/arguments.h"
#include "mccl/base/error.h"
#include "mccl/exec/step.h"
#include "mccl/kernels/mx.h"

/* An output this large would only push the links' buffers out of the last-level cache. */
enum { STREAMING_BYTES = 8 << 20 };
enum { STAGE_ALIGNMENT = 64 };

#define ALGORITHM_FUNCTION(name) name,
static const algorithm_fn algorithms[ALGORITHM_COUNT] = {ALGORITHMS(ALGORITHM_FUNCTION)};

mcclResult_t executor_init(struct executor *executor, const struct topology *topology,
                           const struct tuning *tuning, struct link_source link_source) {
  struct link_capacity capacity = tuning->capacity[CHANNEL_COLLECTIVE];
  size_t chunk_tiles = capacity.messages / 2;
  size_t stage_bytes =
      (capacity.message_bytes + STAGE_ALIGNMENT - 1) / STAGE_ALIGNMENT * STAGE_ALIGNMENT;
  *executor = (struct executor){
      .topology = *topology,
      .tuning = *tuning,
      .chunk_tiles = chunk_tiles,
      .next = topology_neighbour(topology, 1),
      .previous = topology_neighbour(topology, -1),
      .link_source = link_source,
      .links = calloc((size_t)topology->ranks, sizeof(struct link *)),
      .sources = calloc((size_t)topology->ranks, sizeof(struct reduce_source)),
      .scratch =
          malloc((topology_has_two_levels(topology) ? chunk_tiles : 1) * capacity.message_bytes),
      .stage = aligned_alloc(STAGE_ALIGNMENT, stage_bytes),
  };
  bool complete = executor->links && executor->sources && executor->scratch && executor->stage;
  return complete ? mcclSuccess : error_no_memory();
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
  free(executor->scratch);
  free(executor->stage);
}

static bool open_link(struct executor *executor, int peer) {
  if (peer == executor->topology.rank || executor->links[peer]) return true;
  struct link_source *source = &executor->link_source;
  executor->links[peer] = source->open(source->context, peer, CHANNEL_COLLECTIVE);
  return executor->links[peer] != NULL;
}

/* Makes the links and cursors that a plan needs, so that running it allocates nothing. */
static mcclResult_t provide_for(struct executor *executor, const struct plan *plan) {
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
  mcclResult_t result = provide_for(executor, plan);
  if (result == mcclSuccess)
    (*plans)[root] = plan;
  else
    plan_free(plan);
  return result;
}

static void choose_forms(struct execution *run) {
  const struct call *call = run->call;
  size_t wide_bytes = call->kernel ? call->kernel->wide_bytes : call->element_bytes;
  bool scaled = call->signature.op == OPERATOR_PRE_MUL_SUM;
  run->form_bytes[FORM_CONTRIBUTION] = scaled ? wide_bytes : call->element_bytes;
  run->form_bytes[FORM_PARTIAL] = wide_bytes;
  run->form_bytes[FORM_RESULT] = call->element_bytes;
}

static bool is_short(const struct executor *executor) {
  const struct execution *run = &executor->run;
  const struct call *call = run->call;
  size_t bytes = call->signature.count * run->form_bytes[FORM_PARTIAL];
  return bytes < LEAST_LOAN_BYTES &&
         bytes <= executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes && !run->uneven &&
         !run->by_round && !call->codec && call->signature.op != OPERATOR_PRE_MUL_SUM;
}

/* A tile has the same elements in every step, so the widest form decides how many. */
static void cut_into_tiles(struct executor *executor) {
  struct execution *run = &executor->run;
  const struct call *call = run->call;
  size_t tile_bytes = executor->tuning.capacity[CHANNEL_COLLECTIVE].message_bytes;
  run->tile_elements = tile_bytes >> __builtin_ctzll(run->form_bytes[FORM_PARTIAL]);
  if (call->signature.wire)
    run->tile_elements =
        tile_bytes / mx_encoded_bytes(call->signature.wire, MX_GROUP_ELEMENTS) * MX_GROUP_ELEMENTS;

  size_t longest = 0;
  for (int s = 0; s < run->plan->step_count; s++) {
    size_t length = step_length(call, &run->plan->steps[s]);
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
  run->lends_output = !run->by_round;
  run->lends_input = run->lends_output && !(in_place && run->plan->overtakes_peers) &&
                     call->signature.op != OPERATOR_PRE_MUL_SUM;
}

mcclResult_t executor_begin(struct executor *executor, struct call *call) {
  enum algorithm algorithm = tuning_choose(&executor->tuning, &executor->topology, call);
  int root = call->signature.root;
  if (!executor->plans[algorithm] || !executor->plans[algorithm][root]) {
    mcclResult_t result = make_plan(executor, algorithm, root);
    if (result != mcclSuccess) return result;
  }
  if (call->multiplier.address)
    memcpy(&call->multiplier.value, call->multiplier.address, call->element_bytes);

  struct execution *run = &executor->run;
  bool alone = executor->topology.ranks == 1;
  run->call = call;
  run->plan = executor->plans[algorithm][root];
  run->first_unfinished = 0;
  run->by_round = call->signature.collective == COLLECTIVE_ALL_GATHER_SIGNAL;
  run->uneven = collective_is_uneven(call->signature.collective);
  run->owes_greeting = !alone && !run->plan->greets_next;
  run->heard_previous = alone;
  run->rounds_landed = 0;
  run->result = mcclInProgress;
  run->has_loans = run->has_holds = false;
  choose_forms(run);
  run->is_short = is_short(executor);
  if (run->is_short) return mcclSuccess;
  choose_data_path(executor);
  cut_into_tiles(executor);
  return mcclSuccess;
}

void executor_set_copy_mode(struct executor *executor, enum copy_mode way) {
  struct execution *run = &executor->run;
  run->lends_input &= way == COPY_ZERO || way == COPY_ZERO_INPUT;
  run->lends_output &= way == COPY_ZERO;
  /* A pre-multiplied sum has the stage for itself. */
  run->streams_to_peers = (way == COPY_STREAMING || way == COPY_ZERO_INPUT) &&
                          run->call->signature.op != OPERATOR_PRE_MUL_SUM;
}

/* Shows the next rank which call this is, where the plan would not, or not at once. */
static bool greet(struct executor *executor) {
  struct link *link = executor->links[executor->next];
  void *room = link_reserve(link, 0);
  if (!room) return false;
  union signature greeting = executor->run.call->signature;
  greeting.is_greeting = true;
  link_commit(link, &greeting.header, room, 0);
  executor->run.owes_greeting = false;
  return true;
}

/* Whether each step that has one of this step's queues before it has finished with it. */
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

/* A peer that still needs what this rank has lent, or -1. Every link is asked, as that moves it on.
 */
static int find_debtor(const struct executor *executor) {
  int debtor = -1;
  for (int peer = 0; peer < executor->topology.ranks; peer++) {
    struct link *link = executor->links[peer];
    if (link && !link->zero_copy->reads_done(link)) debtor = peer;
  }
  return debtor;
}

/* A rank that has taken back what it had lent, or -1. */
static int find_defaulter(const struct executor *executor) {
  atomic_int *zero_copy_aborted = executor->link_source.zero_copy_aborted;
  return zero_copy_aborted ? atomic_load_explicit(zero_copy_aborted, memory_order_relaxed) - 1 : -1;
}

static bool is_complete(const struct executor *executor) {
  const struct execution *run = &executor->run;
  if (run->first_unfinished < run->plan->step_count || !run->heard_previous || run->owes_greeting ||
      run->has_loans)
    return false;
  /* What was read from a rank that gave up may have been rubbish. It has failed or left. */
  atomic_thread_fence(memory_order_acquire);
  return find_defaulter(executor) < 0;
}

static void end_holds(struct executor *executor) {
  for (int peer = 0; peer < executor->topology.ranks; peer++) {
    struct link *link = executor->links[peer];
    if (link) link_detach_buffers(link);
  }
  executor->run.has_holds = false;
}

void executor_abandon(struct executor *executor) {
  if (executor->run.has_holds) end_holds(executor);
  if (executor->run.has_loans)
    *executor->link_source.zero_copy_aborted = executor->topology.rank + 1;
  executor->run.has_loans = false;
}

mcclResult_t executor_advance(struct executor *executor, bool *moved) {
  struct execution *run = &executor->run;
  if (run->owes_greeting) *moved |= greet(executor);
  if (!run->owes_greeting)
    *moved |= run->is_short ? step_run_short(executor) : advance_steps(executor);
  if (!run->heard_previous && run->result == mcclInProgress) *moved |= step_hear_previous(executor);
  if (run->has_loans && (!*moved || run->first_unfinished == run->plan->step_count))
    run->has_loans = find_debtor(executor) >= 0;
  if (run->result == mcclInProgress && is_complete(executor)) run->result = mcclSuccess;
  if (run->result != mcclInProgress && run->has_holds) end_holds(executor);
  return run->result;
}

int executor_awaited(const struct executor *executor) {
  const struct execution *run = &executor->run;
  int defaulter = find_defaulter(executor);
  if (defaulter >= 0) return defaulter;
  if (run->owes_greeting) return executor->next;
  /* Only the step that is first in the order of chunks is sure to wait for a peer alone. */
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
  if (!run->heard_previous) return executor->previous;
  return run->has_loans ? find_debtor(executor) : -1;
}
