#include <limits.h>
#include <string.h>

#include "tests/fuzz/fuzz.h"

static const char *folder;

void fuzz_save_seed(const void *input, size_t size) {
  static unsigned count;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/seed-%u", folder, count++);
  FILE *file = fopen(path, "wb");
  if (file && fwrite(input, 1, size, file) == size && fclose(file) == 0) return;
  perror(path);
  exit(EXIT_FAILURE);
}

/* libFuzzer leaves options with two dashes to the target. */
int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  static const char option[] = "--seeds=";
  for (int i = 1; i < *argc; i++)
    if (strncmp((*argv)[i], option, strlen(option)) == 0) folder = (*argv)[i] + strlen(option);
  if (folder) fuzz_make_seeds();
  return 0;
}
