/* The copy functions of a struct reduce_path, on vectors of SIMD_BYTES. */
#ifndef MCCL_KERNELS_COPY_TEMPLATE_H
#define MCCL_KERNELS_COPY_TEMPLATE_H

#include "mccl/kernels/cpu.h"
#include "mccl/kernels/simd.h"

enum {
  COPY_PREFETCH_BYTES = 512, /* how far ahead a streaming copy loads its source */
  /* The hardware follows a row, but cannot guess where a later one starts. */
  COPY_PREFETCH_ROWS = 4,
  COPY_ROWS_AHEAD_BYTES = 1536, /* about the memory's latency times one core's bandwidth */
  COPY_PASS_BYTES = 256,        /* the largest chunk, and the widest row that counts as narrow */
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
    SIMD_UNROLL
    for (size_t i = 0; i < CACHE_LINE_BYTES; i += SIMD_BYTES)
      vec_stream(to + at + i, vec_load(from + at + i, SIMD_BYTES), SIMD_BYTES);
  }
  memcpy(to + at, from + at, bytes - at);
  vec_fence();
}

SIMD_INLINE void copy_lines_twice(char *first, char *second, const char *from, size_t at,
                                  size_t end, bool streaming) {
  for (; at < end; at += CACHE_LINE_BYTES) {
    if (streaming) prefetch(from, at + 4 * (size_t)COPY_PREFETCH_BYTES);
    vec line[CACHE_LINE_BYTES / SIMD_BYTES];
    SIMD_UNROLL
    for (size_t i = 0; i < CACHE_LINE_BYTES; i += SIMD_BYTES)
      line[i / SIMD_BYTES] = vec_load(from + at + i, SIMD_BYTES);
    SIMD_UNROLL
    for (size_t i = 0; i < CACHE_LINE_BYTES; i += SIMD_BYTES)
      vec_store(first + at + i, line[i / SIMD_BYTES], SIMD_BYTES);
    SIMD_UNROLL
    for (size_t i = 0; i < CACHE_LINE_BYTES; i += SIMD_BYTES) {
      if (streaming)
        vec_stream(second + at + i, line[i / SIMD_BYTES], SIMD_BYTES);
      else
        vec_store(second + at + i, line[i / SIMD_BYTES], SIMD_BYTES);
    }
  }
}

static void copy_twice(char *first, char *second, const char *from, size_t bytes, bool streaming) {
  size_t head = -(uintptr_t)second % CACHE_LINE_BYTES;
  if (head > bytes) head = bytes;
  size_t end = bytes - (bytes - head) % CACHE_LINE_BYTES;
  memcpy(first, from, head);
  memcpy(second, from, head);
  if (streaming)
    copy_lines_twice(first, second, from, head, end, true);
  else
    copy_lines_twice(first, second, from, head, end, false);
  memcpy(first + end, from + end, bytes - end);
  memcpy(second + end, from + end, bytes - end);
  if (streaming) vec_fence();
}

SIMD_INLINE void copy_piece(char *to, const char *from, size_t bytes) {
  if (bytes < SIMD_BYTES) {
    memcpy(to, from, bytes);
    return;
  }
  SIMD_UNROLL
  for (size_t at = 0; at < bytes; at += SIMD_BYTES)
    vec_store(to + at, vec_load(from + at, SIMD_BYTES), SIMD_BYTES);
}

SIMD_INLINE void prefetch_piece(const char *base, size_t offset, size_t bytes) {
  SIMD_UNROLL
  for (size_t at = 0; at + CACHE_LINE_BYTES <= bytes; at += CACHE_LINE_BYTES)
    prefetch(base, offset + at);
}

/* Copies each row in chunks of a constant size. The last chunk overlaps the one before it.
 *
 * A wide row is prefetched whole. Of a narrow one only the start is: if the pitch is a multiple of
 * a page, all rows share a few cache sets, and more lines would evict each other. */
SIMD_INLINE void copy_in_chunks(char *to, size_t to_stride, const char *from, size_t from_stride,
                                size_t width, size_t rows, size_t chunk) {
  const char *sparse = to_stride > from_stride ? to : from;
  size_t sparse_stride = to_stride > from_stride ? to_stride : from_stride;
  bool is_wide = chunk >= CACHE_LINE_BYTES && width > COPY_PASS_BYTES;
  size_t ahead = COPY_PREFETCH_ROWS;
  while (is_wide && (ahead - 1) * width >= COPY_ROWS_AHEAD_BYTES) ahead--;
  for (size_t row = 0; row < rows; row++) {
    char *out = to + row * to_stride;
    const char *in = from + row * from_stride;
    size_t later = (row + ahead) * sparse_stride;
    bool fetches_later = is_wide && row + ahead < rows;
    if (chunk >= CACHE_LINE_BYTES && !is_wide) prefetch(sparse, later);
    for (size_t at = 0; at < width - chunk; at += chunk) {
      if (fetches_later) prefetch_piece(sparse, later + at, chunk);
      copy_piece(out + at, in + at, chunk);
    }
    if (fetches_later) prefetch_piece(sparse, later + width - chunk, chunk);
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

static void stream_rows(char *to, size_t to_stride, const char *from, size_t width, size_t rows) {
  for (size_t row = 0; row < rows; row++, to += to_stride, from += width) {
    for (size_t at = 0; at < width; at += SIMD_BYTES)
      vec_stream(to + at, vec_load(from + at, SIMD_BYTES), SIMD_BYTES);
  }
  vec_fence();
}

#endif
