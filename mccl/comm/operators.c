#include "mccl/comm/operators.h"

#include <stdlib.h>
#include <string.h>

#include "mccl/base/arguments.h"
#include "mccl/comm/comm.h"
#include "mccl/kernels/types.h"

enum { FIRST_HANDLE = 0x10000, MOST_SUMS = 1 << 20 };

struct pre_mul_sum {
  bool in_use;
  mcclDataType_t type;
  struct multiplier multiplier;
};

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

static mcclResult_t bind_made(struct mcclComm *comm, mcclRedOp_t op, struct call *call) {
  mcclDataType_t type = call->signature.type;
  if (reduce_find(mcclInt32, op))
    return error_raise(mcclInvalidArgument, "operator %s is bitwise, and %s is no integer type",
                       operator_name(op), type_name(type));
  comm_lock(comm);
  struct pre_mul_sum *found = find(&comm->operators, op);
  struct pre_mul_sum sum = found ? *found : (struct pre_mul_sum){0};
  comm_unlock(comm);
  if (!found) return mcclInvalidArgument;
  if (sum.type != type)
    return error_raise(mcclInvalidArgument, "the operator was made for %s, but datatype is %s",
                       type_name(sum.type), type_name(type));
  call->signature.op = OPERATOR_PRE_MUL_SUM;
  call->kernel = reduce_find(type, mcclSum);
  call->multiplier = sum.multiplier;
  return mcclSuccess;
}

mcclResult_t operators_bind(struct mcclComm *comm, mcclRedOp_t op, struct call *call) {
  call->signature.op = (uint8_t)op;
  call->kernel = reduce_find(call->signature.type, op);
  return call->kernel ? mcclSuccess : bind_made(comm, op, call);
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
    *operators = (struct operators){sums, capacity};
  }
  operators->sums[index] = sum;
  *op = (mcclRedOp_t)(FIRST_HANDLE + index);
  return mcclSuccess;
}

static mcclResult_t create(mcclRedOp_t *op, void *scalar, mcclDataType_t type,
                           mcclScalarResidence_t residence, mcclComm_t comm) {
  mcclResult_t result = comm_check(comm);
  if (result != mcclSuccess) return result;
  if (!op || !scalar) return refuse_null(op ? "scalar" : "op");
  if (type_bytes(type) == 0) return refuse_type(type);
  struct pre_mul_sum sum = {.in_use = true, .type = type};
  if (residence == mcclScalarDevice)
    sum.multiplier.address = scalar;
  else if (residence == mcclScalarHostImmediate)
    memcpy(&sum.multiplier.value, scalar, type_bytes(type));
  else
    return error_raise(mcclInvalidArgument, "residence %d is unknown", residence);
  comm_lock(comm);
  result = add(&comm->operators, sum, op);
  comm_unlock(comm);
  return result;
}

mcclResult_t mcclRedOpCreatePreMulSum(mcclRedOp_t *op, void *scalar, mcclDataType_t datatype,
                                      mcclScalarResidence_t residence, mcclComm_t comm) {
  return error_in(__func__, create(op, scalar, datatype, residence, comm));
}

mcclResult_t mcclRedOpDestroy(mcclRedOp_t op, mcclComm_t comm) {
  mcclResult_t result = comm_check(comm);
  if (result != mcclSuccess) return error_in(__func__, result);
  comm_lock(comm);
  struct pre_mul_sum *sum = find(&comm->operators, op);
  if (sum) sum->in_use = false;
  comm_unlock(comm);
  return error_in(__func__, sum ? mcclSuccess : mcclInvalidArgument);
}
