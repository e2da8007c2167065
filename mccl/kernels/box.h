/* A box of a strided tensor, seen as the sequence of its bytes. Any thread may call. */
#ifndef MCCL_KERNELS_BOX_H
#define MCCL_KERNELS_BOX_H

#include <mccl_tile.h>
#include <stdbool.h>

/* What an mcclTile_t holds. No size or address that follows from it overflows. */
struct tensor {
  uint64_t magic;
  char *base;
  mcclDataType_t type;
  int dimensions;
  size_t shape[MCCL_TILE_MAX_DIMENSIONS];
  size_t strides[MCCL_TILE_MAX_DIMENSIONS];
  size_t box[MCCL_TILE_MAX_DIMENSIONS];
  size_t span_bytes;    /* from the first byte to the last, gaps included */
  size_t swizzle_bytes; /* 0 for none */
  size_t rows;          /* of the box, each along dimension 0 */
  size_t box_bytes, buffer_bytes;
  uint64_t fill; /* the fill value, repeated */
};

/* Indices from `first` to before `end` are inside the tensor. */
struct box_level {
  size_t extent, stride, first, end;
};

/* Level 0 is a row of adjacent bytes, as long as merging dimensions can make it. */
struct box {
  char *origin; /* of the first byte inside the tensor; NULL if there is none */
  uint64_t fill;
  bool exceeds_cache; /* the tensor does, so what is written to it would not stay cached */
  int depth;
  struct box_level levels[MCCL_TILE_MAX_DIMENSIONS + 1];
};

/* The box at `coordinates`, moved on by `boxes` boxes along `dimension`. */
void box_place(struct box *box, const struct tensor *tensor, const int64_t *coordinates,
               int dimension, int boxes);

/* Whether both are the same bytes in the same order. */
bool box_equals(const struct box *a, const struct box *b);

/* Whether a box shares an element with a row of `boxes` boxes along `dimension` of `other`. It can
 * tell only if both tensors have the same base and strides, and returns false otherwise. */
bool box_overlaps_row(const struct tensor *tensor, const int64_t *coordinates,
                      const struct tensor *other, const int64_t *other_coordinates, int dimension,
                      int boxes);

/* How far the box reaches from its origin, gaps included. */
size_t box_span_bytes(const struct box *box);

/* Copy bytes `offset` to `offset + bytes` of the box, which may start and end within elements. */
void box_read(const struct box *box, size_t offset, size_t bytes, void *to);
void box_write(const struct box *box, size_t offset, size_t bytes, const void *from);

/* The same from one box to another. */
void box_copy(const struct box *to, const struct box *from, size_t offset, size_t bytes);

/* Copy the whole box to or from a buffer that is laid out as the tensor's swizzle says. */
void box_load(const struct box *box, const struct tensor *tensor, void *buffer);
void box_store(const struct box *box, const struct tensor *tensor, const void *buffer);

#endif
