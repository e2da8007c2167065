/* Valid as C and as C++. */
#include <mccl.h>
#include <stdio.h>

/* The library has a private function of this name, which must neither clash nor be replaced. */
int settings_read(void) { return -1; }

int main(void) {
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  mcclComm_t comm = NULL;
  int ranks = 0;
  int sum = 1;
  if (mcclCommInitFromEnv(&comm, &config) || mcclCommCount(comm, &ranks) ||
      mcclAllReduce(&sum, &sum, 1, mcclInt, mcclSum, comm, NULL) || mcclCommDestroy(comm)) {
    fprintf(stderr, "%s\n", mcclGetLastError(NULL));
    return 1;
  }
  return sum == ranks && ranks > 1 ? 0 : 1;
}
