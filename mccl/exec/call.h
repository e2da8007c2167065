/* A collective call whose arguments have been checked. It tells the executor which memory a plan's
 * operands refer to. */
#ifndef MCCL_EXEC_CALL_H
#define MCCL_EXEC_CALL_H

#include "mccl/kernels/reduce.h"
#include "mccl/plan/plan.h"
#include "mccl/plan/signature.h"

/* A run of elements. */
struct element_range {
  size_t offset, count;
};

/* How a buffer divides into one block for each rank. */
struct block_layout {
  char *base;
  size_t total;                       /* elements in all of it */
  size_t stride;                      /* from block to block; the last ones may be short or empty */
  const struct element_range *blocks; /* used instead of the stride if the blocks differ in size */
};

static inline struct element_range layout_block(const struct block_layout *layout, int block) {
  if (block == WHOLE) return (struct element_range){0, layout->total};
  if (layout->blocks) return layout->blocks[block];
  size_t offset = (size_t)block * layout->stride;
  if (offset >= layout->total) return (struct element_range){0, 0};
  size_t left = layout->total - offset;
  return (struct element_range){offset, left < layout->stride ? left : layout->stride};
}

/* What a pre-multiplied sum scales this rank's input by. */
struct multiplier {
  const void *address; /* if not NULL, the value is read from here when the call starts */
  uint64_t value;
};

struct codec_tile;

struct call {
  union signature signature; /* the sequence number is set when the call is issued */
  struct block_layout input, output;
  size_t element_bytes;
  int steps_done;                     /* of a short call, before it became an operation */
  const struct reduce_kernel *kernel; /* NULL unless it reduces */
  struct multiplier multiplier;
  struct element_range *uneven_blocks; /* owned: the memory behind the layouts' `blocks` */
  size_t uneven_bytes;                 /* in the blocks of the larger buffer */
  /* see buffer_codec.h; NULL for plain bytes */
  const void *(*codec)(const struct codec_tile *tile);
  struct box_gather *boxes; /* owned; may be NULL */
  /* a counted reference; signalled after each round of a signalling all-gather */
  mcclSemaphore_t landed;
};

#endif
