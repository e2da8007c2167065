/* A communicator's pre-multiplied sums, and the choice of a call's kernel. Any thread may call. */
#ifndef MCCL_COMM_OPERATORS_H
#define MCCL_COMM_OPERATORS_H

#include <pthread.h>

#include "mccl/exec/call.h"

struct operators {
  pthread_mutex_t lock;
  struct pre_mul_sum *sums;
  int capacity;
};

void operators_init(struct operators *operators);
void operators_free(struct operators *operators);

mcclResult_t operators_add(struct operators *operators, mcclDataType_t type,
                           struct multiplier multiplier, mcclRedOp_t *op);
mcclResult_t operators_remove(struct operators *operators, mcclRedOp_t op);

/* Sets the kernel, multiplier and operator of a call whose type is set, or raises an error. */
mcclResult_t operators_bind(struct operators *operators, mcclRedOp_t op, struct call *call);

#endif
