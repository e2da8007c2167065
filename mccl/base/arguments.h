/* Checks of the caller's arguments. Each raises mcclInvalidArgument, and names the argument. Any
 * thread may call. */
#ifndef MCCL_BASE_ARGUMENTS_H
#define MCCL_BASE_ARGUMENTS_H

#include "mccl/base/error.h"

/* More than any machine can address, and small enough that sums of sizes cannot overflow. */
#define MAX_BUFFER_BYTES (SIZE_MAX >> 8)

static inline mcclResult_t refuse_null(const char *name) {
  error_raise(mcclInvalidArgument, "%s is NULL", name);
  return mcclInvalidArgument;
}

mcclResult_t refuse_type(mcclDataType_t type) __attribute__((cold));
mcclResult_t refuse_count(size_t count, size_t element_bytes, int copies) __attribute__((cold));
mcclResult_t refuse_rank(const char *name, int rank, int ranks) __attribute__((cold));

/* Whether `copies` blocks of `count` elements can be addressed. */
static inline mcclResult_t check_count(size_t count, size_t element_bytes, int copies) {
  size_t bytes;
  if (__builtin_mul_overflow(count, element_bytes * (size_t)copies, &bytes) ||
      bytes > MAX_BUFFER_BYTES)
    return refuse_count(count, element_bytes, copies);
  return mcclSuccess;
}

static inline mcclResult_t check_rank(const char *name, int rank, int ranks) {
  return rank >= 0 && rank < ranks ? mcclSuccess : refuse_rank(name, rank, ranks);
}

static inline bool ranges_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
  return a_bytes > 0 && b_bytes > 0 && (uintptr_t)a < (uintptr_t)b + b_bytes &&
         (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* A struct that callers allocate starts with its size. Every caller has the fields of the first
 * release, so check its size against this. A later field exists only if the size covers it. */
#define BYTES_THROUGH(type, field) (offsetof(type, field) + sizeof((type){0}.field))

/* Copies the fields that both the caller's struct and the library's have, except the size. */
void sized_struct_fill(void *callers, const void *own, size_t own_bytes);

/* Converts a duration that is not negative. Anything longer than a century counts as a century. */
mcclResult_t check_seconds(const char *name, double seconds, uint64_t *ns);

#endif
