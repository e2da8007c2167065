/* Making and reading tile descriptors. */
#include "mccl/api/tile.h"

#include "mccl/base/arguments.h"
#include "mccl/kernels/types.h"

#include <string.h>

#define TILE_MAGIC 0x31656c69746d636dULL

_Static_assert(sizeof(struct tensor) <= sizeof(mcclTile_t), "a descriptor holds a tensor");

/* Eight bytes of the type's quiet NaN; 0 if it has none. */
static uint64_t nan_pattern(mcclDataType_t type) {
  switch (type) {
  case mcclFloat8e4m3: return 0x7f7f7f7f7f7f7f7f;
  case mcclFloat8e5m2: return 0x7e7e7e7e7e7e7e7e;
  case mcclFloat16: return 0x7e007e007e007e00;
  case mcclBfloat16: return 0x7fc07fc07fc07fc0;
  case mcclFloat32: return 0x7fc000007fc00000;
  case mcclFloat64: return 0x7ff8000000000000;
  default: return 0;
  }
}

static bool multiply(size_t a, size_t b, size_t *product) {
  return !__builtin_mul_overflow(a, b, product) && *product <= PTRDIFF_MAX;
}

static mcclResult_t set_shape(struct tensor *tensor, const size_t *shape, const size_t *strides) {
  size_t packed = type_bytes(tensor->type), span = packed;
  bool empty = false;
  for (int d = 0; d < tensor->dimensions; d++) {
    size_t reach = 0;
    tensor->shape[d] = shape[d];
    tensor->strides[d] = strides ? strides[d] : packed;
    empty = empty || shape[d] == 0;
    if (strides && strides[d] > PTRDIFF_MAX && shape[d] > 1)
      return error_raise(mcclInvalidArgument,
                         "strides[%d] is %td, and cannot be negative: describe the tensor from its "
                         "lowest address",
                         d, (ptrdiff_t)strides[d]);
    if (!multiply(shape[d] ? shape[d] - 1 : 0, tensor->strides[d], &reach) ||
        reach > PTRDIFF_MAX - span || span + reach > UINTPTR_MAX - (uintptr_t)tensor->base)
      return error_raise(
          mcclInvalidArgument,
          "the tensor's size overflows at dimension %d: %zu elements, %zu bytes apart", d, shape[d],
          tensor->strides[d]);
    span += reach;
    packed *= shape[d];
  }
  tensor->span_bytes = span;
  if (!tensor->base && !empty) return refuse_null("base");
  return mcclSuccess;
}

static mcclResult_t set_box(struct tensor *tensor, const size_t *box) {
  tensor->box_bytes = type_bytes(tensor->type);
  for (int d = 0; d < tensor->dimensions; d++) {
    tensor->box[d] = box[d];
    tensor->rows = d == 0 ? 1 : tensor->rows * box[d];
    if (box[d] == 0)
      return error_raise(mcclInvalidArgument, "box[%d] is 0, and must be at least 1", d);
    if (!multiply(tensor->box_bytes, box[d], &tensor->box_bytes))
      return error_raise(mcclInvalidArgument,
                         "the box's size overflows at dimension %d: %zu elements", d, box[d]);
  }
  tensor->buffer_bytes = tensor->box_bytes;
  return mcclSuccess;
}

static mcclResult_t set_swizzle(struct tensor *tensor, mcclTileSwizzle_t swizzle) {
  size_t row_bytes = tensor->box[0] * type_bytes(tensor->type);
  if (swizzle == mcclTileSwizzleNone) return mcclSuccess;
  if (swizzle != mcclTileSwizzle32 && swizzle != mcclTileSwizzle64 && swizzle != mcclTileSwizzle128)
    return error_raise(mcclInvalidArgument,
                       "swizzle %d is unknown: pass a value of mcclTileSwizzle_t", (int)swizzle);
  tensor->swizzle_bytes = swizzle;
  if (row_bytes > tensor->swizzle_bytes)
    return error_raise(
        mcclInvalidArgument,
        "rows of %zu bytes are too wide for a %d-byte swizzle: box[0] can be at most %zu",
        row_bytes, (int)swizzle, swizzle / type_bytes(tensor->type));
  if (!multiply(tensor->rows, swizzle, &tensor->buffer_bytes))
    return error_raise(mcclInvalidArgument,
                       "the box's size overflows once its rows are padded for the swizzle");
  return mcclSuccess;
}

static mcclResult_t set_fill(struct tensor *tensor, mcclTileFill_t fill) {
  if (fill == mcclTileFillZero) return mcclSuccess;
  if (fill != mcclTileFillNan)
    return error_raise(mcclInvalidArgument, "fill %d is unknown: pass a value of mcclTileFill_t",
                       (int)fill);
  tensor->fill = nan_pattern(tensor->type);
  if (tensor->fill) return mcclSuccess;
  return error_raise(mcclInvalidArgument, "%s has no NaN: use mcclTileFillZero",
                     type_name(tensor->type));
}

static mcclResult_t describe(struct tensor *tensor, const size_t *shape, const size_t *strides,
                             const size_t *box) {
  if (!shape || !box) return refuse_null(shape ? "box" : "shape");
  if (type_bytes(tensor->type) == 0) return refuse_type(tensor->type);
  if (tensor->dimensions < 1 || tensor->dimensions > MCCL_TILE_MAX_DIMENSIONS)
    return error_raise(mcclInvalidArgument, "a tensor has from 1 to %d dimensions, not %d",
                       MCCL_TILE_MAX_DIMENSIONS, tensor->dimensions);
  mcclResult_t result = set_shape(tensor, shape, strides);
  return result == mcclSuccess ? set_box(tensor, box) : result;
}

mcclResult_t mcclTileEncode(mcclTile_t *tile, void *base, mcclDataType_t datatype, int dimensions,
                            const size_t *shape, const size_t *strides, const size_t *box,
                            mcclTileSwizzle_t swizzle, mcclTileFill_t fill) {
  if (!tile) return error_in(__func__, refuse_null("tile"));
  *tile = (mcclTile_t){{0}};
  struct tensor tensor = {
      .magic = TILE_MAGIC, .base = base, .type = datatype, .dimensions = dimensions};
  mcclResult_t result = describe(&tensor, shape, strides, box);
  if (result == mcclSuccess) result = set_swizzle(&tensor, swizzle);
  if (result == mcclSuccess) result = set_fill(&tensor, fill);
  if (result == mcclSuccess) memcpy(tile, &tensor, sizeof tensor);
  return error_in(__func__, result);
}

static mcclResult_t read_descriptor(const mcclTile_t *tile, struct tensor *tensor) {
  if (!tile) return refuse_null("the descriptor");
  memcpy(tensor, tile, sizeof *tensor);
  if (tensor->magic == TILE_MAGIC) return mcclSuccess;
  return error_raise(mcclInvalidArgument,
                     "the descriptor is not one that mcclTileEncode has accepted");
}

mcclResult_t tile_open(const mcclTile_t *tile, const int64_t *coordinates, struct tensor *tensor) {
  if (!coordinates) return error_raise(mcclInvalidArgument, "the coordinates are NULL");
  return read_descriptor(tile, tensor);
}

mcclResult_t mcclTileGetBytes(const mcclTile_t *tile, size_t *boxBytes, size_t *bufferBytes) {
  struct tensor tensor = {0};
  mcclResult_t result = read_descriptor(tile, &tensor);
  if (result == mcclSuccess && boxBytes) *boxBytes = tensor.box_bytes;
  if (result == mcclSuccess && bufferBytes) *bufferBytes = tensor.buffer_bytes;
  return error_in(__func__, result);
}
