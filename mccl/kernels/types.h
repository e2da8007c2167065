/* What is known of each data type and operator. */
#ifndef MCCL_KERNELS_TYPES_H
#define MCCL_KERNELS_TYPES_H

#include <mccl.h>
#include <stdbool.h>

/* 0 if the type is unknown. */
static inline size_t type_bytes(mcclDataType_t type) {
  static const uint8_t bytes[mcclNumTypes] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  if ((unsigned)type < mcclNumTypes) return bytes[type];
  return type == mcclInt16 ? 2 : 0;
}

static inline bool type_is_float(mcclDataType_t type) {
  return type >= mcclFloat16 && type <= mcclFloat8e5m2;
}

/* As in "float32" and "sum"; "unknown" otherwise. */
const char *type_name(mcclDataType_t type);
const char *operator_name(mcclRedOp_t op);

#endif
