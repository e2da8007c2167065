/* How a simulation fails. Each runs in a process of its own, whose parent reports the seed. */
#ifndef TESTS_SIM_REQUIRE_H
#define TESTS_SIM_REQUIRE_H

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition, ...)                                                                    \
  do {                                                                                             \
    if (condition) break;                                                                          \
    printf("broken: " __VA_ARGS__);                                                                \
    printf("\n");                                                                                  \
    fflush(stdout);                                                                                \
    _Exit(EXIT_FAILURE);                                                                           \
  } while (0)

/* Zeroed, and never NULL. */
static inline void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  REQUIRE(memory, "no memory for %zu times %zu bytes", count, size);
  return memory;
}

#endif
