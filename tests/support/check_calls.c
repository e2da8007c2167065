/* Apart from check.c, so that a program which calls no MCCL function needs none to link. */
#include <stdio.h>

#include "tests/support/check.h"

void check_success(const char *file, int line, const char *call, mcclResult_t result) {
  if (result != mcclSuccess)
    check_fail(file, line, "%s gave %d: %s", call, result, mcclGetLastError(NULL));
}

void check_error(const char *file, int line, const char *call, mcclResult_t result,
                 mcclResult_t expected, const char *const *phrases) {
  if (result == mcclSuccess) check_fail(file, line, "%s succeeded", call);
  const char *sentence = mcclGetLastError(NULL);
  if (check_is_verbose()) fprintf(stderr, "error %d: %s\n", result, sentence);
  if (expected != ANY_ERROR && result != expected)
    check_fail(file, line, "%s gave %d, not %d: %s", call, result, expected, sentence);
  check_phrases(file, line, sentence, phrases);
}
