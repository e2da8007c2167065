/* A set of integers that is kept as ranges, so that consecutive ones take no memory. Its creator
 * frees it, and one thread at a time may use it. */
#ifndef MCCL_BASE_RANGE_SET_H
#define MCCL_BASE_RANGE_SET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct number_range {
  uint32_t first, last; /* both are in the range */
};

/* A zeroed set is empty. */
struct range_set {
  struct number_range *ranges; /* in ascending order; no two overlap or touch */
  size_t count;
};

/* Returns false without memory, and then leaves the set as it was. */
bool range_set_add(struct range_set *set, struct number_range range);
bool range_set_covers(const struct range_set *set, struct number_range range);
bool range_set_has(const struct range_set *set, uint32_t number);
void range_set_free(struct range_set *set);

#endif
