#include "mccl/mpi/buffer.h"

#include <stdint.h>

/* Returns whether the call goes on, and then sets `bytes`. */
static bool measure(struct call *call, MPI_Count count, size_t type_bytes, size_t *bytes) {
  return call_require(call, count >= 0 && !__builtin_mul_overflow(count, type_bytes, bytes) &&
                                *bytes <= PTRDIFF_MAX / MCCL_MAX_RANKS);
}

/* A null buffer is left for MCCL to refuse. */
static bool needs_packing(const struct call *call, const struct datatype *type,
                          const void *address) {
  return !type->is_contiguous || (call->packs_all && address);
}

static void copy_block(struct call *call, enum packing_direction direction,
                       struct typed_block block, char *packed) {
  int code = call_goes_on(call) ? packing_copy(direction, block, packed) : MPI_SUCCESS;
  if (code == MPI_SUCCESS) return;
  call->code = code;
  PMPI_Comm_call_errhandler(call->comm, code);
}

void even_buffer_open(struct call *call, struct even_buffer *buffer, struct even_layout layout,
                      int blocks) {
  struct datatype type;
  *buffer = (struct even_buffer){.data = (char *)layout.address, .blocks = blocks};
  if (!call_require(call, layout.address != MPI_IN_PLACE) ||
      !call_require(call, datatype_describe(layout.type, &type)) ||
      !measure(call, layout.count, type.bytes, &buffer->block_bytes))
    return;
  buffer->scalar = type.scalar;
  if (!needs_packing(call, &type, layout.address) || buffer->block_bytes == 0) return;
  buffer->is_packed = true;
  buffer->first = (struct typed_block){buffer->data, (size_t)layout.count, layout.type, type.bytes,
                                       type.extent};
  buffer->data = call_allocate(call, buffer->block_bytes * (size_t)blocks);
}

void even_buffer_copy(struct call *call, const struct even_buffer *buffer,
                      enum packing_direction direction, int block) {
  if (!buffer->is_packed || !call_goes_on(call)) return;
  struct typed_block part = buffer->first;
  size_t skipped = block == ALL_BLOCKS ? 0 : (size_t)block;
  part.address = address_plus(part.address, (MPI_Aint)(skipped * part.count) * part.type_extent);
  if (block == ALL_BLOCKS) part.count *= (size_t)buffer->blocks;
  copy_block(call, direction, part, buffer->data + skipped * buffer->block_bytes);
}

void even_buffer_read(struct call *call, struct even_buffer *buffer, struct even_layout layout,
                      int blocks) {
  even_buffer_open(call, buffer, layout, blocks);
  even_buffer_copy(call, buffer, PACK, ALL_BLOCKS);
}

/* An empty block may have any displacement, and in MPI_Alltoallw any type. */
static void locate_blocks(struct call *call, struct uneven_buffer *buffer,
                          struct uneven_layout layout) {
  struct datatype type = {0};
  if (!layout.types && !call_require(call, datatype_describe(layout.type, &type))) return;
  for (int rank = 0; rank < call->ranks; rank++) {
    MPI_Count count = integers_at(layout.counts, rank);
    MPI_Datatype handle = layout.types ? layout.types[rank] : layout.type;
    if (layout.types && count != 0 && !call_require(call, datatype_describe(handle, &type))) return;
    if (!measure(call, count, type.bytes, &buffer->bytes[rank])) return;
    MPI_Aint offset = buffer->bytes[rank] ? (MPI_Aint)integers_at(layout.displacements, rank) : 0;
    char *address = address_plus(layout.address, layout.types ? offset : offset * type.extent);
    buffer->blocks[rank] =
        (struct typed_block){address, (size_t)count, handle, type.bytes, type.extent};
    buffer->is_packed |= buffer->bytes[rank] > 0 && needs_packing(call, &type, address);
  }
}

/* Displacements may be negative, so the offsets for MCCL count from the lowest block. */
static void use_in_place(const struct call *call, struct uneven_buffer *buffer) {
  bool is_first = true;
  for (int rank = 0; rank < call->ranks; rank++) {
    char *address = buffer->blocks[rank].address;
    if (buffer->bytes[rank] == 0) continue;
    if (is_first || (uintptr_t)address < (uintptr_t)buffer->data) buffer->data = address;
    is_first = false;
  }
  for (int rank = 0; rank < call->ranks; rank++) {
    uintptr_t offset = (uintptr_t)buffer->blocks[rank].address - (uintptr_t)buffer->data;
    buffer->offsets[rank] = buffer->bytes[rank] ? offset : 0;
  }
}

static void allocate_packed(struct call *call, struct uneven_buffer *buffer) {
  size_t total = 0;
  for (int rank = 0; rank < call->ranks; rank++) {
    buffer->offsets[rank] = total;
    total += buffer->bytes[rank];
  }
  buffer->data = call_allocate(call, total);
}

void uneven_buffer_open(struct call *call, struct uneven_buffer *buffer,
                        struct uneven_layout layout) {
  *buffer = (struct uneven_buffer){0};
  size_t ranks = (size_t)call->ranks;
  if (layout.address == MPI_IN_PLACE || !layout.counts.values || !layout.displacements.values) {
    call_pass_on(call, ROUTE_INVALID_ARGUMENT);
    return;
  }
  buffer->bytes = call_allocate(call, ranks * (2 * sizeof(size_t) + sizeof *buffer->blocks));
  if (!buffer->bytes) return;
  buffer->offsets = buffer->bytes + ranks;
  buffer->blocks = (struct typed_block *)(buffer->offsets + ranks);
  locate_blocks(call, buffer, layout);
  if (!call_goes_on(call)) return;
  if (buffer->is_packed)
    allocate_packed(call, buffer);
  else
    use_in_place(call, buffer);
}

void uneven_buffer_copy(struct call *call, const struct uneven_buffer *buffer,
                        enum packing_direction direction, int block) {
  if (!buffer->is_packed) return;
  for (int rank = 0; rank < call->ranks && call_goes_on(call); rank++)
    if (block == ALL_BLOCKS || block == rank)
      copy_block(call, direction, buffer->blocks[rank], buffer->data + buffer->offsets[rank]);
}

void uneven_buffer_read(struct call *call, struct uneven_buffer *buffer,
                        struct uneven_layout layout) {
  uneven_buffer_open(call, buffer, layout);
  uneven_buffer_copy(call, buffer, PACK, ALL_BLOCKS);
}

void buffer_check_own_block(struct call *call, size_t sent_bytes, size_t expected_bytes) {
  if (sent_bytes == expected_bytes) return;
  call_fail(call,
            "rank %d sends %zu bytes to itself, but expects %zu: make the counts and types agree",
            call->rank, sent_bytes, expected_bytes);
}
