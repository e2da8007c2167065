/* The collectives that reduce. All ranks pass the same operator and predefined type, so all find
 * alike whether MCCL can compute the result. */
#include <string.h>

#include "mccl/mpi/arithmetic.h"
#include "mccl/mpi/collectives.h"
#include "mccl/mpi/connect.h"

struct reduction {
  struct arithmetic arithmetic;
  struct even_buffer input, output;
  size_t count; /* of MCCL's elements in a block of the input */
};

/* Returns whether the call goes on. */
static bool read_input(struct call *call, struct reduction *reduction, struct even_layout layout,
                       int blocks, MPI_Op op) {
  struct even_buffer *input = &reduction->input;
  struct arithmetic *arithmetic = &reduction->arithmetic;
  even_buffer_open(call, input, layout, blocks);
  if (!call_goes_on(call)) return false;
  call_pass_on(call, arithmetic_choose(arithmetic, op, input->scalar));
  if (!call_goes_on(call)) return false;
  even_buffer_copy(call, input, PACK, ALL_BLOCKS);
  reduction->count = input->block_bytes >> __builtin_ctzl(arithmetic->element_bytes);
  if (!arithmetic->needs_truth_values || !input->data) return call_goes_on(call);
  size_t bytes = input->block_bytes * (size_t)blocks;
  char *truths = input->is_packed ? input->data : call_allocate(call, bytes);
  if (!call_goes_on(call)) return false;
  arithmetic_make_truth_values(arithmetic, truths, input->data, bytes);
  input->data = truths;
  return true;
}

static struct even_layout input_layout(const void *send, struct even_layout receive) {
  if (send != MPI_IN_PLACE) receive.address = send;
  return receive;
}

void take_reduce(struct call *call, const void *send, struct even_layout receive, MPI_Op op,
                 int root) {
  struct reduction r = {0};
  if (!call_require_root(call, root) ||
      !call_require(call, send != MPI_IN_PLACE || call->rank == root) ||
      !read_input(call, &r, input_layout(send, receive), 1, op))
    return;
  if (call->rank == root) even_buffer_open(call, &r.output, receive, 1);
  CALL_MCCL(call, mcclReduce, r.input.data, r.output.data, r.count, r.arithmetic.type,
            r.arithmetic.op, root);
  even_buffer_copy(call, &r.output, UNPACK, ALL_BLOCKS);
}

void take_all_reduce(struct call *call, const void *send, struct even_layout receive, MPI_Op op) {
  struct reduction r;
  if (!read_input(call, &r, input_layout(send, receive), 1, op)) return;
  even_buffer_open(call, &r.output, receive, 1);
  CALL_MCCL(call, mcclAllReduce, r.input.data, r.output.data, r.count, r.arithmetic.type,
            r.arithmetic.op);
  even_buffer_copy(call, &r.output, UNPACK, ALL_BLOCKS);
}

/* In place, the MPI puts the result at the start of the input, which MCCL may still be sending.
 * Returns where MCCL has to write it first. */
static char *open_scattered_output(struct call *call, struct reduction *reduction,
                                   struct even_layout receive) {
  struct even_buffer *output = &reduction->output;
  even_buffer_open(call, output, receive, 1);
  bool overlaps = output->data && output->data == reduction->input.data;
  return overlaps ? call_allocate(call, output->block_bytes) : output->data;
}

static void write_scattered_output(struct call *call, const struct even_buffer *output,
                                   const char *result) {
  if (call_goes_on(call) && result != output->data)
    memcpy(output->data, result, output->block_bytes);
  even_buffer_copy(call, output, UNPACK, ALL_BLOCKS);
}

void take_reduce_scatter(struct call *call, const void *send, struct even_layout receive,
                         MPI_Op op) {
  struct reduction r;
  if (!read_input(call, &r, input_layout(send, receive), call->ranks, op)) return;
  char *result = open_scattered_output(call, &r, receive);
  CALL_MCCL(call, mcclReduceScatter, r.input.data, result, r.count, r.arithmetic.type,
            r.arithmetic.op);
  write_scattered_output(call, &r.output, result);
}

void take_reduce_scatter_v(struct call *call, const void *send, struct even_layout receive,
                           struct integers counts, MPI_Op op) {
  if (!counts.values) {
    call_pass_on(call, ROUTE_INVALID_ARGUMENT);
    return;
  }
  struct even_layout whole = input_layout(send, receive);
  whole.count = 0;
  for (int rank = 0; rank < call->ranks; rank++) {
    MPI_Count count = integers_at(counts, rank);
    call_require(call, count >= 0 && !__builtin_add_overflow(whole.count, count, &whole.count));
  }
  struct reduction r;
  if (!read_input(call, &r, whole, 1, op)) return;
  size_t *elements = call_allocate(call, (size_t)call->ranks * sizeof *elements);
  if (!elements) return;
  size_t elements_in_type = whole.count ? r.count / (size_t)whole.count : 0;
  for (int rank = 0; rank < call->ranks; rank++)
    elements[rank] = (size_t)integers_at(counts, rank) * elements_in_type;
  receive.count = integers_at(counts, call->rank);
  char *result = open_scattered_output(call, &r, receive);
  CALL_MCCL(call, mcclReduceScatterv, r.input.data, result, elements, r.arithmetic.type,
            r.arithmetic.op);
  write_scattered_output(call, &r.output, result);
}
