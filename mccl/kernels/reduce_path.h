/* The reduction loops of one instruction set. */
#ifndef MCCL_KERNELS_REDUCE_PATH_H
#define MCCL_KERNELS_REDUCE_PATH_H

#include "mccl/kernels/cpu.h"
#include "mccl/kernels/reduce.h"

/* Tables are indexed by NCCL's values, and MCCL's additions follow those. */
enum { REDUCE_INT16 = mcclNumTypes, REDUCE_TYPES };
enum { REDUCE_AND = mcclNumOps, REDUCE_OR, REDUCE_XOR, REDUCE_OPERATORS };

struct reduce_type {
  void (*scale)(void *scaled, const void *input, const void *scalar, size_t count);
  struct reduce_kernel kernels[REDUCE_OPERATORS];
};

struct reduce_path {
  struct reduce_type types[REDUCE_TYPES];
  void (*copy_streaming)(void *destination, const void *source, size_t bytes);
  void (*copy_twice)(char *first, char *second, const char *from, size_t bytes, bool streaming);
  void (*copy_rows)(char *to, size_t to_stride, const char *from, size_t from_stride, size_t width,
                    size_t rows);
  void (*stream_rows)(char *to, size_t to_stride, const char *from, size_t width, size_t rows);
};

extern const struct reduce_path reduce_portable, reduce_avx2, reduce_avx512;

/* `level` is at most cpu_level(). */
const struct reduce_path *reduce_path_at(enum cpu_level level);
const struct reduce_kernel *reduce_path_find(const struct reduce_path *path, mcclDataType_t type,
                                             mcclRedOp_t op);

/* All paths share these, since no vector unit divides integers. */
void reduce_average_int8(const struct reduce_job *job);
void reduce_average_uint8(const struct reduce_job *job);
void reduce_average_int16(const struct reduce_job *job);
void reduce_average_int32(const struct reduce_job *job);
void reduce_average_uint32(const struct reduce_job *job);
void reduce_average_int64(const struct reduce_job *job);
void reduce_average_uint64(const struct reduce_job *job);

/* Wide enough for the sum of MCCL_MAX_RANKS values. */
#define REDUCE_AVERAGE_BYTES(input_bytes) ((size_t)((input_bytes) < 4 ? 4 : 2 * (input_bytes)))

#endif
