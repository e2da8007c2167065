/* What the fuzzers share. Each defines LLVMFuzzerTestOneInput and fuzz_make_seeds. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size);

/* Called for `--seeds=FOLDER`, to pass valid inputs to fuzz_save_seed. They come from the library's
 * own encoders, so they never go stale. */
void fuzz_make_seeds(void);
void fuzz_save_seed(const void *input, size_t size);

/* An assertion that no build leaves out. */
#define HOLDS(condition)                                                                           \
  do {                                                                                             \
    if (condition) break;                                                                          \
    fprintf(stderr, "%s:%d: %s does not hold\n", __FILE__, __LINE__, #condition);                  \
    abort();                                                                                       \
  } while (0)

#endif
