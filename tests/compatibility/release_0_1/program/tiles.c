/* Tile descriptors. */
#include <math.h>

#include "program.h"

enum { ROWS = 8, COLUMNS = 6 };

/* Describes boxes of two columns in a row-major matrix. */
static mcclTile_t *describe(float matrix[ROWS][COLUMNS], mcclTileSwizzle_t swizzle,
                            mcclTileFill_t fill) {
  mcclTile_t *tile = guarded(&(mcclTile_t){0}, sizeof *tile);
  OK(mcclTileEncode(tile, matrix, mcclFloat32, 2, (size_t[]){COLUMNS, ROWS},
                    (size_t[]){sizeof(float), sizeof *matrix}, (size_t[]){2, ROWS}, swizzle, fill));
  return tile;
}

static void use_swizzle(float matrix[ROWS][COLUMNS], mcclTileSwizzle_t swizzle, size_t row_bytes) {
  mcclTile_t *tile = describe(matrix, swizzle, mcclTileFillZero);
  size_t box_bytes = 0;
  size_t buffer_bytes = 0;
  OK(mcclTileGetBytes(tile, &box_bytes, &buffer_bytes));
  EXPECT(box_bytes == sizeof(float[ROWS][2]) && buffer_bytes == ROWS * row_bytes);

  float buffer[ROWS * 32];
  OK(mcclTileLoad(tile, (int64_t[]){COLUMNS - 1, 0}, buffer, NULL, NULL));
  for (size_t row = 0; row < ROWS; row++) {
    size_t offset = row * row_bytes;
    if (swizzle != mcclTileSwizzleNone) offset ^= (offset >> 7) % (row_bytes / 16) << 4;
    EXPECT_ARRAY(buffer + offset / sizeof(float), float, matrix[row][COLUMNS - 1], 0);
  }
}

static void use_fill_and_store(float matrix[ROWS][COLUMNS]) {
  float buffer[ROWS][2];
  float copy[ROWS][COLUMNS] = {0};
  mcclSemaphore_t moved;
  OK(mcclSemaphoreCreate(&moved, 0));
  OK(mcclTileLoad(describe(matrix, mcclTileSwizzleNone, mcclTileFillNan), (int64_t[]){-1, 0},
                  buffer, moved, NULL));
  OK(mcclTileStore(describe(copy, mcclTileSwizzleNone, mcclTileFillZero), (int64_t[]){2, 0}, buffer,
                   moved, NULL));
  OK(mcclSemaphoreWait(moved, 2 * sizeof buffer, 0));
  EXPECT(copy[1][1] == 0 && isnan(copy[1][2]) && copy[1][3] == matrix[1][0]);
  OK(mcclSemaphoreDestroy(moved));
}

void use_tiles(mcclComm_t comm, int rank) {
  float matrix[ROWS][COLUMNS];
  for (int row = 0; row < ROWS; row++)
    for (int column = 0; column < COLUMNS; column++)
      matrix[row][column] = (float)(100 * rank + 10 * row + column);
  use_swizzle(matrix, mcclTileSwizzleNone, sizeof(float[2]));
  use_swizzle(matrix, mcclTileSwizzle32, 32);
  use_swizzle(matrix, mcclTileSwizzle64, 64);
  use_swizzle(matrix, mcclTileSwizzle128, 128);
  use_fill_and_store(matrix);

  float result[ROWS][COLUMNS] = {0};
  const mcclTile_t *from = describe(matrix, mcclTileSwizzleNone, mcclTileFillZero);
  const mcclTile_t *to = describe(result, mcclTileSwizzleNone, mcclTileFillZero);
  const int64_t first[] = {0, 0};
  const int64_t second[] = {2, 0};
  if (rank == 0) OK(mcclTileMulticast(from, second, (int[]){1, 2}, 2, comm, NULL));
  if (rank != 0) OK(mcclTileRecv(to, first, 0, comm, NULL));
  if (rank == 2) OK(mcclTileSend(from, first, 1, comm, NULL));
  if (rank == 1) OK(mcclTileRecv(to, second, 2, comm, NULL));
  if (rank == 1) EXPECT_ARRAY(result[1], float, 12, 13, 210, 211);
  OK(mcclTileAllGather(from, first, to, first, 0, comm, NULL));
  EXPECT_ARRAY(result[2], float, 20, 21, 120, 121, 220, 221);
}
