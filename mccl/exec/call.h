/* A collective call whose arguments have been checked: what binds a plan to memory. */
#ifndef MCCL_EXEC_CALL_H
#define MCCL_EXEC_CALL_H

#include "mccl/kernels/reduce.h"
#include "mccl/plan/plan.h"
#include "mccl/plan/signature.h"

/* A run of elements. */
struct span {
  size_t offset, count;
};

/* How a buffer divides into one block for each rank. */
struct layout {
  char *base;
  size_t total;              /* elements in all of it */
  size_t stride;             /* from block to block; the last ones may be short or empty */
  const struct span *blocks; /* in an uneven form, instead of the stride */
};

static inline struct span layout_block(const struct layout *layout, int block) {
  if (block == WHOLE) return (struct span){0, layout->total};
  if (layout->blocks) return layout->blocks[block];
  size_t offset = (size_t)block * layout->stride;
  if (offset >= layout->total) return (struct span){0, 0};
  size_t left = layout->total - offset;
  return (struct span){offset, left < layout->stride ? left : layout->stride};
}

/* What a pre-multiplied sum scales this rank's input by. */
struct multiplier {
  const void *address; /* if not NULL, the value is read from here when the call starts */
  uint64_t value;
};

struct codec_tile;

struct call {
  union signature signature; /* the sequence number is set when the call is issued */
  struct layout input, output;
  size_t element_bytes;
  const struct reduce_kernel *kernel; /* NULL unless it reduces */
  struct multiplier multiplier;
  struct span *uneven_blocks; /* owned: the memory behind the layouts' `blocks` */
  size_t uneven_bytes;        /* in the blocks of the larger buffer */
  const void *(*codec)(const struct codec_tile *tile); /* from view.h; NULL for plain bytes */
  struct box_gather *boxes;                            /* owned; may be NULL */
  mcclSemaphore_t landed; /* held: signalled after each round of a signalling all-gather */
};

#endif
