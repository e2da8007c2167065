/* Random tile descriptors, and their boxes copied one element at a time. */
#ifndef TESTS_UNIT_KERNELS_TENSORS_H
#define TESTS_UNIT_KERNELS_TENSORS_H

#include "tests/unit/kernels/numbers.h"

#include <mccl_tile.h>

struct drawn_tensor {
  mcclTile_t tile;
  char *memory; /* the caller frees it */
  mcclDataType_t type;
  size_t memory_bytes, element_bytes, count;
  int dimensions;
  size_t shape[MCCL_TILE_MAX_DIMENSIONS], strides[MCCL_TILE_MAX_DIMENSIONS],
      box[MCCL_TILE_MAX_DIMENSIONS];
  int64_t coordinates[MCCL_TILE_MAX_DIMENSIONS];
  mcclTileSwizzle_t swizzle;
  uint64_t fill;
};

static inline char *zero_bytes(size_t bytes) {
  char *memory = calloc(bytes ? bytes : 1, 1);
  if (!memory) abort();
  return memory;
}

static inline char *random_bytes(size_t bytes) {
  char *memory = zero_bytes(bytes);
  uint64_t state = random_bits();
  for (size_t at = 0; at < bytes; at++)
    memory[at] = (char)((state = state * 0x5851f42d4c957f2d + 1) >> 56);
  return memory;
}

static inline char *copy_of(const char *memory, size_t bytes) {
  return memcpy(zero_bytes(bytes), memory, bytes);
}

/* Boxes that are whole, inside, across an edge or wholly outside. */
static inline void draw_dimension(struct drawn_tensor *drawn, int d) {
  size_t shape = d == 0 && random_below(3) == 0 ? 32 * (1 + random_below(9))
                                                : 1 + random_below(d < 2 ? 20 : 4);
  size_t box = random_below(3) ? 1 + random_below(shape + 1) : shape;
  if (d == 0 && drawn->swizzle) box = 1 + random_below(drawn->swizzle / drawn->element_bytes);
  drawn->shape[d] = shape;
  drawn->box[d] = box;
  drawn->count *= box;
  if (random_below(4) == 0)
    drawn->coordinates[d] = (int64_t)(random_below(shape + box + 1) - box);
  else if (box < shape)
    drawn->coordinates[d] = (int64_t)random_below(shape - box + 1);
}

/* Packed, or with gaps and with its dimensions in another order in memory. */
static inline void draw_strides(struct drawn_tensor *drawn, bool packed) {
  int innermost = packed || random_below(4) ? 0 : (int)random_below(drawn->dimensions);
  drawn->memory_bytes = drawn->element_bytes;
  for (int i = 0; i < drawn->dimensions; i++) {
    int d = (innermost + i) % drawn->dimensions;
    drawn->strides[d] = drawn->memory_bytes + (packed || random_below(3) ? 0 : random_below(9));
    drawn->memory_bytes += drawn->strides[d] * (drawn->shape[d] - 1);
  }
}

static inline struct drawn_tensor draw_tensor(bool may_swizzle) {
  static const struct {
    mcclDataType_t type;
    size_t bytes;
    uint64_t nan;
  } types[] = {{mcclUint8, 1, 0},
               {mcclFloat8e4m3, 1, 0x7f},
               {mcclFloat8e5m2, 1, 0x7e},
               {mcclFloat16, 2, 0x7e00},
               {mcclBfloat16, 2, 0x7fc0},
               {mcclFloat32, 4, 0x7fc00000},
               {mcclFloat64, 8, 0x7ff8000000000000}};
  size_t kind = random_below(sizeof types / sizeof *types);
  bool packed = random_below(3) == 0;
  struct drawn_tensor drawn = {
      .type = types[kind].type, .element_bytes = types[kind].bytes, .count = 1};
  drawn.dimensions = 1 + (int)random_below(MCCL_TILE_MAX_DIMENSIONS);
  if (random_below(2)) drawn.fill = types[kind].nan;
  if (may_swizzle && random_below(2)) drawn.swizzle = 32 << random_below(3);
  for (int d = 0; d < drawn.dimensions; d++) draw_dimension(&drawn, d);
  draw_strides(&drawn, packed);
  drawn.memory = random_bytes(drawn.memory_bytes);
  if (mcclTileEncode(&drawn.tile, drawn.memory, drawn.type, drawn.dimensions, drawn.shape,
                     packed ? NULL : drawn.strides, drawn.box, drawn.swizzle,
                     drawn.fill ? mcclTileFillNan : mcclTileFillZero) != mcclSuccess)
    abort();
  return drawn;
}

/* Where an element of the box lies in the tensor's memory; -1 if outside. */
static inline int64_t naive_offset(const struct drawn_tensor *drawn, size_t element) {
  int64_t offset = 0;
  for (int d = 0; d < drawn->dimensions; d++) {
    int64_t at = drawn->coordinates[d] + (int64_t)(element % drawn->box[d]);
    if (at < 0 || at >= (int64_t)drawn->shape[d]) return -1;
    offset += at * (int64_t)drawn->strides[d];
    element /= drawn->box[d];
  }
  return offset;
}

/* The box's elements in order. The caller frees them. */
static inline char *naive_read(const struct drawn_tensor *drawn) {
  char *dense = zero_bytes(drawn->count * drawn->element_bytes);
  for (size_t i = 0; i < drawn->count; i++) {
    int64_t offset = naive_offset(drawn, i);
    memcpy(dense + i * drawn->element_bytes,
           offset < 0 ? (const char *)&drawn->fill : drawn->memory + offset, drawn->element_bytes);
  }
  return dense;
}

/* `memory` is laid out like the tensor's. */
static inline void naive_write(const struct drawn_tensor *drawn, char *memory, const char *dense) {
  for (size_t i = 0; i < drawn->count; i++) {
    int64_t offset = naive_offset(drawn, i);
    if (offset >= 0)
      memcpy(memory + offset, dense + i * drawn->element_bytes, drawn->element_bytes);
  }
}

#endif
