/* The collectives that move blocks of one size. */
#include "mccl/mpi/collectives.h"
#include "mccl/mpi/connect.h"

/* Makes `block` this rank's part of `whole`, as MPI_IN_PLACE asks. */
static void use_own_block(const struct call *call, struct even_buffer *block,
                          const struct even_buffer *whole) {
  *block = (struct even_buffer){.block_bytes = whole->block_bytes, .blocks = 1};
  block->data = address_plus(whole->data, (MPI_Aint)whole->block_bytes * call->rank);
}

/* For a rank that receives a block from each, its own included. */
static void open_for_gather(struct call *call, struct even_buffer *input, struct even_layout send,
                            struct even_buffer *output, struct even_layout receive) {
  even_buffer_open(call, output, receive, call->ranks);
  if (send.address == MPI_IN_PLACE) {
    even_buffer_copy(call, output, PACK, call->rank);
    use_own_block(call, input, output);
  } else {
    even_buffer_read(call, input, send, 1);
    buffer_check_own_block(call, input->block_bytes, output->block_bytes);
  }
}

void take_barrier(struct call *call) {
  if (connect_if_needed(call)) call_check(call, mcclBarrier(call->communicator->mccl, NULL));
}

void take_broadcast(struct call *call, struct even_layout layout, int root) {
  if (!call_require_root(call, root)) return;
  struct even_buffer buffer;
  even_buffer_open(call, &buffer, layout, 1);
  if (call->rank == root) even_buffer_copy(call, &buffer, PACK, ALL_BLOCKS);
  CALL_MCCL(call, mcclBcast, buffer.data, buffer.block_bytes, mcclUint8, root);
  if (call->rank != root) even_buffer_copy(call, &buffer, UNPACK, ALL_BLOCKS);
}

void take_gather(struct call *call, struct even_layout send, struct even_layout receive, int root) {
  if (!call_require_root(call, root)) return;
  struct even_buffer input, output = {0};
  if (call->rank == root)
    open_for_gather(call, &input, send, &output, receive);
  else
    even_buffer_read(call, &input, send, 1);
  CALL_MCCL(call, mcclGather, input.data, output.data, input.block_bytes, mcclUint8, root);
  even_buffer_copy(call, &output, UNPACK, ALL_BLOCKS);
}

void take_scatter(struct call *call, struct even_layout send, struct even_layout receive,
                  int root) {
  if (!call_require_root(call, root)) return;
  struct even_buffer input = {0}, output;
  if (call->rank == root) even_buffer_read(call, &input, send, call->ranks);
  if (call->rank == root && receive.address == MPI_IN_PLACE)
    use_own_block(call, &output, &input);
  else
    even_buffer_open(call, &output, receive, 1);
  if (call->rank == root) buffer_check_own_block(call, input.block_bytes, output.block_bytes);
  CALL_MCCL(call, mcclScatter, input.data, output.data, output.block_bytes, mcclUint8, root);
  even_buffer_copy(call, &output, UNPACK, ALL_BLOCKS);
}

void take_all_gather(struct call *call, struct even_layout send, struct even_layout receive) {
  struct even_buffer input, output;
  open_for_gather(call, &input, send, &output, receive);
  CALL_MCCL(call, mcclAllGather, input.data, output.data, input.block_bytes, mcclUint8);
  even_buffer_copy(call, &output, UNPACK, ALL_BLOCKS);
}

void take_all_to_all(struct call *call, struct even_layout send, struct even_layout receive) {
  struct even_buffer input, output;
  bool is_in_place = send.address == MPI_IN_PLACE;
  even_buffer_read(call, &input, is_in_place ? receive : send, call->ranks);
  if (is_in_place)
    output = input;
  else
    even_buffer_open(call, &output, receive, call->ranks);
  buffer_check_own_block(call, input.block_bytes, output.block_bytes);
  CALL_MCCL(call, mcclAlltoAll, input.data, output.data, input.block_bytes, mcclUint8);
  even_buffer_copy(call, &output, UNPACK, ALL_BLOCKS);
}
