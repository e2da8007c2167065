/* A message to oneself does the copying. MPI_Pack is limited to 2 GiB, reports its errors to the
 * wrong handler, and in some MPIs refuses MPI_BOTTOM. */
#include "mccl/mpi/packing.h"

#include <limits.h>
#include <stdatomic.h>
#include <sys/param.h>

enum { CHUNK_BYTES = 1 << 30, TAG_COUNT = 1 << 15 /* which every MPI allows */ };

static MPI_Comm self;

void packing_start(void) {
  PMPI_Comm_dup(MPI_COMM_SELF, &self);
  PMPI_Comm_set_errhandler(self, MPI_ERRORS_RETURN);
}

void packing_stop(void) { PMPI_Comm_free(&self); }

/* Threads differ in their tags, so that they do not receive each other's messages. */
static int own_tag(void) {
  static atomic_uint threads;
  static _Thread_local unsigned number;
  if (number == 0) number = ++threads;
  return (int)(number % TAG_COUNT);
}

static int copy(enum packing_direction direction, struct typed_block block, char *packed,
                int packed_count, MPI_Datatype packed_type) {
  int tag = own_tag();
  if (direction == PACK)
    return PMPI_Sendrecv(block.address, (int)block.count, block.type, 0, tag, packed, packed_count,
                         packed_type, 0, tag, self, MPI_STATUS_IGNORE);
  return PMPI_Sendrecv(packed, packed_count, packed_type, 0, tag, block.address, (int)block.count,
                       block.type, 0, tag, self, MPI_STATUS_IGNORE);
}

/* For a single element whose bytes are too many for an int. */
static int copy_huge(enum packing_direction direction, struct typed_block block, char *packed) {
  size_t rest = block.type_bytes % CHUNK_BYTES;
  int lengths[] = {(int)(block.type_bytes / CHUNK_BYTES), (int)rest};
  MPI_Aint offsets[] = {0, (MPI_Aint)(block.type_bytes - rest)};
  MPI_Datatype parts[] = {MPI_DATATYPE_NULL, MPI_PACKED}, whole;
  PMPI_Type_contiguous(CHUNK_BYTES, MPI_PACKED, &parts[0]);
  PMPI_Type_create_struct(2, lengths, offsets, parts, &whole);
  PMPI_Type_commit(&whole);
  int code = copy(direction, block, packed, 1, whole);
  PMPI_Type_free(&whole);
  PMPI_Type_free(&parts[0]);
  return code;
}

__attribute__((noinline)) int packing_copy(enum packing_direction direction,
                                           struct typed_block block, char *packed) {
  int code = MPI_SUCCESS;
  for (size_t left = block.type_bytes ? block.count : 0; left > 0 && code == MPI_SUCCESS;
       left -= block.count) {
    block.count = MIN(left, MAX(CHUNK_BYTES / block.type_bytes, 1));
    size_t bytes = block.count * block.type_bytes;
    code = bytes > INT_MAX ? copy_huge(direction, block, packed)
                           : copy(direction, block, packed, (int)bytes, MPI_PACKED);
    block.address = address_plus(block.address, (MPI_Aint)block.count * block.type_extent);
    packed += bytes;
  }
  return code;
}
