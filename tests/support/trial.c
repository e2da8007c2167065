#include "tests/support/trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/draw.h"

enum { GUARD_BYTES = 64, UNTOUCHED = 0xa5, EVERY_RANK = -1, GAP_ELEMENTS = 3 };

/* A buffer of blocks, in elements. */
struct blocks {
  size_t counts[JOB_MAX_RANKS], starts[JOB_MAX_RANKS];
  size_t total;
};

struct trial {
  const struct rank *self;
  struct test_call call;
  const struct element_type *type;
  bool any_order; /* a forced ring promises no order, so inputs must not round */
  uint64_t scalars[JOB_MAX_RANKS];
  struct blocks send, receive;
  /* Both buffers lie in `memory`, between guards. */
  char *memory, *expected;
  size_t bytes, send_at, receive_at;
};

/* ---- Shapes ---- */

static bool reduces(const struct test_call *call) { return call->collective <= REDUCE_SCATTER; }

static bool sends_blocks(const struct test_call *call) {
  return call->collective == REDUCE_SCATTER || call->collective == SCATTER ||
         call->collective == ALL_TO_ALL;
}

static bool receives_blocks(const struct test_call *call) {
  return call->collective == ALL_GATHER || call->collective == GATHER ||
         call->collective == ALL_TO_ALL;
}

static bool sends(const struct test_call *call, int rank) {
  return rank == call->root || (call->collective != BROADCAST && call->collective != SCATTER);
}

static bool receives(const struct test_call *call, int rank) {
  return rank == call->root || (call->collective != REDUCE && call->collective != GATHER);
}

static size_t pair_count(const struct test_call *call, int from, int to) {
  if (!call->uneven || !(sends_blocks(call) || receives_blocks(call))) return call->count;
  int a = receives_blocks(call) ? from : 0;
  int b = sends_blocks(call) ? to : 0;
  int pair = call->in_place && a > b ? b * JOB_MAX_RANKS + a : a * JOB_MAX_RANKS + b;
  uint64_t bits = draw_at(~call->seed, (uint64_t)pair);
  return bits % 4 ? (bits >> 2) % (call->count + 1) : 0;
}

static bool is_displaced(const struct test_call *call) {
  return call->uneven && call->displaced && (sends_blocks(call) || receives_blocks(call));
}

static void lay_out(struct blocks *layout, const struct trial *trial, int rank, bool sending) {
  const struct test_call *call = &trial->call;
  *layout = (struct blocks){0};
  if (!(sending ? sends(call, rank) : receives(call, rank))) return;
  bool has_blocks = sending ? sends_blocks(call) : receives_blocks(call);
  bool displaced = has_blocks && is_displaced(call);
  int blocks = has_blocks ? trial->self->ranks : 1;
  for (int i = 0; i < blocks; i++) {
    int peer = displaced ? blocks - 1 - i : i;
    layout->counts[peer] = sending ? pair_count(call, rank, peer) : pair_count(call, peer, rank);
    layout->starts[peer] = layout->total + (displaced ? GAP_ELEMENTS : 0);
    layout->total = layout->starts[peer] + layout->counts[peer];
  }
}

static void place_buffers(struct trial *trial) {
  const struct test_call *call = &trial->call;
  size_t width = (size_t)trial->type->bytes;
  size_t start = GUARD_BYTES + (size_t)call->offset * width;
  size_t send_bytes = trial->send.total * width;
  size_t receive_bytes = trial->receive.total * width;
  trial->send_at = trial->receive_at = start;
  if (!call->in_place)
    trial->receive_at += (start + send_bytes + GUARD_BYTES) / GUARD_BYTES * GUARD_BYTES;
  else if (!sends_blocks(call) && receives_blocks(call))
    trial->send_at += trial->receive.starts[trial->self->index] * width;
  else if (sends_blocks(call) && !receives_blocks(call))
    trial->receive_at += trial->send.starts[trial->self->index] * width;
  size_t send_end = trial->send_at + send_bytes;
  size_t receive_end = trial->receive_at + receive_bytes;
  trial->bytes =
      ((send_end > receive_end ? send_end : receive_end) / GUARD_BYTES + 2) * GUARD_BYTES;
}

/* ---- Values ---- */

static uint64_t input_of(const struct trial *trial, int rank, size_t index) {
  const struct element_type *type = trial->type;
  uint64_t bits = draw_at(draw_at(trial->call.seed, (uint64_t)rank), index);
  if (!type->exponent_bits || !reduces(&trial->call)) return bits >> (64 - 8 * type->bytes);
  double sign = bits & 1 ? -1 : 1;
  if (trial->any_order) return element_from(type, sign);
  /* From 1/4 to 4 with a full fraction, so that nearly every step rounds. */
  return element_from(type,
                      sign * ldexp(1 + (double)(bits >> 12) * 0x1p-52, (int)(bits / 2 % 4) - 2));
}

static void expect_block(struct trial *trial, size_t start, size_t count, int from) {
  const struct rank *self = trial->self;
  struct blocks source;
  lay_out(&source, trial, from == EVERY_RANK ? self->index : from, true);
  size_t source_start = sends_blocks(&trial->call) ? source.starts[self->index] : 0;
  struct reduction reduction = {trial->type, trial->call.op, self->ranks, self->hosts,
                                trial->call.premultiplied ? trial->scalars : NULL};
  for (size_t i = 0; i < count; i++) {
    uint64_t inputs[JOB_MAX_RANKS];
    for (int rank = 0; rank < self->ranks; rank++)
      if (from == EVERY_RANK || from == rank)
        inputs[rank] = input_of(trial, rank, source_start + i);
    element_store(trial->type, trial->expected + trial->receive_at, start + i,
                  from == EVERY_RANK ? reference_reduce(&reduction, inputs) : inputs[from]);
  }
}

static void fill_buffers(struct trial *trial) {
  const struct test_call *call = &trial->call;
  memset(trial->memory, UNTOUCHED, trial->bytes);
  for (size_t i = 0; i < trial->send.total; i++)
    element_store(trial->type, trial->memory + trial->send_at, i,
                  input_of(trial, trial->self->index, i));
  memcpy(trial->expected, trial->memory, trial->bytes);
  if (!receives_blocks(call)) {
    expect_block(trial, 0, trial->receive.total, reduces(call) ? EVERY_RANK : call->root);
    return;
  }
  for (int from = 0; from < trial->self->ranks; from++)
    expect_block(trial, trial->receive.starts[from], trial->receive.counts[from], from);
}

struct trial *trial_create(const struct rank *self, const struct test_call *call) {
  const char *algorithm = getenv("MCCL_ALGO");
  struct trial *trial = allocate(1, sizeof *trial);
  trial->self = self;
  trial->call = *call;
  trial->type = element_type_of(call->type);
  trial->any_order = algorithm && strcmp(algorithm, "ring") == 0;
  for (int rank = 0; rank < self->ranks; rank++)
    trial->scalars[rank] = input_of(trial, rank, SIZE_MAX);
  lay_out(&trial->send, trial, self->index, true);
  lay_out(&trial->receive, trial, self->index, false);
  place_buffers(trial);
  trial->memory = aligned_alloc(GUARD_BYTES, trial->bytes);
  CHECK(trial->memory);
  trial->expected = allocate(trial->bytes, 1);
  fill_buffers(trial);
  return trial;
}

void trial_destroy(struct trial *trial) {
  free(trial->memory);
  free(trial->expected);
  free(trial);
}

/* ---- The call ---- */

static mcclResult_t issue_with(struct trial *trial, mcclRedOp_t op, mcclStream_t stream) {
  const struct test_call *call = &trial->call;
  const struct blocks *send = &trial->send, *receive = &trial->receive;
  const void *in = send->total ? trial->memory + trial->send_at : NULL;
  void *out = receive->total ? trial->memory + trial->receive_at : NULL;
  const size_t *in_starts = is_displaced(call) ? send->starts : NULL;
  const size_t *out_starts = is_displaced(call) ? receive->starts : NULL;
  mcclComm_t comm = trial->self->comm;
  mcclDataType_t type = call->type;
  size_t count = call->count;
  int root = call->root;
  switch (call->collective) {
  case ALL_REDUCE: return mcclAllReduce(in, out, count, type, op, comm, stream);
  case REDUCE: return mcclReduce(in, out, count, type, op, root, comm, stream);
  case BROADCAST: return mcclBroadcast(in, out, count, type, root, comm, stream);
  case REDUCE_SCATTER:
    if (!call->uneven) return mcclReduceScatter(in, out, count, type, op, comm, stream);
    if (in_starts)
      return mcclReduceScatterIndexed(in, out, send->counts, in_starts, type, op, comm, stream);
    return mcclReduceScatterv(in, out, send->counts, type, op, comm, stream);
  case ALL_GATHER:
    if (!call->uneven) return mcclAllGather(in, out, count, type, comm, stream);
    return mcclAllGatherv(in, send->total, out, receive->counts, out_starts, type, comm, stream);
  case GATHER:
    if (!call->uneven) return mcclGather(in, out, count, type, root, comm, stream);
    return mcclGatherv(in, send->total, out, receive->counts, out_starts, type, root, comm, stream);
  case SCATTER:
    if (!call->uneven) return mcclScatter(in, out, count, type, root, comm, stream);
    return mcclScatterv(in, send->counts, in_starts, out, receive->total, type, root, comm, stream);
  default:
    if (!call->uneven) return mcclAlltoAll(in, out, count, type, comm, stream);
    return mcclAlltoAllv(in, send->counts, in_starts, out, receive->counts, out_starts, type, comm,
                         stream);
  }
}

mcclResult_t trial_issue(struct trial *trial, mcclStream_t stream) {
  if (!trial->call.premultiplied) return issue_with(trial, trial->call.op, stream);
  mcclComm_t comm = trial->self->comm;
  mcclRedOp_t op;
  OK(mcclRedOpCreatePreMulSum(&op, &trial->scalars[trial->self->index], trial->call.type,
                              mcclScalarHostImmediate, comm));
  mcclResult_t result = issue_with(trial, op, stream);
  OK(mcclRedOpDestroy(op, comm));
  return result;
}

static const char *describe(char text[TEXT_BYTES], const struct trial *trial) {
  static const char *const names[COLLECTIVES] = {"all_reduce", "reduce",     "reduce_scatter",
                                                 "broadcast",  "all_gather", "gather",
                                                 "scatter",    "all_to_all"};
  const struct test_call *call = &trial->call;
  return check_format(text, "%s of %zu %s on %d ranks, operator %d, root %d, offset %d%s%s%s%s",
                      names[call->collective], call->count, trial->type->name, trial->self->ranks,
                      call->op, call->root, call->offset, call->uneven ? ", uneven" : "",
                      is_displaced(call) ? ", displaced" : "", call->in_place ? ", in place" : "",
                      call->premultiplied ? ", pre-multiplied" : "");
}

void trial_check(const struct trial *trial) {
  if (memcmp(trial->memory, trial->expected, trial->bytes) == 0) return;
  const struct element_type *type = trial->type;
  size_t at = 0;
  while (element_load(type, trial->memory, at) == element_load(type, trial->expected, at)) at++;
  uint64_t actual = element_load(type, trial->memory, at);
  uint64_t expected = element_load(type, trial->expected, at);
  char text[TEXT_BYTES];
  FAIL("%s: recvbuff[%td] of %zu is %.17g (%#" PRIx64 "), not %.17g (%#" PRIx64 ")",
       describe(text, trial), (ptrdiff_t)at - (ptrdiff_t)trial->receive_at / type->bytes,
       trial->receive.total, element_value(type, actual), actual, element_value(type, expected),
       expected);
}

void trial_run(const struct rank *self, const struct test_call *call) {
  struct trial *trial = trial_create(self, call);
  char text[TEXT_BYTES];
  mcclResult_t result = trial_issue(trial, NULL);
  if (result != mcclSuccess) check_success(__FILE__, __LINE__, describe(text, trial), result);
  trial_check(trial);
  trial_destroy(trial);
}

struct test_call test_call_draw(uint64_t *state, int ranks, int count_bits) {
  const struct element_type *type = &element_types[draw_below(state, ELEMENT_TYPES)];
  struct test_call call = {.type = type->id};
  call.collective = draw_below(state, 4) ? draw_below(state, COLLECTIVES) : ALL_REDUCE;
  call.op = operators[draw_below(state, type->exponent_bits ? ARITHMETIC_OPERATORS : OPERATORS)];
  call.count = draw_size(state, count_bits);
  call.root = draw_below(state, ranks);
  call.uneven = draw_below(state, 2);
  call.displaced = draw_below(state, 2);
  call.premultiplied = call.op == mcclSum && draw_below(state, 2);
  call.in_place = draw_below(state, 2);
  call.offset = draw_below(state, 4);
  call.seed = draw(state);
  return call;
}
