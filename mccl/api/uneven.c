/* The public collectives whose blocks differ in size. */
#include <stdlib.h>

#include "mccl/api/collectives.h"
#include "mccl/base/arguments.h"
#include "mccl/comm/comm.h"

/* One buffer as the caller gave it: divided by `counts`, or else a single block of `count`. */
struct uneven_buffer {
  const void *buffer;
  bool divided;
  const size_t *counts, *displacements;
  size_t count;
};

static struct uneven_buffer single(const void *buffer, size_t count) {
  return (struct uneven_buffer){.buffer = buffer, .count = count};
}

static struct uneven_buffer divided(const void *buffer, const size_t *counts,
                                    const size_t *displacements) {
  return (struct uneven_buffer){buffer, true, counts, displacements, 0};
}

static mcclResult_t lay_out(struct operation *operation, const struct uneven_buffer *given,
                            struct element_range *blocks, struct block_layout *layout) {
  size_t element_bytes = operation->call.element_bytes;
  *layout = (struct block_layout){.base = (char *)given->buffer, .total = given->count};
  size_t *larger_bytes = &operation->call.uneven_bytes;
  size_t bytes = given->count * element_bytes;
  if (bytes > *larger_bytes) *larger_bytes = bytes;
  if (!given->divided) return check_count(given->count, element_bytes, 1);
  if (!given->counts) return refuse_null("the array of counts");
  layout->blocks = blocks;
  for (int rank = 0; rank < operation->comm->ranks; rank++) {
    size_t count = given->counts[rank];
    size_t offset = given->displacements ? given->displacements[rank] : layout->total;
    mcclResult_t result = check_count(count, element_bytes, 1);
    if (result != mcclSuccess) return result;
    if (count > 0 && offset > MAX_BUFFER_BYTES / element_bytes - count)
      return error_raise(mcclInvalidArgument,
                         "the block of rank %d starts at element %zu: the byte count overflows",
                         rank, offset);
    blocks[rank] = (struct element_range){count > 0 ? offset : 0, count};
    if (count > 0 && offset + count > layout->total) layout->total = offset + count;
    bytes += count * element_bytes;
  }
  if (bytes > *larger_bytes) *larger_bytes = bytes;
  return mcclSuccess;
}

/* The addresses that a block occupies. */
struct block_extent {
  uintptr_t start, end;
  int rank;
  bool written;
};

static int by_start(const void *a, const void *b) {
  uintptr_t left = ((const struct block_extent *)a)->start;
  uintptr_t right = ((const struct block_extent *)b)->start;
  return (left > right) - (left < right);
}

static int list_extents(const struct operation *operation, const struct block_layout *layout,
                        bool written, struct block_extent *extents) {
  size_t element_bytes = operation->call.element_bytes;
  int count = 0;
  for (int i = 0; i < (layout->blocks ? operation->comm->ranks : 1); i++) {
    struct element_range block = layout_block(layout, layout->blocks ? i : WHOLE);
    uintptr_t start = (uintptr_t)layout->base + block.offset * element_bytes;
    if (block.count > 0)
      extents[count++] = (struct block_extent){start, start + block.count * element_bytes,
                                               layout->blocks ? i : operation->comm->rank, written};
  }
  return count;
}

/* A block that is written may overlap no other, unless it is exactly the block that is read for the
 * same rank, which means in place. Blocks that are only read may overlap each other. */
static mcclResult_t check_overlaps(const struct block_extent *extents, int count) {
  for (int i = 0; i < count; i++) {
    for (int j = i + 1; j < count && extents[j].start < extents[i].end; j++) {
      const struct block_extent *a = &extents[i];
      const struct block_extent *b = &extents[j];
      if (!a->written && !b->written) continue;
      if (a->rank == b->rank && a->start == b->start && a->end == b->end) continue;
      return error_raise(mcclInvalidArgument,
                         "the block of rank %d in %s and the block of rank %d in %s overlap: "
                         "correct the buffers or the displacements",
                         a->rank, a->written ? "recvbuff" : "sendbuff", b->rank,
                         b->written ? "recvbuff" : "sendbuff");
    }
  }
  return mcclSuccess;
}

static mcclResult_t check_buffers(const struct operation *operation, struct block_extent *extents) {
  const struct call *call = &operation->call;
  if (!call->input.base && call->input.total > 0) return refuse_null("sendbuff");
  if (!call->output.base && call->output.total > 0) return refuse_null("recvbuff");
  int count = list_extents(operation, &call->input, false, extents);
  count += list_extents(operation, &call->output, true, extents + count);
  qsort(extents, (size_t)count, sizeof *extents, by_start);
  return check_overlaps(extents, count);
}

static size_t own_count(const struct operation *operation, const struct block_layout *layout) {
  return layout_block(layout, layout->blocks ? operation->comm->rank : WHOLE).count;
}

static mcclResult_t bind_buffers(struct operation *operation, struct uneven_buffer input,
                                 struct uneven_buffer output) {
  struct call *call = &operation->call;
  int rank = operation->comm->rank;
  size_t ranks = (size_t)operation->comm->ranks;
  call->uneven_blocks =
      calloc(2 * ranks, sizeof(struct element_range) + sizeof(struct block_extent));
  if (!call->uneven_blocks) return error_no_memory();
  mcclResult_t result = lay_out(operation, &input, call->uneven_blocks, &call->input);
  if (result != mcclSuccess) return result;
  if (call->kernel) output.count = own_count(operation, &call->input);
  result = lay_out(operation, &output, call->uneven_blocks + ranks, &call->output);
  if (result != mcclSuccess) return result;

  size_t sent = own_count(operation, &call->input);
  size_t expected = own_count(operation, &call->output);
  if ((input.divided || output.divided) && sent != expected)
    return error_raise(
        mcclInvalidArgument,
        "rank %d sends %zu elements to itself, but expects %zu: make the counts agree", rank, sent,
        expected);
  return check_buffers(operation, (struct block_extent *)(call->uneven_blocks + 2 * ranks));
}

static mcclResult_t call_uneven(const struct collective_request *request,
                                struct uneven_buffer input, struct uneven_buffer output,
                                mcclStream_t stream) {
  struct operation operation;
  mcclResult_t checked = collective_prepare(&operation, request);
  if (checked == mcclSuccess && request->comm->rank != request->root) {
    if (request->collective == COLLECTIVE_GATHER_V) output = single(NULL, 0);
    if (request->collective == COLLECTIVE_SCATTER_V) input = single(NULL, 0);
  }
  if (checked == mcclSuccess) checked = bind_buffers(&operation, input, output);
  return collective_submit(&operation, checked, stream);
}

mcclResult_t mcclAllGatherv(const void *sendbuff, size_t sendcount, void *recvbuff,
                            const size_t *recvcounts, const size_t *displs, mcclDataType_t datatype,
                            mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_ALL_GATHER_V, comm, .type = datatype};
  return call_uneven(&request, single(sendbuff, sendcount), divided(recvbuff, recvcounts, displs),
                     stream);
}

mcclResult_t mcclGatherv(const void *sendbuff, size_t sendcount, void *recvbuff,
                         const size_t *recvcounts, const size_t *displs, mcclDataType_t datatype,
                         int root, mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_GATHER_V, comm, datatype, .root = root};
  return call_uneven(&request, single(sendbuff, sendcount), divided(recvbuff, recvcounts, displs),
                     stream);
}

mcclResult_t mcclScatterv(const void *sendbuff, const size_t *sendcounts, const size_t *displs,
                          void *recvbuff, size_t recvcount, mcclDataType_t datatype, int root,
                          mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_SCATTER_V, comm, datatype, .root = root};
  return call_uneven(&request, divided(sendbuff, sendcounts, displs), single(recvbuff, recvcount),
                     stream);
}

mcclResult_t mcclReduceScatterv(const void *sendbuff, void *recvbuff, const size_t *recvcounts,
                                mcclDataType_t datatype, mcclRedOp_t op, mcclComm_t comm,
                                mcclStream_t stream) {
  return mcclReduceScatterIndexed(sendbuff, recvbuff, recvcounts, NULL, datatype, op, comm, stream);
}

mcclResult_t mcclReduceScatterIndexed(const void *sendbuff, void *recvbuff,
                                      const size_t *recvcounts, const size_t *displs,
                                      mcclDataType_t datatype, mcclRedOp_t op, mcclComm_t comm,
                                      mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_REDUCE_SCATTER_V, comm, datatype, .op = op};
  /* The output's length is that of this rank's block, once the counts have been checked. */
  return call_uneven(&request, divided(sendbuff, recvcounts, displs), single(recvbuff, 0), stream);
}

mcclResult_t mcclAlltoAllv(const void *sendbuff, const size_t *sendcounts, const size_t *sdispls,
                           void *recvbuff, const size_t *recvcounts, const size_t *rdispls,
                           mcclDataType_t datatype, mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_ALL_TO_ALL_V, comm, .type = datatype};
  return call_uneven(&request, divided(sendbuff, sendcounts, sdispls),
                     divided(recvbuff, recvcounts, rdispls), stream);
}
