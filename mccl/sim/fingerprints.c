#include "mccl/sim/fingerprints.h"

#include "mccl/sim/draw.h"
#include "mccl/sim/require.h"
#include "transport/reliable/bytes.h"

uint64_t fingerprint(uint64_t earlier, const void *bytes, size_t size) {
  const uint8_t *next = bytes;
  for (; size >= 8; size -= 8, next += 8) earlier = draw_at(earlier ^ load_le(next, 8), 0);
  return size ? draw_at(earlier ^ load_le(next, size), 0) : earlier;
}

/* The slot that holds `print`, or the empty one where it belongs. */
static uint64_t *find(const struct fingerprints *set, uint64_t print) {
  size_t slot = print & (set->capacity - 1);
  while (set->slots[slot] && set->slots[slot] != print) slot = (slot + 1) & (set->capacity - 1);
  return &set->slots[slot];
}

static void grow(struct fingerprints *set) {
  struct fingerprints old = *set;
  set->capacity = max_u64(4 * old.capacity, 1024);
  set->slots = allocate(set->capacity, sizeof *set->slots);
  for (size_t i = 0; i < old.capacity; i++)
    if (old.slots[i]) *find(set, old.slots[i]) = old.slots[i];
  fingerprints_free(&old);
}

bool fingerprints_add(struct fingerprints *set, uint64_t print) {
  if (2 * set->count >= set->capacity) grow(set);
  print = max_u64(print, 1); /* 0 marks an empty slot */
  uint64_t *slot = find(set, print);
  if (*slot) return false;
  *slot = print;
  set->count++;
  return true;
}

void fingerprints_free(struct fingerprints *set) { free(set->slots); }
