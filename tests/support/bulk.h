/* Data that is cheap to make and to check, for tests that are about something else. */
#ifndef TESTS_SUPPORT_BULK_H
#define TESTS_SUPPORT_BULK_H

#include <mccl.h>

#define KI ((size_t)1 << 10)
#define MI ((size_t)1 << 20)

/* Values that differ with position and salt. The caller frees what pattern_create returns. */
void pattern_fill(uint32_t *values, size_t count, uint32_t salt);
uint32_t *pattern_create(size_t count, uint32_t salt);
void pattern_check(const uint32_t *values, size_t count, uint32_t salt);
/* For the sum over all ranks of the patterns with `salt` + rank. */
void pattern_check_sum(const uint32_t *values, size_t count, uint32_t salt, int ranks);

/* Sums `count` uint32 and returns the call's result. Success with a wrong value fails the test. */
mcclResult_t checked_all_reduce(mcclComm_t comm, size_t count, uint32_t salt);

/* Checks this rank's place in `comm`, and an all-reduce of `count` elements on it. */
void expect_working(mcclComm_t comm, int rank, int ranks, size_t count);

#endif
