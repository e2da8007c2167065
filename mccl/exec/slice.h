/* Slices: a large call can be cut into parts that separate executors run, each over links of its
 * own. A slice has the same elements of every block, so each element takes the same way through the
 * plan as in the whole call, and gets the same bits. These are pure functions. */
#ifndef MCCL_EXEC_SLICE_H
#define MCCL_EXEC_SLICE_H

#include "mccl/exec/call.h"

/* Slices start on a multiple of this many elements, so that they share no block of an MX format,
 * and in an aligned buffer no cache line. */
enum { SLICE_ALIGNMENT = 64 };

struct slice {
  int index, count;
};

/* The slice's elements in a block of this length. The last slices may be short or empty. */
static inline struct element_range slice_of_block(struct slice slice, size_t length) {
  if (slice.count == 1) return (struct element_range){0, length};
  size_t unit = (size_t)slice.count * SLICE_ALIGNMENT;
  struct block_layout slices = {.total = length,
                                .stride = (length + unit - 1) / unit * SLICE_ALIGNMENT};
  return layout_block(&slices, slice.index);
}

/* Into how many slices it pays to cut a call, from 1 to `most`. Ranks that make the same call get
 * the same answer. */
int slice_count(const struct call *call, const struct topology *topology, int most);

/* No call with a smaller count is cut. Small calls test this, and skip slice_count. */
enum { SLICE_MIN_COUNT = 4096 };

#endif
