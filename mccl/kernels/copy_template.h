/* The copy functions of a struct reduce_path, on vectors of SIMD_BYTES. */
#ifndef MCCL_KERNELS_COPY_TEMPLATE_H
#define MCCL_KERNELS_COPY_TEMPLATE_H

#include "mccl/kernels/simd.h"

enum {
  COPY_PREFETCH_BYTES = 512,
  COPY_PREFETCH_ROWS =
      4, /* the hardware follows a row, but cannot guess where a later one starts */
  COPY_PASS_BYTES = 256,
};

static void copy_streaming(void *destination, const void *source, size_t bytes) {
  char *to = destination;
  const char *from = source;
  size_t at = -(uintptr_t)to % CACHE_LINE_BYTES;
  if (bytes == 0) return;
  if (at > bytes) at = bytes;
  memcpy(to, from, at);
  for (; bytes - at >= CACHE_LINE_BYTES; at += CACHE_LINE_BYTES) {
    prefetch(from, at + COPY_PREFETCH_BYTES);
    SIMD_UNROLL for (size_t i = 0; i < CACHE_LINE_BYTES; i += SIMD_BYTES)
        vec_stream(to + at + i, vec_load(from + at + i, SIMD_BYTES), SIMD_BYTES);
  }
  memcpy(to + at, from + at, bytes - at);
  vec_fence();
}

SIMD_INLINE void copy_piece(char *to, const char *from, size_t bytes) {
  if (bytes < SIMD_BYTES) {
    memcpy(to, from, bytes);
    return;
  }
  SIMD_UNROLL for (size_t at = 0; at < bytes; at += SIMD_BYTES)
      vec_store(to + at, vec_load(from + at, SIMD_BYTES), SIMD_BYTES);
}

/* Copies each row in chunks of a constant size. The last chunk overlaps the one before it. */
SIMD_INLINE void copy_in_chunks(char *to, size_t to_stride, const char *from, size_t from_stride,
                                size_t width, size_t rows, size_t chunk) {
  const char *sparse = to_stride > from_stride ? to : from;
  size_t sparse_stride = to_stride > from_stride ? to_stride : from_stride;
  for (size_t row = 0; row < rows; row++) {
    char *out = to + row * to_stride;
    const char *in = from + row * from_stride;
    if (chunk >= CACHE_LINE_BYTES) prefetch(sparse, (row + COPY_PREFETCH_ROWS) * sparse_stride);
    for (size_t at = 0; at < width - chunk; at += chunk) copy_piece(out + at, in + at, chunk);
    copy_piece(out + width - chunk, in + width - chunk, chunk);
  }
}

static void copy_rows(char *to, size_t to_stride, const char *from, size_t from_stride,
                      size_t width, size_t rows) {
#define COPY_IN_CHUNKS(chunk) copy_in_chunks(to, to_stride, from, from_stride, width, rows, chunk)
  if (rows == 1)
    memcpy(to, from, width);
  else if (width % COPY_PASS_BYTES == 0)
    COPY_IN_CHUNKS(COPY_PASS_BYTES);
  else if (width >= CACHE_LINE_BYTES)
    COPY_IN_CHUNKS(CACHE_LINE_BYTES);
  else if (width >= 16)
    COPY_IN_CHUNKS(16);
  else if (width >= 4)
    COPY_IN_CHUNKS(4);
  else
    COPY_IN_CHUNKS(1);
#undef COPY_IN_CHUNKS
}

#endif
