#include "mccl/base/range_set.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Returns the index of the first range that ends at `number` or later. */
static size_t find(const struct range_set *set, uint32_t number) {
  size_t low = 0, high = set->count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (set->ranges[middle].last < number)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

bool range_set_add(struct range_set *set, struct number_range range) {
  struct number_range *ranges = realloc(set->ranges, (set->count + 1) * sizeof *ranges);
  if (!ranges) return false;
  set->ranges = ranges;
  /* The ranges from `start` up to `end` overlap or touch the new one, which replaces them. */
  size_t start = find(set, MAX(range.first, 1) - 1), end = start;
  for (; end < set->count && ranges[end].first <= (uint64_t)range.last + 1; end++)
    range = (struct number_range){MIN(range.first, ranges[end].first),
                                  MAX(range.last, ranges[end].last)};
  memmove(&ranges[start + 1], &ranges[end], (set->count - end) * sizeof *ranges);
  ranges[start] = range;
  set->count = set->count + 1 - (end - start);
  return true;
}

bool range_set_covers(const struct range_set *set, struct number_range range) {
  size_t index = find(set, range.last);
  return index < set->count && set->ranges[index].first <= range.first;
}

bool range_set_has(const struct range_set *set, uint32_t number) {
  return range_set_covers(set, (struct number_range){number, number});
}

void range_set_free(struct range_set *set) { free(set->ranges); }
