/* A set that remembers things by a 64-bit hash. */
#ifndef MCCL_SIM_FINGERPRINTS_H
#define MCCL_SIM_FINGERPRINTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts zeroed. */
struct fingerprints {
  uint64_t *slots;
  size_t count, capacity;
};

/* Hashes `bytes` onto an earlier fingerprint, or onto 0. */
uint64_t fingerprint(uint64_t earlier, const void *bytes, size_t size);

/* False if it was there already. */
bool fingerprints_add(struct fingerprints *set, uint64_t print);
void fingerprints_free(struct fingerprints *set);

#endif
