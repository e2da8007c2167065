#include "mccl/plan/algorithms/algorithms.h"

#define ALGORITHM_ENTRY(name) {name, #name},
static const struct {
  algorithm_fn function;
  const char *name;
} registry[ALGORITHM_COUNT] = {ALGORITHMS(ALGORITHM_ENTRY)};

algorithm_fn algorithm_function(enum algorithm algorithm) { return registry[algorithm].function; }

const char *algorithm_name(enum algorithm algorithm) { return registry[algorithm].name; }
