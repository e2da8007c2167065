#include "mccl/stream/overlap.h"

#include <stdlib.h>
#include <sys/param.h>

struct transfer_extent {
  uintptr_t start, end;
  const struct operation *operation;
};

/* The extent is empty unless the operation is a transfer of contiguous memory. */
static struct transfer_extent extent_of(const struct operation *operation) {
  if (!operation->is_transfer || operation->transfer.box) return (struct transfer_extent){0};
  uintptr_t start = (uintptr_t)operation->transfer.buffer;
  return (struct transfer_extent){start, start + operation->transfer.bytes, operation};
}

static int by_start(const void *a, const void *b) {
  uintptr_t left = ((const struct transfer_extent *)a)->start;
  uintptr_t right = ((const struct transfer_extent *)b)->start;
  return (left > right) - (left < right);
}

static mcclResult_t check_sorted(const struct transfer_extent *extents, size_t count) {
  struct transfer_extent furthest[2] = {{0}}; /* the receive and the send that end last so far */
  for (size_t i = 0; i < count; i++) {
    bool sends = extents[i].operation->transfer.sends;
    if (extents[i].start < furthest[!sends].end)
      return error_raise(mcclInvalidArgument,
                         "the buffers of %s and %s overlap in one group: receive into other memory",
                         operation_format(furthest[!sends].operation).text,
                         operation_format(extents[i].operation).text);
    if (extents[i].end > furthest[sends].end) furthest[sends] = extents[i];
  }
  return mcclSuccess;
}

mcclResult_t overlap_check(const struct operation *first) {
  /* Most groups send from one region and receive into another, and need no sorting. */
  uintptr_t lowest[2] = {UINTPTR_MAX, UINTPTR_MAX}, highest[2] = {0, 0};
  size_t count = 0;
  for (const struct operation *operation = first; operation; operation = operation->next_in_batch) {
    struct transfer_extent extent = extent_of(operation);
    if (extent.start == extent.end) continue;
    bool sends = operation->transfer.sends;
    lowest[sends] = MIN(lowest[sends], extent.start);
    highest[sends] = MAX(highest[sends], extent.end);
    count++;
  }
  if (count < 2 || highest[0] <= lowest[1] || highest[1] <= lowest[0]) return mcclSuccess;

  struct transfer_extent *extents = malloc(count * sizeof *extents);
  if (!extents) return error_no_memory();
  count = 0;
  for (const struct operation *operation = first; operation; operation = operation->next_in_batch) {
    struct transfer_extent extent = extent_of(operation);
    if (extent.start != extent.end) extents[count++] = extent;
  }
  qsort(extents, count, sizeof *extents, by_start);
  mcclResult_t result = check_sorted(extents, count);
  free(extents);
  return result;
}
