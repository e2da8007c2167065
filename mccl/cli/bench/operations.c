#include "mccl/cli/bench/operations.h"

/* ---- The calls ---- */

static mcclResult_t all_reduce(const struct bench_call *c) {
  return mcclAllReduce(c->send, c->receive, c->count, c->type, c->op, c->comm, NULL);
}

static mcclResult_t reduce(const struct bench_call *c) {
  return mcclReduce(c->send, c->receive, c->count, c->type, c->op, c->root, c->comm, NULL);
}

static mcclResult_t broadcast(const struct bench_call *c) {
  return mcclBroadcast(c->send, c->receive, c->count, c->type, c->root, c->comm, NULL);
}

static mcclResult_t all_gather(const struct bench_call *c) {
  return mcclAllGather(c->send, c->receive, c->count, c->type, c->comm, NULL);
}

static mcclResult_t gather(const struct bench_call *c) {
  return mcclGather(c->send, c->receive, c->count, c->type, c->root, c->comm, NULL);
}

static mcclResult_t scatter(const struct bench_call *c) {
  return mcclScatter(c->send, c->receive, c->count, c->type, c->root, c->comm, NULL);
}

static mcclResult_t reduce_scatter(const struct bench_call *c) {
  return mcclReduceScatter(c->send, c->receive, c->count, c->type, c->op, c->comm, NULL);
}

static mcclResult_t all_to_all(const struct bench_call *c) {
  return mcclAlltoAll(c->send, c->receive, c->count, c->type, c->comm, NULL);
}

static mcclResult_t all_gatherv(const struct bench_call *c) {
  return mcclAllGatherv(c->send, c->counts[c->rank], c->receive, c->counts, NULL, c->type, c->comm,
                        NULL);
}

static mcclResult_t gatherv(const struct bench_call *c) {
  return mcclGatherv(c->send, c->counts[c->rank], c->receive, c->counts, NULL, c->type, c->root,
                     c->comm, NULL);
}

static mcclResult_t scatterv(const struct bench_call *c) {
  return mcclScatterv(c->send, c->counts, NULL, c->receive, c->counts[c->rank], c->type, c->root,
                      c->comm, NULL);
}

static mcclResult_t reduce_scatterv(const struct bench_call *c) {
  return mcclReduceScatterv(c->send, c->receive, c->counts, c->type, c->op, c->comm, NULL);
}

static mcclResult_t all_to_allv(const struct bench_call *c) {
  return mcclAlltoAllv(c->send, c->counts, NULL, c->receive, c->counts, NULL, c->type, c->comm,
                       NULL);
}

static mcclResult_t barrier(const struct bench_call *c) { return mcclBarrier(c->comm, NULL); }

static int previous_rank(const struct bench_call *c) { return (c->rank + c->ranks - 1) % c->ranks; }

/* Each rank sends to the next. mcclGroupEnd returns the error of a call that was refused. */
static mcclResult_t send_receive(const struct bench_call *c) {
  mcclGroupStart();
  mcclSend(c->send, c->count, c->type, (c->rank + 1) % c->ranks, c->comm, NULL);
  mcclRecv(c->receive, c->count, c->type, previous_rank(c), c->comm, NULL);
  return mcclGroupEnd();
}

static mcclResult_t one_way(const struct bench_call *c) {
  if (c->rank % 2) return mcclRecv(c->receive, c->count, c->type, c->rank - 1, c->comm, NULL);
  return mcclSend(c->send, c->count, c->type, c->rank + 1, c->comm, NULL);
}

const struct bench_operation plain_operations[] = {
    {"all_reduce", NULL, all_reduce, LAYOUT_WHOLE, REDUCES},
    {"reduce", NULL, reduce, LAYOUT_WHOLE, REDUCES | TO_ROOT},
    {"broadcast", "bcast", broadcast, LAYOUT_WHOLE, FROM_ROOT},
    {"all_gather", NULL, all_gather, LAYOUT_GATHER, 0},
    {"gather", NULL, gather, LAYOUT_GATHER, TO_ROOT},
    {"scatter", NULL, scatter, LAYOUT_SCATTER, FROM_ROOT},
    {"reduce_scatter", NULL, reduce_scatter, LAYOUT_SCATTER, REDUCES},
    {"all_to_all", NULL, all_to_all, LAYOUT_EXCHANGE, 0},
    {"barrier", NULL, barrier, LAYOUT_WHOLE, EMPTY | NO_IN_PLACE},
    {"sendrecv", NULL, send_receive, LAYOUT_WHOLE, FROM_PREVIOUS | NO_IN_PLACE},
    {"send", "recv", one_way, LAYOUT_WHOLE, FROM_PREVIOUS | IN_PAIRS},
    {"all_gatherv", NULL, all_gatherv, LAYOUT_GATHER, UNEVEN},
    {"gatherv", NULL, gatherv, LAYOUT_GATHER, UNEVEN | TO_ROOT},
    {"scatterv", NULL, scatterv, LAYOUT_SCATTER, UNEVEN | FROM_ROOT},
    {"reduce_scatterv", NULL, reduce_scatterv, LAYOUT_SCATTER, UNEVEN | REDUCES},
    {"all_to_allv", NULL, all_to_allv, LAYOUT_EXCHANGE, UNEVEN},
    {0},
};

/* ---- The same in an MX format ---- */

static mcclResult_t wire_all_reduce(const struct bench_call *c) {
  return mcclMxAllReduce(c->send, c->receive, c->count, c->type, c->op, c->wire, c->comm, NULL);
}

static mcclResult_t wire_all_gather(const struct bench_call *c) {
  return mcclMxAllGather(c->send, c->receive, c->count, c->type, c->wire, c->comm, NULL);
}

static mcclResult_t wire_reduce_scatter(const struct bench_call *c) {
  return mcclMxReduceScatter(c->send, c->receive, c->count, c->type, c->op, c->wire, c->comm, NULL);
}

static mcclResult_t wire_all_to_all(const struct bench_call *c) {
  return mcclMxAlltoAll(c->send, c->receive, c->count, c->type, c->wire, c->comm, NULL);
}

const struct bench_operation wire_operations[] = {
    {"all_reduce", NULL, wire_all_reduce, LAYOUT_WHOLE, REDUCES},
    {"all_gather", NULL, wire_all_gather, LAYOUT_GATHER, 0},
    {"reduce_scatter", NULL, wire_reduce_scatter, LAYOUT_SCATTER, REDUCES},
    {"all_to_all", NULL, wire_all_to_all, LAYOUT_EXCHANGE, 0},
    {0},
};

/* ---- Error bounds and bus bandwidth ---- */

static bool is_all_reduce(const struct bench_operation *operation) {
  return operation->layout == LAYOUT_WHOLE && operation->traits == REDUCES;
}

int operation_error_bounds(const struct bench_operation *operation) {
  if (is_all_reduce(operation)) return 3;
  return operation->traits & REDUCES ? 2 : 1;
}

double operation_bus_factor(const struct bench_operation *operation, int ranks) {
  double remote_share = (double)(ranks - 1) / ranks;
  if (is_all_reduce(operation)) return 2 * remote_share;
  return operation->layout == LAYOUT_WHOLE ? 1 : remote_share;
}

/* ---- Where the data goes ---- */

/* The size of block `index` in the buffer of `owner`. Uneven blocks alternate between 0.5 and 1.5
 * times the even size. In an all-to-all, both ranks of a pair compute the same size. */
static size_t block_count(const struct bench_call *call, int owner, int index) {
  if (call->operation->layout == LAYOUT_EXCHANGE) index = (index + owner) % call->ranks;
  if (!(call->operation->traits & UNEVEN)) return call->count;
  if (index % 2) return 2 * call->count - call->count / 2;
  return index == call->ranks - 1 ? call->count : call->count / 2;
}

static size_t block_start(const struct bench_call *call, int owner, int index) {
  size_t start = 0;
  for (int before = 0; before < index; before++) start += block_count(call, owner, before);
  return start;
}

size_t call_set_size(struct bench_call *call, size_t elements) {
  size_t blocks = call->operation->layout == LAYOUT_WHOLE ? 1 : (size_t)call->ranks;
  call->count = elements / blocks;
  for (int rank = 0; rank < call->ranks; rank++)
    call->counts[rank] = block_count(call, call->rank, rank);
  return call->count * blocks;
}

void call_set_buffers(struct bench_call *call, bool in_place, char *input, char *output,
                      size_t element_bytes) {
  call->in_place = in_place;
  call->send = in_place ? output : input;
  call->receive = output;
  if (!in_place) return;
  if (call->operation->layout == LAYOUT_GATHER)
    call->send = output + block_start(call, call->rank, call->rank) * element_bytes;
  if (call->operation->layout == LAYOUT_SCATTER)
    call->receive = output + block_start(call, call->rank, call->rank) * element_bytes;
}

struct pattern_slice call_input(const struct bench_call *call) {
  struct pattern_slice input = {call->rank, 0, call->counts[call->rank]};
  if (call->operation->layout == LAYOUT_SCATTER || call->operation->layout == LAYOUT_EXCHANGE)
    input.count = call->count * (size_t)call->ranks;
  return input;
}

int call_output(const struct bench_call *call, struct pattern_slice slices[MCCL_MAX_RANKS]) {
  enum layout layout = call->operation->layout;
  unsigned traits = call->operation->traits;
  if ((traits & TO_ROOT) && call->rank != call->root) return 0;
  if ((traits & IN_PAIRS) && call->rank % 2 == 0) return 0;

  if (layout == LAYOUT_GATHER || layout == LAYOUT_EXCHANGE) {
    for (int rank = 0; rank < call->ranks; rank++) {
      size_t first = layout == LAYOUT_EXCHANGE ? block_start(call, rank, call->rank) : 0;
      slices[rank] = (struct pattern_slice){rank, first, call->counts[rank]};
    }
    return call->ranks;
  }
  int source = traits & REDUCES ? ALL_RANKS : traits & FROM_ROOT ? call->root : previous_rank(call);
  size_t first = layout == LAYOUT_SCATTER ? block_start(call, call->rank, call->rank) : 0;
  slices[0] = (struct pattern_slice){source, first, call->counts[call->rank]};
  return 1;
}
