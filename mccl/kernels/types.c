#include "mccl/kernels/types.h"

const char *type_name(mcclDataType_t type) {
  static const char *const names[mcclNumTypes] = {
      "int8",    "uint8",   "int32",   "uint32",   "int64",      "uint64",
      "float16", "float32", "float64", "bfloat16", "float8e4m3", "float8e5m2"};
  if ((unsigned)type < mcclNumTypes) return names[type];
  return type == mcclInt16 ? "int16" : "unknown";
}

const char *operator_name(mcclRedOp_t op) {
  switch (op) {
  case mcclSum: return "sum";
  case mcclProd: return "prod";
  case mcclMax: return "max";
  case mcclMin: return "min";
  case mcclAvg: return "avg";
  case mcclBitAnd: return "and";
  case mcclBitOr: return "or";
  case mcclBitXor: return "xor";
  default: return "unknown";
  }
}
