/* kernels_bench [mx|tiles]: one core's speed at MX codecs and tile copies, and each format's error.
 * Each speed is the best of several short runs, in GB/s of plain data. */
#include "tests/unit/kernels/numbers.h"
#include "transport/os/clock.h"

#include <mccl_mx.h>
#include <mccl_tile.h>
#include <stdio.h>

enum { RUNS = 15, RUN_BYTES = 16 << 20, MEMORY_BYTES = 64 << 20, BOX_BYTES = 32 << 10 };

struct work {
  char *tensor, *buffer;
  size_t bytes; /* that one pass handles */
  mcclMxFormat_t format;
  mcclTile_t tile;
  size_t pitch, width;
};

static void must(mcclResult_t result) {
  if (result == mcclSuccess) return;
  fprintf(stderr, "%s\n", mcclGetLastError(NULL));
  exit(1);
}

static double speed(void (*pass)(const struct work *), const struct work *work) {
  size_t passes = work->bytes < RUN_BYTES ? RUN_BYTES / work->bytes : 1;
  double best = 0;
  for (int run = 0; run < RUNS; run++) {
    uint64_t start_ns = clock_now_ns();
    for (size_t i = 0; i < passes; i++) pass(work);
    best = fmax(best, (double)(passes * work->bytes) / (double)(clock_now_ns() - start_ns));
  }
  return best;
}

static void quantize(const struct work *work) {
  must(mcclMxQuantize(work->tensor, work->buffer, work->bytes / sizeof(float), mcclFloat32,
                      work->format));
}

static void dequantize(const struct work *work) {
  must(mcclMxDequantize(work->buffer, work->buffer + MEMORY_BYTES / 2, work->bytes / sizeof(float),
                        mcclFloat32, work->format));
}

static double relative_error(const struct work *work) {
  const float *values = (const float *)work->tensor,
              *back = (const float *)(work->buffer + MEMORY_BYTES / 2);
  double signal = 0, noise = 0;
  for (size_t i = 0; i < work->bytes / sizeof(float); i++) {
    signal += pow(values[i], 2);
    noise += pow(values[i] - back[i], 2);
  }
  return sqrt(noise / signal);
}

static void report_mx(struct work *work) {
  const size_t sizes[] = {256 << 10, 16 << 20};
  for (size_t i = 0; i < sizes[1] / sizeof(float); i++)
    ((float *)work->tensor)[i] = (float)random_normal();
  printf("%-12s %17s %17s\n%-12s %8s %8s %8s %8s %10s\n", "", "256 KiB", "16 MiB", "format",
         "encode", "decode", "encode", "decode", "RMS error");
  mcclMxInfo_t info = MCCL_MX_INFO_INITIALIZER;
  for (work->format = mcclMx9; mcclMxGetInfo(work->format, &info) == mcclSuccess; work->format++) {
    printf("%-12s", info.name);
    for (int i = 0; i < 2; i++) {
      work->bytes = sizes[i];
      printf(" %8.1f", speed(quantize, work));
      printf(" %8.1f", speed(dequantize, work));
    }
    printf(" %9.2f%%\n", 100 * relative_error(work));
  }
}

/* Each pass moves the whole tensor through one buffer, a box or as many adjacent bytes at a time.
 */
static void move_boxes(const struct work *work, bool load) {
  for (size_t row = 0; row < work->bytes / work->pitch; row += BOX_BYTES / work->width) {
    for (size_t column = 0; column < work->pitch; column += work->width) {
      const int64_t at[] = {(int64_t)column, (int64_t)row};
      must(load ? mcclTileLoad(&work->tile, at, work->buffer, NULL, NULL)
                : mcclTileStore(&work->tile, at, work->buffer, NULL, NULL));
    }
  }
}

static void load(const struct work *work) { move_boxes(work, true); }
static void store(const struct work *work) { move_boxes(work, false); }

/* Volatile, so that the compiler neither drops nor replaces the calls. */
static void *(*volatile copy)(void *, const void *, size_t) = memcpy;

static void copy_out(const struct work *work) {
  for (size_t at = 0; at < work->bytes; at += BOX_BYTES)
    copy(work->buffer, work->tensor + at, BOX_BYTES);
}

static void copy_in(const struct work *work) {
  for (size_t at = 0; at < work->bytes; at += BOX_BYTES)
    copy(work->tensor + at, work->buffer, BOX_BYTES);
}

static void report_tiles(struct work *work) {
  const size_t tensors[][2] = {
      {256, 1024}, {256, 12288}, {4096, 12288}}; /* rows, and their bytes */
  printf("%-14s %8s %8s %10s %8s %10s\n", "tensor bytes", "box row", "load", "of memcpy", "store",
         "of memcpy");
  for (int t = 0; t < 3; t++) {
    work->pitch = tensors[t][1];
    work->bytes = tensors[t][0] * work->pitch;
    for (work->width = 256; work->width < work->pitch; work->width *= 4) {
      must(mcclTileEncode(
          &work->tile, work->tensor, mcclUint8, 2, (size_t[]){work->pitch, tensors[t][0]}, NULL,
          (size_t[]){work->width, BOX_BYTES / work->width}, mcclTileSwizzleNone, mcclTileFillZero));
      double loads = speed(load, work), stores = speed(store, work);
      printf("%5zu x %-6zu %8zu %8.1f %9.0f%% %8.1f %9.0f%%\n", tensors[t][0], work->pitch,
             work->width, loads, 100 * loads / speed(copy_out, work), stores,
             100 * stores / speed(copy_in, work));
    }
  }
}

int main(int argc, char **argv) {
  bool mx = argc == 1 || strcmp(argv[1], "mx") == 0,
       tiles = argc == 1 || strcmp(argv[1], "tiles") == 0;
  if (argc > 2 || (!mx && !tiles)) {
    fputs("usage: kernels_bench [mx|tiles]\n", stderr);
    return 2;
  }
  char *memory = aligned_alloc(4096, 2 * MEMORY_BYTES);
  if (!memory) return 1;
  memset(memory, 1, 2 * MEMORY_BYTES);
  struct work work = {.tensor = memory, .buffer = memory + MEMORY_BYTES};
  if (mx) report_mx(&work);
  if (tiles) report_tiles(&work);
  free(memory);
  return 0;
}
