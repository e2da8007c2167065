#include "mccl/kernels/fold_path.h"
#include "mccl/kernels/types.h"

const struct fold_path *fold_path_at(enum cpu_level level) {
#ifdef __x86_64__
  if (level == CPU_AVX512) return &fold_avx512;
  if (level == CPU_AVX2) return &fold_avx2;
#endif
  (void)level;
  return &fold_portable;
}

static const struct fold_type *row_of(const struct fold_path *path, mcclDataType_t type) {
  return &path->types[type == mcclInt16 ? FOLD_INT16 : (int)type];
}

const struct fold_kernel *fold_path_find(const struct fold_path *path, mcclDataType_t type,
                                         mcclRedOp_t op) {
  if (type_bytes(type) == 0) return NULL;
  if ((unsigned)op < mcclNumOps) return &row_of(path, type)->kernels[op];
  if (op < mcclBitAnd || op > mcclBitXor || type_is_float(type)) return NULL;
  return &row_of(path, type)->kernels[FOLD_AND + (op - mcclBitAnd)];
}

const struct fold_kernel *fold_find(mcclDataType_t type, mcclRedOp_t op) {
  return fold_path_find(fold_path_at(cpu_level()), type, op);
}

void fold_scale(mcclDataType_t type, void *wide, const void *narrow, const void *scalar,
                size_t count) {
  row_of(fold_path_at(cpu_level()), type)->scale(wide, narrow, scalar, count);
}

void fold_copy_streaming(void *destination, const void *source, size_t bytes) {
  fold_path_at(cpu_level())->copy_streaming(destination, source, bytes);
}

void fold_copy_rows(char *to, size_t to_stride, const char *from, size_t from_stride, size_t width,
                    size_t rows) {
  fold_path_at(cpu_level())->copy_rows(to, to_stride, from, from_stride, width, rows);
}
