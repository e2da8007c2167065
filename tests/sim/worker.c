#include "tests/sim/worker.h"

#include <string.h>

#include "mccl/base/error.h"
#include "mccl/exec/executor.h"
#include "mccl/plan/topology.h"
#include "tests/sim/dice.h"
#include "tests/sim/require.h"

struct worker {
  const struct program *program;
  struct executor executor;
  int finished_calls;
  bool running;
  struct call call;
  struct element_range *blocks;
  char *memory[2];
};

enum {
  DIVIDED_INPUT = 1, /* into a block for each rank */
  DIVIDED_OUTPUT = 2,
  ROOT_INPUT = 4, /* only the root has one */
  ROOT_OUTPUT = 8,
  REDUCES = 16,
};

static const unsigned TRAITS[] = {
    [COLLECTIVE_ALL_REDUCE] = REDUCES,
    [COLLECTIVE_REDUCE] = REDUCES | ROOT_OUTPUT,
    [COLLECTIVE_REDUCE_SCATTER] = REDUCES | DIVIDED_INPUT,
    [COLLECTIVE_REDUCE_SCATTER_V] = REDUCES | DIVIDED_INPUT,
    [COLLECTIVE_BROADCAST] = ROOT_INPUT,
    [COLLECTIVE_ALL_GATHER] = DIVIDED_OUTPUT,
    [COLLECTIVE_ALL_GATHER_V] = DIVIDED_OUTPUT,
    [COLLECTIVE_ALL_GATHER_SIGNAL] = DIVIDED_OUTPUT,
    [COLLECTIVE_SPLIT] = DIVIDED_OUTPUT,
    [COLLECTIVE_GATHER] = DIVIDED_OUTPUT | ROOT_OUTPUT,
    [COLLECTIVE_GATHER_V] = DIVIDED_OUTPUT | ROOT_OUTPUT,
    [COLLECTIVE_SCATTER] = DIVIDED_INPUT | ROOT_INPUT,
    [COLLECTIVE_SCATTER_V] = DIVIDED_INPUT | ROOT_INPUT,
    [COLLECTIVE_ALL_TO_ALL] = DIVIDED_INPUT | DIVIDED_OUTPUT,
    [COLLECTIVE_ALL_TO_ALL_V] = DIVIDED_INPUT | DIVIDED_OUTPUT,
    [COLLECTIVE_BARRIER] = 0,
};

static bool has(const struct planned_call *planned, unsigned traits) {
  return TRAITS[planned->collective] & traits;
}

static struct planned_call draw_call(uint64_t *random, int ranks, size_t most_count) {
  struct planned_call call = {.collective = COLLECTIVE_ALL_REDUCE, .seed = draw(random)};
  if (!one_in(random, 4))
    call.collective = 1 + draw_below(random, sizeof TRAITS / sizeof *TRAITS - 1);
  if (has(&call, DIVIDED_INPUT | DIVIDED_OUTPUT)) most_count = most_count / ranks + 1;
  call.count = one_in(random, 2) ? draw_between(random, 1, most_count) - 1 : most_count;
  if (call.collective == COLLECTIVE_BARRIER) call.count = 0;
  if (has(&call, ROOT_INPUT | ROOT_OUTPUT)) call.root = draw_below(random, ranks);
  call.narrow = ranks <= 16 && one_in(random, 4);
  call.in_place = call.collective != COLLECTIVE_ALL_TO_ALL_V && one_in(random, 2);
  return call;
}

struct program program_draw(uint64_t *random, int ranks, size_t most_count) {
  struct program program = {.ranks = ranks, .call_count = 1 + draw_below(random, MOST_CALLS)};
  program.algorithm =
      DRAW_ONE_OF(random, ALGORITHM_AUTO, ALGORITHM_AUTO, ALGORITHM_RING, ALGORITHM_MESH);
  program.first_sequence = UINT32_MAX - draw_below(random, MOST_CALLS);
  for (int i = 0; i < program.call_count; i++)
    program.calls[i] = draw_call(random, ranks, most_count);
  return program;
}

void program_print(const struct program *program) {
  printf("%d ranks, algorithm %s", program->ranks, settings_algorithm_name(program->algorithm));
  for (int r = 0; program->leaders && r < program->ranks; r++)
    printf("%s %d", r ? "" : ", on the hosts of ranks", program->leaders[r]);
  printf("\n");
  for (int channel = 0; channel < CHANNEL_COUNT && program->capacity[channel].messages; channel++)
    printf("channel %d: %u messages of %u bytes\n", channel, program->capacity[channel].messages,
           program->capacity[channel].message_bytes);
  for (int i = 0; i < program->call_count; i++) {
    const struct planned_call *call = &program->calls[i];
    printf("call %d: %s, count %zu, %s, root %d%s\n", i, collective_name(call->collective),
           call->count, call->narrow ? "bfloat16" : "uint32", call->root,
           call->in_place ? ", in place" : "");
  }
}

/* Names what rank `from` contributes to rank `to`. */
static uint64_t block_seed(const struct planned_call *planned, int from, int to) {
  return draw_at(draw_at(planned->seed, from), has(planned, DIVIDED_INPUT) ? to : 0);
}

static size_t block_count(const struct planned_call *planned, int from, int to) {
  if (!collective_is_uneven(planned->collective) || planned->count == 0) return planned->count;
  uint64_t random = block_seed(planned, has(planned, DIVIDED_OUTPUT) ? from : 0, to);
  return one_in(&random, 4) ? 0 : draw_between(&random, 1, planned->count);
}

/* Ranks whose contributions to one rank are summed. */
struct terms {
  int first, end, to;
};

static struct terms only(int from, int to) { return (struct terms){from, from + 1, to}; }

static uint32_t scramble(size_t index) {
  uint32_t bits = (uint32_t)index * 0x9e3779b1U;
  return bits ^ bits >> 15;
}

/* A contribution is factor * scramble(index) + offset, so a sum has that form too. */
static void write_uint32(const struct planned_call *planned, struct terms terms, size_t start,
                         size_t count, uint32_t *values) {
  uint32_t factor = 0, offset = 0;
  for (int from = terms.first; from < terms.end; from++) {
    uint64_t seed = block_seed(planned, from, terms.to);
    factor += (uint32_t)seed | 1;
    offset += seed >> 32;
  }
  for (size_t i = 0; i < count; i++) values[i] = factor * scramble(start + i) + offset;
}

/* The sum of sixteen contributions below 16 is exact in the 8 significant bits of a bfloat16. */
static void write_bfloat16(const struct planned_call *planned, struct terms terms, size_t start,
                           size_t count, uint16_t *values) {
  memset(values, 0, count * sizeof *values);
  for (int from = terms.first; from < terms.end; from++) {
    uint32_t factor = (uint32_t)block_seed(planned, from, terms.to) | 1;
    for (size_t i = 0; i < count; i++) values[i] += factor * scramble(start + i + 1) >> 28;
  }
  for (size_t i = 0; i < count; i++) {
    union {
      float value;
      uint32_t bits;
    } wide = {values[i]};
    values[i] = wide.bits >> 16;
  }
}

static void write_sum(const struct planned_call *planned, struct terms terms, size_t start,
                      size_t count, void *values) {
  if (planned->narrow)
    write_bfloat16(planned, terms, start, count, values);
  else
    write_uint32(planned, terms, start, count, values);
}

static const struct planned_call *current(const struct worker *worker) {
  return &worker->program->calls[worker->finished_calls];
}

static struct block_layout lay_out(const struct worker *worker, bool is_output) {
  const struct planned_call *planned = current(worker);
  int rank = worker->executor.topology.rank, ranks = worker->program->ranks;
  struct block_layout layout = {0};
  if (rank != planned->root && has(planned, is_output ? ROOT_OUTPUT : ROOT_INPUT)) return layout;
  if (!has(planned, is_output ? DIVIDED_OUTPUT : DIVIDED_INPUT)) {
    layout.total = block_count(planned, rank, rank);
    layout.stride = (layout.total / ranks / 64 + (layout.total % (64 * ranks) > 0)) * 64;
    return layout;
  }
  struct element_range *blocks = worker->blocks + is_output * ranks;
  for (int other = 0; other < ranks; other++) {
    size_t count = block_count(planned, is_output ? other : rank, is_output ? rank : other);
    blocks[other] = (struct element_range){layout.total, count};
    layout.total += count;
  }
  layout.stride = planned->count;
  layout.blocks = collective_is_uneven(planned->collective) ? blocks : NULL;
  return layout;
}

static char *block_address(const struct call *call, const struct block_layout *layout, int block) {
  return layout->base + layout_block(layout, block).offset * call->element_bytes;
}

static void provide_memory(struct worker *worker) {
  struct call *call = &worker->call;
  const struct planned_call *planned = current(worker);
  bool output_is_larger = call->output.total > call->input.total;
  struct block_layout *larger = output_is_larger ? &call->output : &call->input;
  struct block_layout *smaller = output_is_larger ? &call->input : &call->output;
  larger->base = worker->memory[0] = allocate(larger->total, call->element_bytes);
  if (!planned->in_place || smaller->total == 0) {
    smaller->base = worker->memory[1] = allocate(smaller->total, call->element_bytes);
    return;
  }
  int rank = worker->executor.topology.rank;
  smaller->base = block_address(call, larger, smaller->total < larger->total ? rank : WHOLE);
}

static void begin(struct worker *worker) {
  const struct planned_call *planned = current(worker);
  mcclDataType_t type = planned->narrow ? mcclBfloat16 : mcclUint32;
  struct call *call = &worker->call;
  *call = (struct call){
      .signature = {.sequence = worker->program->first_sequence + worker->finished_calls,
                    .collective = planned->collective,
                    .type = type,
                    .root = planned->root,
                    .count = collective_is_uneven(planned->collective) ? 0 : planned->count},
      .input = lay_out(worker, false),
      .output = lay_out(worker, true),
      .element_bytes = planned->narrow ? 2 : 4,
      .kernel = has(planned, REDUCES) ? reduce_find(type, mcclSum) : NULL};
  provide_memory(worker);
  bool divided = has(planned, DIVIDED_INPUT);
  for (int to = 0; to < (divided ? worker->program->ranks : 1); to++) {
    int block = divided ? to : WHOLE;
    write_sum(planned, only(worker->executor.topology.rank, to), 0,
              layout_block(&call->input, block).count, block_address(call, &call->input, block));
  }
  REQUIRE(executor_begin(&worker->executor, call, (struct slice){0, 1}) == mcclSuccess, "%s",
          error_message());
  worker->running = true;
}

static void check_block(const struct worker *worker, int block, struct terms terms) {
  enum { STRETCH = 4096 };
  const struct call *call = &worker->call;
  const char *actual = block_address(call, &call->output, block);
  size_t total = layout_block(&call->output, block).count, each = call->element_bytes;
  uint32_t expected[STRETCH];
  for (size_t start = 0; start < total; start += STRETCH) {
    size_t count = total - start < STRETCH ? total - start : STRETCH;
    write_sum(current(worker), terms, start, count, expected);
    REQUIRE(memcmp(actual + start * each, expected, count * each) == 0,
            "rank %d has a wrong result in call %d, %s, within elements %zu to %zu of block %d",
            terms.to, worker->finished_calls, collective_name(call->signature.collective), start,
            start + count - 1, block);
  }
}

static void finish(struct worker *worker) {
  const struct planned_call *planned = current(worker);
  int rank = worker->executor.topology.rank, ranks = worker->program->ranks;
  if (has(planned, DIVIDED_OUTPUT))
    for (int from = 0; from < ranks; from++) check_block(worker, from, only(from, rank));
  else if (has(planned, REDUCES))
    check_block(worker, WHOLE, (struct terms){0, ranks, rank});
  else
    check_block(worker, WHOLE, only(planned->root, rank));
  for (int i = 0; i < 2; i++) {
    free(worker->memory[i]);
    worker->memory[i] = NULL;
  }
  worker->running = false;
  worker->finished_calls++;
}

static struct topology make_shape(const struct program *program, int rank) {
  int *leaders = allocate(program->ranks, sizeof *leaders);
  for (int r = 0; r < program->ranks; r++) leaders[r] = program->leaders ? program->leaders[r] : r;
  struct topology topology;
  REQUIRE(topology_init(&topology, rank, program->ranks, leaders), "no memory for a shape");
  free(leaders);
  return topology;
}

struct worker *worker_create(const struct program *program, int rank, struct link_source links) {
  struct topology topology = make_shape(program, rank);
  struct tuning tuning = tuning_compute(&topology, program->algorithm, 0, false);
  for (int channel = 0; channel < CHANNEL_COUNT; channel++)
    if (program->capacity[channel].messages) tuning.capacity[channel] = program->capacity[channel];
  if (program->round_cost_bytes) tuning.round_cost_bytes = program->round_cost_bytes;
  struct worker *worker = allocate(1, sizeof *worker);
  worker->program = program;
  worker->blocks = allocate(2 * program->ranks, sizeof *worker->blocks);
  REQUIRE(executor_init(&worker->executor, &topology, &tuning, links) == mcclSuccess, "%s",
          error_message());
  return worker;
}

void worker_free(struct worker *worker) {
  struct topology topology = worker->executor.topology;
  executor_free(&worker->executor);
  topology_free(&topology);
  free(worker->blocks);
  free(worker);
}

const struct link_capacity *worker_capacity(const struct worker *worker) {
  return worker->executor.tuning.capacity;
}

int worker_finished_calls(const struct worker *worker) { return worker->finished_calls; }

bool worker_is_done(const struct worker *worker) {
  return worker->finished_calls == worker->program->call_count;
}

bool worker_step(struct worker *worker) {
  if (worker_is_done(worker)) return false;
  bool moved = !worker->running;
  if (!worker->running) begin(worker);
  mcclResult_t result = executor_advance(&worker->executor, &moved);
  if (result == mcclInProgress) return moved;
  REQUIRE(result == mcclSuccess, "rank %d fails: %s", worker->executor.topology.rank,
          error_message());
  finish(worker);
  return true;
}

void worker_print_wait(const struct worker *worker) {
  if (!worker->running) return;
  printf("rank %d is in call %d, %s, and waits for rank %d\n", worker->executor.topology.rank,
         worker->finished_calls, collective_name(current(worker)->collective),
         executor_awaited(&worker->executor));
}
