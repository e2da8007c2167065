/* How a simulation fails: it ends its process. */
#ifndef MCCL_SIM_REQUIRE_H
#define MCCL_SIM_REQUIRE_H

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition, ...)                                                                    \
  do {                                                                                             \
    if (condition) break;                                                                          \
    fflush(stdout);                                                                                \
    fprintf(stderr, "the simulation fails: " __VA_ARGS__);                                         \
    fputc('\n', stderr);                                                                           \
    _Exit(EXIT_FAILURE);                                                                           \
  } while (0)

/* Zeroed, and never NULL. */
static inline void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  REQUIRE(memory, "no memory for %zu times %zu bytes", count, size);
  return memory;
}

#endif
