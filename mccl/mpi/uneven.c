/* The collectives that move blocks of different sizes. */
#include "mccl/mpi/collectives.h"
#include "mccl/mpi/connect.h"

/* Makes `block` this rank's part of `whole`, as MPI_IN_PLACE asks. */
static void use_own_block(const struct call *call, struct even_buffer *block,
                          const struct uneven_buffer *whole) {
  *block = (struct even_buffer){.blocks = 1};
  if (!call_goes_on(call)) return;
  block->data = address_plus(whole->data, (MPI_Aint)whole->offsets[call->rank]);
  block->block_bytes = whole->bytes[call->rank];
}

static size_t own_bytes(const struct call *call, const struct uneven_buffer *buffer) {
  return call_goes_on(call) && buffer->bytes ? buffer->bytes[call->rank] : 0;
}

/* For a rank that receives a block from each, its own included. */
static void open_for_gather(struct call *call, struct even_buffer *input, struct even_layout send,
                            struct uneven_buffer *output, struct uneven_layout receive) {
  uneven_buffer_open(call, output, receive);
  if (send.address == MPI_IN_PLACE) {
    uneven_buffer_copy(call, output, PACK, call->rank);
    use_own_block(call, input, output);
  } else {
    even_buffer_read(call, input, send, 1);
    buffer_check_own_block(call, input->block_bytes, own_bytes(call, output));
  }
}

void take_gather_v(struct call *call, struct even_layout send, struct uneven_layout receive,
                   int root) {
  if (!call_require_root(call, root)) return;
  struct even_buffer input;
  struct uneven_buffer output = {0};
  if (call->rank == root)
    open_for_gather(call, &input, send, &output, receive);
  else
    even_buffer_read(call, &input, send, 1);
  CALL_MCCL(call, mcclGatherv, input.data, input.block_bytes, output.data, output.bytes,
            output.offsets, mcclUint8, root);
  uneven_buffer_copy(call, &output, UNPACK, ALL_BLOCKS);
}

void take_scatter_v(struct call *call, struct uneven_layout send, struct even_layout receive,
                    int root) {
  if (!call_require_root(call, root)) return;
  struct uneven_buffer input = {0};
  struct even_buffer output;
  if (call->rank == root) uneven_buffer_read(call, &input, send);
  if (call->rank == root && receive.address == MPI_IN_PLACE)
    use_own_block(call, &output, &input);
  else
    even_buffer_open(call, &output, receive, 1);
  if (call->rank == root) buffer_check_own_block(call, own_bytes(call, &input), output.block_bytes);
  CALL_MCCL(call, mcclScatterv, input.data, input.bytes, input.offsets, output.data,
            output.block_bytes, mcclUint8, root);
  even_buffer_copy(call, &output, UNPACK, ALL_BLOCKS);
}

void take_all_gather_v(struct call *call, struct even_layout send, struct uneven_layout receive) {
  struct even_buffer input;
  struct uneven_buffer output;
  open_for_gather(call, &input, send, &output, receive);
  CALL_MCCL(call, mcclAllGatherv, input.data, input.block_bytes, output.data, output.bytes,
            output.offsets, mcclUint8);
  uneven_buffer_copy(call, &output, UNPACK, ALL_BLOCKS);
}

void take_all_to_all_v(struct call *call, struct uneven_layout send, struct uneven_layout receive) {
  struct uneven_buffer input, output;
  bool is_in_place = send.address == MPI_IN_PLACE;
  uneven_buffer_read(call, &input, is_in_place ? receive : send);
  if (is_in_place)
    output = input;
  else
    uneven_buffer_open(call, &output, receive);
  buffer_check_own_block(call, own_bytes(call, &input), own_bytes(call, &output));
  CALL_MCCL(call, mcclAlltoAllv, input.data, input.bytes, input.offsets, output.data, output.bytes,
            output.offsets, mcclUint8);
  uneven_buffer_copy(call, &output, UNPACK, ALL_BLOCKS);
}
