#include "mccl/kernels/box.h"

#include "mccl/kernels/cpu.h"
#include "mccl/kernels/reduce.h"
#include "mccl/kernels/types.h"

#include <string.h>

enum {
  CACHE_BYTES = 32 << 20,   /* a usual last-level cache */
  STREAMED_BYTES = 8 << 10, /* the least that pays for the fence after streaming stores */
};

static size_t clamp(__int128 value, size_t low, size_t high) {
  return value < (__int128)low ? low : value > (__int128)high ? high : (size_t)value;
}

static void add_level(struct box *box, struct box_level outer) {
  struct box_level *inner = &box->levels[box->depth - 1];
  size_t whole = 0;
  if (outer.extent == 1) return;
  if (inner->end - inner->first == inner->extent &&
      !__builtin_mul_overflow(inner->extent, inner->stride, &whole) && whole == outer.stride) {
    size_t unit = inner->extent;
    *inner = (struct box_level){outer.extent * unit, inner->stride, outer.first * unit,
                                outer.end * unit};
  } else {
    box->levels[box->depth++] = outer;
  }
}

void box_place(struct box *box, const struct tensor *tensor, const int64_t *coordinates,
               int dimension, int boxes) {
  size_t element_bytes = type_bytes(tensor->type);
  box->origin = tensor->base;
  box->fill = tensor->fill;
  box->exceeds_cache = tensor->span_bytes > CACHE_BYTES;
  box->depth = 1;
  box->levels[0] = (struct box_level){element_bytes, 1, 0, element_bytes};
  for (int d = 0; d < tensor->dimensions; d++) {
    __int128 start = coordinates[d] + (d == dimension ? (__int128)boxes * tensor->box[d] : 0);
    struct box_level level = {tensor->box[d], tensor->strides[d], clamp(-start, 0, tensor->box[d]),
                              clamp(tensor->shape[d] - start, 0, tensor->box[d])};
    if (level.first == level.end) box->origin = NULL;
    if (box->origin && start > 0) box->origin += (size_t)start * level.stride;
    add_level(box, level);
  }
}

bool box_equals(const struct box *a, const struct box *b) {
  return a->origin == b->origin && a->depth == b->depth &&
         memcmp(a->levels, b->levels, (size_t)a->depth * sizeof *a->levels) == 0;
}

bool box_overlaps_row(const struct tensor *tensor, const int64_t *coordinates,
                      const struct tensor *other, const int64_t *other_coordinates, int dimension,
                      int boxes) {
  if (tensor->base != other->base || tensor->dimensions != other->dimensions) return false;
  for (int d = 0; d < tensor->dimensions; d++) {
    size_t shape = clamp(tensor->shape[d], 0, other->shape[d]);
    size_t first = clamp(coordinates[d], 0, shape);
    size_t end = clamp((__int128)coordinates[d] + tensor->box[d], 0, shape);
    __int128 start = other_coordinates[d];
    __int128 length = (__int128)other->box[d] * (d == dimension ? boxes : 1);
    if (tensor->strides[d] != other->strides[d] ||
        clamp(start, first, end) == clamp(start + length, first, end))
      return false;
  }
  return true;
}

size_t box_span_bytes(const struct box *box) {
  if (!box->origin) return 0;
  size_t span = 1;
  for (int i = 0; i < box->depth; i++)
    span += (box->levels[i].end - box->levels[i].first - 1) * box->levels[i].stride;
  return span;
}

/* Consecutive rows of a box that are clipped in the same way. In each, `before` bytes lie outside
 * the tensor, then `inside` bytes within it, and the rest of `width` outside again. */
struct row_run {
  size_t rows, width, before, inside;
  char *address; /* of the first byte inside */
  size_t stride;
};

/* The longest run that starts at `offset` and has at most `bytes`. */
static struct row_run run_at(const struct box *box, size_t offset, size_t bytes) {
  const struct box_level *row = &box->levels[0];
  size_t column = offset % row->extent, index = offset / row->extent;
  struct row_run run = {.rows = 1, .width = clamp(bytes, 0, row->extent - column)};
  size_t first = clamp(row->first, column, column + run.width);
  size_t end = clamp(row->end, first, column + run.width);
  size_t distance = first - row->first;
  bool inside = box->origin && first < end;
  for (int i = 1; i < box->depth; i++) {
    const struct box_level *level = &box->levels[i];
    size_t at = index % level->extent;
    index /= level->extent;
    inside = inside && at >= level->first && at < level->end;
    distance += (at - level->first) * level->stride;
    if (i == 1 && run.width == row->extent) {
      size_t stop = at < level->first ? level->first : at < level->end ? level->end : level->extent;
      run.rows = clamp(bytes / run.width, 1, stop - at);
      run.stride = level->stride;
    }
  }
  if (inside) {
    run.before = first - column;
    run.inside = end - first;
    run.address = box->origin + distance;
  }
  return run;
}

/* `offset` is that of `to` in the box. */
static void fill(char *to, size_t bytes, uint64_t pattern, size_t offset) {
  unsigned turn = offset % sizeof pattern * 8;
  if (turn) pattern = pattern >> turn | pattern << (64 - turn);
  size_t at = 0;
  for (; bytes - at >= sizeof pattern; at += sizeof pattern)
    memcpy(to + at, &pattern, sizeof pattern);
  for (; at < bytes; at++, pattern >>= 8) to[at] = (char)pattern;
}

static void fill_margins(const struct box *box, const struct row_run *run, size_t offset,
                         char *to) {
  size_t after = run->before + run->inside;
  for (size_t row = 0; row < run->rows; row++, to += run->width) {
    fill(to, run->before, box->fill, offset);
    fill(to + after, run->width - after, box->fill, offset + after);
  }
}

void box_read(const struct box *box, size_t offset, size_t bytes, void *to) {
  for (size_t done = 0; done < bytes;) {
    struct row_run run = run_at(box, offset + done, bytes - done);
    char *dense = (char *)to + done;
    if (run.inside)
      reduce_copy_rows(dense + run.before, run.width, run.address, run.stride, run.inside,
                       run.rows);
    if (run.inside < run.width) fill_margins(box, &run, offset + done, dense);
    done += run.rows * run.width;
  }
}

/* An ordinary store first reads its cache line from memory. A streaming store does not, but it is
 * fast only if it fills the line. */
static bool should_stream(const struct box *box, const struct row_run *run) {
  return box->exceeds_cache && run->inside == run->width &&
         run->rows * run->width >= STREAMED_BYTES &&
         ((uintptr_t)run->address | run->stride | run->width) % CACHE_LINE_BYTES == 0;
}

void box_write(const struct box *box, size_t offset, size_t bytes, const void *from) {
  for (size_t done = 0; done < bytes;) {
    struct row_run run = run_at(box, offset + done, bytes - done);
    const char *dense = (const char *)from + done;
    if (should_stream(box, &run))
      reduce_stream_rows(run.address, run.stride, dense, run.width, run.rows);
    else if (run.inside)
      reduce_copy_rows(run.address, run.stride, dense + run.before, run.width, run.inside,
                       run.rows);
    done += run.rows * run.width;
  }
}

void box_copy(const struct box *to, const struct box *from, size_t offset, size_t bytes) {
  enum { STAGED_BYTES = 8192 }; /* which stay in the first-level cache */
  char chunk[STAGED_BYTES];
  for (size_t done = 0; done < bytes; done += sizeof chunk) {
    size_t length = clamp(bytes - done, 0, sizeof chunk);
    box_read(from, offset + done, length, chunk);
    box_write(to, offset + done, length, chunk);
  }
}

/* ---- Swizzles ----
 *
 * A swizzle permutes the chunks of each row. The rows are staged unswizzled, a few at a time, so
 * that they stay in the first-level cache. */

enum { CHUNK_BYTES = 16, STAGED_ROWS = 32, SWIZZLE_PERIOD_BYTES = 128 };

static size_t swizzled(size_t offset, size_t swizzle_bytes) {
  return offset ^ (offset / SWIZZLE_PERIOD_BYTES * CHUNK_BYTES & (swizzle_bytes - 1));
}

static void copy_chunk(char *to, const char *from, size_t bytes_left) {
  if (bytes_left >= CHUNK_BYTES)
    memcpy(to, from, CHUNK_BYTES);
  else
    memcpy(to, from, bytes_left);
}

/* Either `to` or `from` is the swizzled buffer, and the other is NULL. */
static void move_swizzled(const struct box *box, const struct tensor *tensor, char *to,
                          const char *from) {
  char staged[STAGED_ROWS * mcclTileSwizzle128];
  size_t width = tensor->box[0] * type_bytes(tensor->type), pitch = tensor->swizzle_bytes;
  for (size_t first = 0; first < tensor->rows; first += STAGED_ROWS) {
    size_t rows = clamp(tensor->rows - first, 0, STAGED_ROWS);
    if (to) box_read(box, first * width, rows * width, staged);
    for (size_t row = 0; row < rows; row++) {
      for (size_t column = 0; column < width; column += CHUNK_BYTES) {
        size_t place = swizzled((first + row) * pitch + column, pitch);
        if (to) copy_chunk(to + place, staged + row * width + column, width - column);
        if (from) copy_chunk(staged + row * width + column, from + place, width - column);
      }
    }
    if (from) box_write(box, first * width, rows * width, staged);
  }
}

void box_load(const struct box *box, const struct tensor *tensor, void *buffer) {
  if (tensor->swizzle_bytes)
    move_swizzled(box, tensor, buffer, NULL);
  else
    box_read(box, 0, tensor->box_bytes, buffer);
}

void box_store(const struct box *box, const struct tensor *tensor, const void *buffer) {
  if (tensor->swizzle_bytes)
    move_swizzled(box, tensor, NULL, buffer);
  else
    box_write(box, 0, tensor->box_bytes, buffer);
}
