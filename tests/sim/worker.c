#include "tests/sim/worker.h"

#include <string.h>

#include "mccl/api/collectives.h"
#include "mccl/sim/dice.h"
#include "mccl/sim/require.h"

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

/* One of the two buffers that a caller passes. */
struct buffer {
  char *start;
  int blocks; /* 0 if this rank has no such buffer */
  size_t *counts;
  size_t bytes, own_offset_bytes;
};

static size_t element_bytes(const struct planned_call *planned) { return planned->narrow ? 2 : 4; }

static struct buffer describe_buffer(const struct planned_call *planned, mcclComm_t comm,
                                     bool is_output) {
  int rank = comm->rank;
  struct buffer buffer = {.counts = allocate(comm->ranks, sizeof *buffer.counts)};
  if (rank != planned->root && has(planned, is_output ? ROOT_OUTPUT : ROOT_INPUT)) return buffer;
  bool divided = has(planned, is_output ? DIVIDED_OUTPUT : DIVIDED_INPUT);
  buffer.blocks = divided ? comm->ranks : 1;
  for (int i = 0; i < buffer.blocks; i++) {
    int other = divided ? i : rank;
    if (other == rank) buffer.own_offset_bytes = buffer.bytes;
    buffer.counts[i] = block_count(planned, is_output ? other : rank, is_output ? rank : other);
    buffer.bytes += buffer.counts[i] * element_bytes(planned);
  }
  return buffer;
}

/* Each buffer is exactly as large as it has to be, so that a sanitizer sees an access past it. */
static void provide_memory(const struct planned_call *planned, struct buffer *input,
                           struct buffer *output, char *memory[2]) {
  struct buffer *larger = output->bytes > input->bytes ? output : input;
  struct buffer *smaller = larger == output ? input : output;
  larger->start = memory[0] = allocate(larger->bytes, 1);
  if (!planned->in_place || smaller->bytes == 0)
    smaller->start = memory[1] = allocate(smaller->bytes, 1);
  else
    smaller->start = larger->start + larger->own_offset_bytes - smaller->own_offset_bytes;
}

static mcclResult_t all_gather_and_signal(const void *in, void *out, size_t count,
                                          mcclDataType_t type, mcclComm_t comm) {
  mcclSemaphore_t landed;
  mcclResult_t result = mcclSemaphoreCreate(&landed, 0);
  if (result != mcclSuccess) return result;
  result = mcclAllGatherSignal(in, out, count, type, landed, comm, NULL);
  mcclSemaphoreDestroy(landed);
  return result;
}

static mcclResult_t make_call(const struct planned_call *planned, mcclComm_t comm,
                              const struct buffer *input, const struct buffer *output) {
  mcclDataType_t type = planned->narrow ? mcclBfloat16 : mcclUint32;
  const void *in = input->start;
  void *out = output->start;
  const size_t *sent = input->counts, *received = output->counts;
  size_t count = planned->count;
  int root = planned->root;
  switch (planned->collective) {
  case COLLECTIVE_ALL_REDUCE: return mcclAllReduce(in, out, count, type, mcclSum, comm, NULL);
  case COLLECTIVE_REDUCE: return mcclReduce(in, out, count, type, mcclSum, root, comm, NULL);
  case COLLECTIVE_REDUCE_SCATTER:
    return mcclReduceScatter(in, out, count, type, mcclSum, comm, NULL);
  case COLLECTIVE_REDUCE_SCATTER_V:
    return mcclReduceScatterv(in, out, sent, type, mcclSum, comm, NULL);
  case COLLECTIVE_BROADCAST: return mcclBroadcast(in, out, count, type, root, comm, NULL);
  case COLLECTIVE_ALL_GATHER: return mcclAllGather(in, out, count, type, comm, NULL);
  case COLLECTIVE_ALL_GATHER_V:
    return mcclAllGatherv(in, *sent, out, received, NULL, type, comm, NULL);
  case COLLECTIVE_ALL_GATHER_SIGNAL: return all_gather_and_signal(in, out, count, type, comm);
  case COLLECTIVE_SPLIT: return collective_exchange(comm, in, out, input->bytes);
  case COLLECTIVE_GATHER: return mcclGather(in, out, count, type, root, comm, NULL);
  case COLLECTIVE_GATHER_V:
    return mcclGatherv(in, *sent, out, received, NULL, type, root, comm, NULL);
  case COLLECTIVE_SCATTER: return mcclScatter(in, out, count, type, root, comm, NULL);
  case COLLECTIVE_SCATTER_V:
    return mcclScatterv(in, sent, NULL, out, *received, type, root, comm, NULL);
  case COLLECTIVE_ALL_TO_ALL: return mcclAlltoAll(in, out, count, type, comm, NULL);
  case COLLECTIVE_ALL_TO_ALL_V:
    return mcclAlltoAllv(in, sent, NULL, out, received, NULL, type, comm, NULL);
  default: return mcclBarrier(comm, NULL);
  }
}

static void fill_input(const struct planned_call *planned, int rank, const struct buffer *input) {
  char *block = input->start;
  for (int to = 0; to < input->blocks; block += input->counts[to++] * element_bytes(planned))
    write_sum(planned, only(rank, to), 0, input->counts[to], block);
}

static void check_output(const struct planned_call *planned, int index, mcclComm_t comm,
                         const struct buffer *output) {
  enum { STRETCH = 4096 };
  uint32_t expected[STRETCH];
  const char *actual = output->start;
  for (int block = 0; block < output->blocks; block++) {
    struct terms terms = only(has(planned, DIVIDED_OUTPUT) ? block : planned->root, comm->rank);
    if (has(planned, REDUCES)) terms = (struct terms){0, comm->ranks, comm->rank};
    size_t total = output->counts[block];
    for (size_t start = 0; start < total; start += STRETCH) {
      size_t count = total - start < STRETCH ? total - start : STRETCH;
      write_sum(planned, terms, start, count, expected);
      REQUIRE(memcmp(actual, expected, count * element_bytes(planned)) == 0,
              "rank %d has a wrong result in call %d, %s, within elements %zu to %zu of block %d",
              comm->rank, index, collective_name(planned->collective), start, start + count - 1,
              block);
      actual += count * element_bytes(planned);
    }
  }
}

void worker_call(const struct program *program, int index, mcclComm_t comm) {
  const struct planned_call *planned = &program->calls[index];
  if (index == 0) comm->progress.issued = program->first_sequence - 1;
  struct buffer input = describe_buffer(planned, comm, false);
  struct buffer output = describe_buffer(planned, comm, true);
  char *memory[2] = {NULL};
  provide_memory(planned, &input, &output, memory);
  fill_input(planned, comm->rank, &input);
  REQUIRE(make_call(planned, comm, &input, &output) == mcclSuccess, "rank %d fails: %s", comm->rank,
          error_message());
  check_output(planned, index, comm, &output);
  free(memory[0]);
  free(memory[1]);
  free(input.counts);
  free(output.counts);
}

void worker_print_wait(const struct program *program, mcclComm_t comm) {
  if (!comm->progress.running) return;
  uint32_t index = (uint32_t)comm->progress.issued - program->first_sequence;
  printf("rank %d is in call %u, %s, and waits for rank %d\n", comm->rank, index,
         collective_name(program->calls[index].collective), sim_comm_awaited(comm));
}

static void retune(struct tuning *tuning, const void *argument) {
  const struct program *program = argument;
  for (int channel = 0; channel < CHANNEL_COUNT; channel++)
    if (program->capacity[channel].messages) tuning->capacity[channel] = program->capacity[channel];
  if (program->costs.round_ps) tuning->costs.far = program->costs;
}

struct sim_comm_plan program_plan_comm(const struct program *program, struct settings *settings) {
  settings->algorithm = program->algorithm;
  return (struct sim_comm_plan){program->ranks, program->leaders, settings, .retune = retune,
                                .retune_argument = program};
}
