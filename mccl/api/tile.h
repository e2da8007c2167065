/* Reading a tile descriptor. */
#ifndef MCCL_API_TILE_H
#define MCCL_API_TILE_H

#include "mccl/kernels/box.h"

/* Raises mcclInvalidArgument unless `tile` came from mcclTileEncode and has `coordinates`. */
mcclResult_t tile_open(const mcclTile_t *tile, const int64_t *coordinates, struct tensor *tensor);

#endif
