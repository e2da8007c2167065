/* MCCL's type and operator for a reduction in MPI's terms. */
#ifndef MCCL_MPI_ARITHMETIC_H
#define MCCL_MPI_ARITHMETIC_H

#include <mccl.h>

#include "mccl/mpi/datatype.h"
#include "mccl/mpi/statistics.h"

struct arithmetic {
  mcclDataType_t type;
  mcclRedOp_t op;
  size_t element_bytes;
  /* A logical operator on integers is the bitwise one, once each input has been made 0 or 1. */
  bool needs_truth_values;
};

/* Returns ROUTE_MCCL, or the reason why MCCL cannot compute this exactly. */
enum route arithmetic_choose(struct arithmetic *chosen, MPI_Op op, struct scalar scalar);

/* Sets each element of `truths` to 1 if that of `values` is not 0, and else to 0. */
void arithmetic_make_truth_values(const struct arithmetic *arithmetic, char *truths,
                                  const char *values, size_t bytes);

#endif
