#include "tests/support/bulk.h"

#include <stdlib.h>

#include "tests/support/check.h"

static uint32_t pattern_at(size_t index, uint32_t salt) {
  return (uint32_t)(index + 1) * UINT32_C(2654435761) + salt;
}

void pattern_fill(uint32_t *values, size_t count, uint32_t salt) {
  for (size_t i = 0; i < count; i++) values[i] = pattern_at(i, salt);
}

uint32_t *pattern_create(size_t count, uint32_t salt) {
  uint32_t *values = allocate(count, sizeof *values);
  pattern_fill(values, count, salt);
  return values;
}

void pattern_check(const uint32_t *values, size_t count, uint32_t salt) {
  pattern_check_sum(values, count, salt, 1);
}

void pattern_check_sum(const uint32_t *values, size_t count, uint32_t salt, int ranks) {
  uint32_t terms = (uint32_t)ranks;
  for (size_t i = 0; i < count; i++) {
    uint32_t expected = terms * pattern_at(i, salt) + terms * (terms - 1) / 2;
    if (values[i] != expected)
      FAIL("element %zu of %zu is %u, not %u (salt %u)", i, count, values[i], expected, salt);
  }
}

mcclResult_t checked_all_reduce(mcclComm_t comm, size_t count, uint32_t salt) {
  int rank, ranks;
  OK(mcclCommUserRank(comm, &rank));
  OK(mcclCommCount(comm, &ranks));
  uint32_t *values = pattern_create(count, salt + (uint32_t)rank);
  mcclResult_t result = mcclAllReduce(values, values, count, mcclUint32, mcclSum, comm, NULL);
  if (result == mcclSuccess) pattern_check_sum(values, count, salt, ranks);
  free(values);
  return result;
}

void expect_working(mcclComm_t comm, int rank, int ranks, size_t count) {
  int value;
  OK(mcclCommUserRank(comm, &value));
  CHECK_EQUAL(value, rank);
  OK(mcclCommCount(comm, &value));
  CHECK_EQUAL(value, ranks);
  OK(checked_all_reduce(comm, count, 7));
}
