/* Reduction loops, chosen for the CPU at run time. All paths give the same bits. Any thread may
 * call.
 *
 * A value has either the input type, which the call names, or the accumulator type. That is float32
 * for 8- and 16-bit floats, an integer that cannot overflow for an average of integers, and
 * otherwise the input type itself. No pointer needs any alignment.
 *
 * Floats round to nearest, ties to even, and keep their subnormals, whatever mode the thread is in.
 * NaN wins in min and max, where -0 is less than +0. Every NaN that is written is the type's
 * positive quiet one. As in NCCL, a result too large for an 8-bit float becomes the largest finite
 * value; unlike there, an infinite float8e5m2 stays infinite. */
#ifndef MCCL_KERNELS_REDUCE_H
#define MCCL_KERNELS_REDUCE_H

#include <mccl.h>
#include <stdbool.h>

struct reduce_source {
  const void *data;
  bool is_accumulator; /* the values have the accumulator type, and not the input type */
};

struct reduce_job {
  void *result; /* overlaps no source, or is exactly a source of the same type */
  const struct reduce_source *sources;
  int source_count; /* from 1 to MCCL_MAX_RANKS */
  size_t count;
  bool partial;   /* leave the result undivided and in the accumulator type, to be reduced again */
  bool streaming; /* a hint: the result will not be read soon, so bypass the cache */
  int ranks;      /* an average's divisor */
};

/* Reduces the sources from left to right in the accumulator type. Unless the job is partial, it
 * then divides an average, and rounds once to the input type. */
typedef void (*reduce_fn)(const struct reduce_job *job);

struct reduce_kernel {
  reduce_fn reduce;
  size_t accumulator_bytes;
};

/* NULL if either is unknown, or if the operator is bitwise and the type a float. */
const struct reduce_kernel *reduce_find(mcclDataType_t type, mcclRedOp_t op);

/* Sets scaled[i] = input[i] * scalar, in a sum's accumulator type. `scalar` has the input type. */
void reduce_scale(mcclDataType_t type, void *scaled, const void *input, const void *scalar,
                  size_t count);

/* memcpy that bypasses the cache where the CPU can. */
void reduce_copy_streaming(void *destination, const void *source, size_t bytes);

/* Copies to two places, and reads the source once. With `streaming`, the second copy bypasses the
 * cache where the CPU can. No two of the three overlap. */
void reduce_copy_twice(void *first, void *second, const void *source, size_t bytes, bool streaming);

/* Copies `rows` rows of `width` bytes, in order. Neither number is 0, and the source and the
 * destination do not overlap. */
void reduce_copy_rows(char *to, size_t to_stride, const char *from, size_t from_stride,
                      size_t width, size_t rows);

/* The same from adjacent rows, with stores that bypass the cache where the CPU can. Each row of
 * the destination consists of whole cache lines. */
void reduce_stream_rows(char *to, size_t to_stride, const char *from, size_t width, size_t rows);

#endif
