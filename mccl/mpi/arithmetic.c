#include "mccl/mpi/arithmetic.h"

#include <string.h>

enum {
  INTEGER_KINDS = 1 << SCALAR_SIGNED | 1 << SCALAR_UNSIGNED,
  REAL_KINDS = INTEGER_KINDS | 1 << SCALAR_FLOAT,
  LOGICAL_KINDS = INTEGER_KINDS | 1 << SCALAR_BOOLEAN,
  BITWISE_KINDS = INTEGER_KINDS | 1 << SCALAR_BYTE,
};

static const struct operator_row {
  MPI_Op mpi;
  mcclRedOp_t mccl;
  unsigned kinds;
} operators[] = {
    {MPI_SUM, mcclSum, REAL_KINDS | 1 << SCALAR_COMPLEX},
    {MPI_MAX, mcclMax, REAL_KINDS},
    {MPI_MIN, mcclMin, REAL_KINDS},
    {MPI_PROD, mcclProd, REAL_KINDS},
    {MPI_LAND, mcclBitAnd, LOGICAL_KINDS},
    {MPI_LOR, mcclBitOr, LOGICAL_KINDS},
    {MPI_LXOR, mcclBitXor, LOGICAL_KINDS},
    {MPI_BAND, mcclBitAnd, BITWISE_KINDS},
    {MPI_BOR, mcclBitOr, BITWISE_KINDS},
    {MPI_BXOR, mcclBitXor, BITWISE_KINDS},
};

/* Returns mcclNumTypes if MCCL has none. */
static mcclDataType_t choose_type(enum scalar_kind kind, size_t bytes, mcclRedOp_t op) {
  if (kind == SCALAR_FLOAT || kind == SCALAR_COMPLEX)
    return bytes == sizeof(float)    ? mcclFloat32
           : bytes == sizeof(double) ? mcclFloat64
                                     : mcclNumTypes;
  /* Only a comparison depends on the sign. */
  bool is_signed = kind == SCALAR_SIGNED;
  switch (bytes) {
  case 1: return is_signed ? mcclInt8 : mcclUint8;
  case 2: return is_signed || (op != mcclMin && op != mcclMax) ? mcclInt16 : mcclNumTypes;
  case 4: return is_signed ? mcclInt32 : mcclUint32;
  case 8: return is_signed ? mcclInt64 : mcclUint64;
  default: return mcclNumTypes;
  }
}

enum route arithmetic_choose(struct arithmetic *chosen, MPI_Op op, struct scalar scalar) {
  for (size_t i = 0; i < sizeof operators / sizeof *operators; i++) {
    const struct operator_row *row = &operators[i];
    if (row->mpi != op) continue;
    if (!(row->kinds & 1U << scalar.kind)) return ROUTE_ARITHMETIC;
    /* A complex sum adds the real and the imaginary parts separately. */
    chosen->element_bytes = scalar.kind == SCALAR_COMPLEX ? scalar.bytes / 2 : scalar.bytes;
    chosen->type = choose_type(scalar.kind, chosen->element_bytes, row->mccl);
    chosen->op = row->mccl;
    chosen->needs_truth_values = row->kinds == LOGICAL_KINDS && scalar.kind != SCALAR_BOOLEAN;
    return chosen->type == mcclNumTypes ? ROUTE_ARITHMETIC : ROUTE_MCCL;
  }
  if (op == MPI_MINLOC || op == MPI_MAXLOC) return ROUTE_LOCATION_OPERATOR;
  bool is_invalid = op == MPI_OP_NULL || op == MPI_REPLACE || op == MPI_NO_OP;
  return is_invalid ? ROUTE_INVALID_ARGUMENT : ROUTE_USER_OPERATOR;
}

/* The buffers need not be aligned. */
#define MAKE_TRUTH_VALUES(type)                                                                    \
  for (size_t at = 0; at < bytes; at += sizeof(type)) {                                            \
    type value;                                                                                    \
    memcpy(&value, values + at, sizeof value);                                                     \
    value = value != 0;                                                                            \
    memcpy(truths + at, &value, sizeof value);                                                     \
  }

void arithmetic_make_truth_values(const struct arithmetic *arithmetic, char *truths,
                                  const char *values, size_t bytes) {
  switch (arithmetic->element_bytes) {
  case 1: MAKE_TRUTH_VALUES(uint8_t) break;
  case 2: MAKE_TRUTH_VALUES(uint16_t) break;
  case 4: MAKE_TRUTH_VALUES(uint32_t) break;
  default: MAKE_TRUTH_VALUES(uint64_t) break;
  }
}
