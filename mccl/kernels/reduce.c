#include "mccl/kernels/reduce_path.h"
#include "mccl/kernels/types.h"

const struct reduce_path *reduce_path_at(enum cpu_level level) {
#ifdef __x86_64__
  if (level == CPU_AVX512) return &reduce_avx512;
  if (level == CPU_AVX2) return &reduce_avx2;
#endif
  (void)level;
  return &reduce_portable;
}

static const struct reduce_type *row_of(const struct reduce_path *path, mcclDataType_t type) {
  return &path->types[type == mcclInt16 ? REDUCE_INT16 : (int)type];
}

const struct reduce_kernel *reduce_path_find(const struct reduce_path *path, mcclDataType_t type,
                                             mcclRedOp_t op) {
  if (type_bytes(type) == 0) return NULL;
  if ((unsigned)op < mcclNumOps) return &row_of(path, type)->kernels[op];
  if (op < mcclBitAnd || op > mcclBitXor || type_is_float(type)) return NULL;
  return &row_of(path, type)->kernels[REDUCE_AND + (op - mcclBitAnd)];
}

const struct reduce_kernel *reduce_find(mcclDataType_t type, mcclRedOp_t op) {
  return reduce_path_find(reduce_path_at(cpu_level()), type, op);
}

void reduce_scale(mcclDataType_t type, void *scaled, const void *input, const void *scalar,
                  size_t count) {
  row_of(reduce_path_at(cpu_level()), type)->scale(scaled, input, scalar, count);
}

void reduce_copy_streaming(void *destination, const void *source, size_t bytes) {
  reduce_path_at(cpu_level())->copy_streaming(destination, source, bytes);
}

void reduce_copy_twice(void *first, void *second, const void *source, size_t bytes,
                       bool streaming) {
  reduce_path_at(cpu_level())->copy_twice(first, second, source, bytes, streaming);
}

void reduce_copy_rows(char *to, size_t to_stride, const char *from, size_t from_stride,
                      size_t width, size_t rows) {
  reduce_path_at(cpu_level())->copy_rows(to, to_stride, from, from_stride, width, rows);
}

void reduce_stream_rows(char *to, size_t to_stride, const char *from, size_t width, size_t rows) {
  reduce_path_at(cpu_level())->stream_rows(to, to_stride, from, width, rows);
}
