/* An MPI buffer, as the bytes that MCCL sends or receives.
 *
 * Ranks may describe the same data by different types, so the type must not decide whether MCCL
 * takes a call. A buffer of a contiguous type is used where it lies, and any other is packed. */
#ifndef MCCL_MPI_BUFFER_H
#define MCCL_MPI_BUFFER_H

#include "mccl/mpi/call.h"
#include "mccl/mpi/datatype.h"
#include "mccl/mpi/packing.h"

/* An array of int, or in the large-count forms of MPI_Count or MPI_Aint. */
struct integers {
  const void *values;
  size_t width;
};
#define INTEGERS(array) ((struct integers){array, sizeof *(array)})

static inline MPI_Count integers_at(struct integers integers, int index) {
  return integers.width == sizeof(int) ? ((const int *)integers.values)[index]
                                       : ((const MPI_Count *)integers.values)[index];
}

/* A buffer as the program gives it, with blocks of one size that follow each other. */
struct even_layout {
  const void *address;
  MPI_Count count;
  MPI_Datatype type;
};

/* The same with a block for each rank. With `types`, each block has its own type, and the
 * displacements are in bytes. */
struct uneven_layout {
  const void *address;
  struct integers counts, displacements;
  MPI_Datatype type;
  const MPI_Datatype *types;
};

struct even_buffer {
  char *data;
  size_t block_bytes;
  int blocks;
  bool is_packed;
  struct typed_block first;
  struct scalar scalar;
};

struct uneven_buffer {
  char *data;
  size_t *bytes, *offsets; /* of each block in `data` */
  bool is_packed;
  struct typed_block *blocks;
};

/* In place of a block's index. */
enum { ALL_BLOCKS = -1 };

/* These leave `data` undefined if it is packed. The buffer lasts until call_end. */
void even_buffer_open(struct call *call, struct even_buffer *buffer, struct even_layout layout,
                      int blocks);
void uneven_buffer_open(struct call *call, struct uneven_buffer *buffer,
                        struct uneven_layout layout);

/* If the buffer is packed, these copy a block from the program's memory to `data`, or back. */
void even_buffer_copy(struct call *call, const struct even_buffer *buffer,
                      enum packing_direction direction, int block);
void uneven_buffer_copy(struct call *call, const struct uneven_buffer *buffer,
                        enum packing_direction direction, int block);

/* Opens a buffer and packs all of it. */
void even_buffer_read(struct call *call, struct even_buffer *buffer, struct even_layout layout,
                      int blocks);
void uneven_buffer_read(struct call *call, struct uneven_buffer *buffer,
                        struct uneven_layout layout);

/* Fails the call unless this rank expects from itself as many bytes as it sends. */
void buffer_check_own_block(struct call *call, size_t sent_bytes, size_t expected_bytes);

#endif
