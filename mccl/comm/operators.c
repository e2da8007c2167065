#include "mccl/comm/operators.h"

#include <stdlib.h>
#include <string.h>

#include "mccl/base/error.h"
#include "mccl/kernels/types.h"

enum {
  FIRST_HANDLE = 0x10000, /* far above the built-in operators */
  MOST_SUMS = 1 << 20,    /* A program that has more is leaking them. */
};

struct pre_mul_sum {
  bool in_use;
  mcclDataType_t type;
  struct multiplier multiplier;
};

void operators_init(struct operators *operators) {
  *operators = (struct operators){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void operators_free(struct operators *operators) { free(operators->sums); }

static struct pre_mul_sum *find(struct operators *operators, mcclRedOp_t op) {
  unsigned index = (unsigned)op - FIRST_HANDLE;
  if (index < (unsigned)operators->capacity && operators->sums[index].in_use)
    return &operators->sums[index];
  error_raise(mcclInvalidArgument,
              "operator %d is unknown: it is neither built in nor a live one of this communicator",
              op);
  return NULL;
}

static mcclResult_t bind_pre_mul_sum(struct operators *operators, mcclRedOp_t op,
                                     struct call *call) {
  mcclDataType_t type = call->signature.type;
  if (reduce_find(mcclInt32, op))
    return error_raise(mcclInvalidArgument, "operator %s is bitwise, and %s is no integer type",
                       operator_name(op), type_name(type));
  pthread_mutex_lock(&operators->lock);
  struct pre_mul_sum *found = find(operators, op);
  struct pre_mul_sum sum = found ? *found : (struct pre_mul_sum){0};
  pthread_mutex_unlock(&operators->lock);
  if (!found) return mcclInvalidArgument;
  if (sum.type != type)
    return error_raise(mcclInvalidArgument, "the operator was made for %s, but datatype is %s",
                       type_name(sum.type), type_name(type));
  call->signature.op = OPERATOR_PRE_MUL_SUM;
  call->kernel = reduce_find(type, mcclSum);
  call->multiplier = sum.multiplier;
  return mcclSuccess;
}

mcclResult_t operators_bind(struct operators *operators, mcclRedOp_t op, struct call *call) {
  call->signature.op = (uint8_t)op;
  call->kernel = reduce_find(call->signature.type, op);
  return call->kernel ? mcclSuccess : bind_pre_mul_sum(operators, op, call);
}

static mcclResult_t add(struct operators *operators, struct pre_mul_sum sum, mcclRedOp_t *op) {
  int index = 0;
  while (index < operators->capacity && operators->sums[index].in_use) index++;
  if (index >= MOST_SUMS)
    return error_raise(mcclInvalidUsage, "%d operators are live: destroy some", index);
  if (index == operators->capacity) {
    int capacity = index ? 2 * index : 4;
    struct pre_mul_sum *sums = realloc(operators->sums, (size_t)capacity * sizeof *sums);
    if (!sums) return error_no_memory();
    memset(sums + index, 0, (size_t)(capacity - index) * sizeof *sums);
    operators->sums = sums;
    operators->capacity = capacity;
  }
  operators->sums[index] = sum;
  *op = (mcclRedOp_t)(FIRST_HANDLE + index);
  return mcclSuccess;
}

mcclResult_t operators_add(struct operators *operators, mcclDataType_t type,
                           struct multiplier multiplier, mcclRedOp_t *op) {
  pthread_mutex_lock(&operators->lock);
  mcclResult_t result = add(operators, (struct pre_mul_sum){true, type, multiplier}, op);
  pthread_mutex_unlock(&operators->lock);
  return result;
}

mcclResult_t operators_remove(struct operators *operators, mcclRedOp_t op) {
  pthread_mutex_lock(&operators->lock);
  struct pre_mul_sum *sum = find(operators, op);
  if (sum) sum->in_use = false;
  pthread_mutex_unlock(&operators->lock);
  return sum ? mcclSuccess : mcclInvalidArgument;
}
