/* Reading a tile descriptor. */
#ifndef MCCL_API_TILE_H
#define MCCL_API_TILE_H

#include "mccl/kernels/box.h"

/* Copies the descriptor into `tensor`. Raises mcclInvalidArgument if `tile` did not come from
 * mcclTileEncode, or `coordinates` is NULL. */
mcclResult_t tile_open(const mcclTile_t *tile, const int64_t *coordinates, struct tensor *tensor);

#endif
