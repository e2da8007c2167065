/* Reduction loops, chosen for the CPU at run time. All paths give the same bits. Any thread may
 * call.
 *
 * Values are "narrow", of the call's type, or "wide", of its accumulator's: float32 for 8- and
 * 16-bit floats, an integer that cannot overflow for an average of integers, else the type itself.
 * No pointer needs any alignment.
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
  bool wide;
};

struct reduce_job {
  void *result; /* apart from every source, or equal to one of its own width */
  const struct reduce_source *sources;
  int source_count; /* from 1 to MCCL_MAX_RANKS */
  size_t count;
  bool partial;   /* leave the result wide and undivided, to be folded again */
  bool streaming; /* a hint: the result will not be read soon, so bypass the cache */
  int ranks;      /* an average's divisor */
};

/* Folds the sources from left to right in the wide type; unless partial, then divides an average
 * and rounds once. */
typedef void (*reduce_fn)(const struct reduce_job *job);

struct reduce_kernel {
  reduce_fn reduce;
  size_t wide_bytes;
};

/* NULL if either is unknown, or if the operator is bitwise and the type a float. */
const struct reduce_kernel *reduce_find(mcclDataType_t type, mcclRedOp_t op);

/* wide[i] = narrow[i] * scalar, in the wide type of a sum. `scalar` is narrow. */
void reduce_scale(mcclDataType_t type, void *wide, const void *narrow, const void *scalar,
                  size_t count);

/* memcpy that bypasses the cache where the CPU can. */
void reduce_copy_streaming(void *destination, const void *source, size_t bytes);

/* Copies `rows` rows of `width` bytes, in order. Neither number is 0, and the two sides are apart.
 */
void reduce_copy_rows(char *to, size_t to_stride, const char *from, size_t from_stride,
                      size_t width, size_t rows);

#endif
