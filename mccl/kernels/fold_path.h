/* The reduction loops of one instruction set. */
#ifndef MCCL_KERNELS_FOLD_PATH_H
#define MCCL_KERNELS_FOLD_PATH_H

#include "mccl/kernels/cpu.h"
#include "mccl/kernels/fold.h"

/* Tables are indexed by NCCL's values, and MCCL's additions follow those. */
enum { FOLD_INT16 = mcclNumTypes, FOLD_TYPES };
enum { FOLD_AND = mcclNumOps, FOLD_OR, FOLD_XOR, FOLD_OPERATORS };

struct fold_type {
  void (*scale)(void *wide, const void *narrow, const void *scalar, size_t count);
  struct fold_kernel kernels[FOLD_OPERATORS];
};

struct fold_path {
  struct fold_type types[FOLD_TYPES];
  void (*copy_streaming)(void *destination, const void *source, size_t bytes);
  void (*copy_rows)(char *to, size_t to_stride, const char *from, size_t from_stride, size_t width,
                    size_t rows);
};

extern const struct fold_path fold_portable, fold_avx2, fold_avx512;

/* `level` is at most cpu_level(). */
const struct fold_path *fold_path_at(enum cpu_level level);
const struct fold_kernel *fold_path_find(const struct fold_path *path, mcclDataType_t type,
                                         mcclRedOp_t op);

/* All paths share these, since no vector unit divides integers. */
void fold_average_int8(const struct fold_job *job);
void fold_average_uint8(const struct fold_job *job);
void fold_average_int16(const struct fold_job *job);
void fold_average_int32(const struct fold_job *job);
void fold_average_uint32(const struct fold_job *job);
void fold_average_int64(const struct fold_job *job);
void fold_average_uint64(const struct fold_job *job);

/* Wide enough for the sum of MCCL_MAX_RANKS values. */
#define FOLD_AVERAGE_BYTES(narrow_bytes) ((size_t)((narrow_bytes) < 4 ? 4 : 2 * (narrow_bytes)))

#endif
