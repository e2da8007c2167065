/* Tile descriptors: move a box of a strided tensor to or from a dense buffer, or between ranks.
 *
 * Dimension 0 is the innermost: a box's elements are ordered with that index running fastest.
 * Coordinates name a box's first element, one for each dimension, and may lie anywhere. What is
 * outside the tensor is read as the fill value, and is not written. Every call copies the
 * descriptor and the coordinates, so both may be reused as soon as it returns. */
#ifndef MCCL_TILE_H
#define MCCL_TILE_H

#include <mccl.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MCCL_TILE_MAX_DIMENSIONS 5

/* Owns nothing, and may be copied. It holds an address, so it means nothing to another process. */
typedef struct {
  uint64_t internal[32];
} mcclTile_t;

/* With a swizzle of W bytes, each row of the dense buffer takes W bytes, and the byte that belongs
 * at offset o lies at o ^ (((o >> 7) % (W / 16)) << 4). Padding is neither read nor written. */
typedef enum {
  mcclTileSwizzleNone = 0,
  mcclTileSwizzle32 = 32,
  mcclTileSwizzle64 = 64,
  mcclTileSwizzle128 = 128
} mcclTileSwizzle_t;

typedef enum {
  mcclTileFillZero = 0,
  mcclTileFillNan = 1 /* for floats only */
} mcclTileFill_t;

/* `shape` and `box` are in elements. `strides` are in bytes, and NULL means a packed tensor. Each
 * array has an entry for every dimension. */
MCCL_API mcclResult_t mcclTileEncode(mcclTile_t *tile, void *base, mcclDataType_t datatype,
                                     int dimensions, const size_t *shape, const size_t *strides,
                                     const size_t *box, mcclTileSwizzle_t swizzle,
                                     mcclTileFill_t fill);

/* The size of the box's elements, and of the dense buffer, which a swizzle may pad. Either pointer
 * may be NULL. */
MCCL_API mcclResult_t mcclTileGetBytes(const mcclTile_t *tile, size_t *boxBytes,
                                       size_t *bufferBytes);

/* Each copies one box, and then adds boxBytes to `moved` unless that is NULL, however much was
 * filled or clipped. The buffer must not overlap the box. A NULL stream means "now". */
MCCL_API mcclResult_t mcclTileLoad(const mcclTile_t *tile, const int64_t *coordinates, void *buffer,
                                   mcclSemaphore_t moved, mcclStream_t stream);
MCCL_API mcclResult_t mcclTileStore(const mcclTile_t *tile, const int64_t *coordinates,
                                    const void *buffer, mcclSemaphore_t moved, mcclStream_t stream);

/* ---- Between ranks ----
 *
 * A box travels as its elements in order, unswizzled. So these match mcclSend and mcclRecv, or a
 * box of another shape, if count and type agree. */
MCCL_API mcclResult_t mcclTileSend(const mcclTile_t *tile, const int64_t *coordinates, int peer,
                                   mcclComm_t comm, mcclStream_t stream);
MCCL_API mcclResult_t mcclTileRecv(const mcclTile_t *tile, const int64_t *coordinates, int peer,
                                   mcclComm_t comm, mcclStream_t stream);
/* Sends to all of `peers` side by side, as a group would. Each of them receives as usual. */
MCCL_API mcclResult_t mcclTileMulticast(const mcclTile_t *tile, const int64_t *coordinates,
                                        const int *peers, int peerCount, mcclComm_t comm,
                                        mcclStream_t stream);

/* A collective. Rank r's box lands at recvCoordinates, moved on by r boxes along `dimension`. The
 * two boxes agree in count and type. In place: the box sent is the one where it would land. */
MCCL_API mcclResult_t mcclTileAllGather(const mcclTile_t *sendTile, const int64_t *sendCoordinates,
                                        const mcclTile_t *recvTile, const int64_t *recvCoordinates,
                                        int dimension, mcclComm_t comm, mcclStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
