/* A communicator's pre-multiplied sums, and the choice of a call's kernel. */
#ifndef MCCL_COMM_OPERATORS_H
#define MCCL_COMM_OPERATORS_H

#include "mccl/exec/call.h"

struct operators {
  struct pre_mul_sum *sums;
  int capacity;
};

void operators_free(struct operators *operators);

/* Sets the kernel, multiplier and operator of a call whose type is set, or raises why not. */
mcclResult_t operators_bind(struct mcclComm *comm, mcclRedOp_t op, struct call *call);

#endif
