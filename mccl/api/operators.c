/* The public calls that make and destroy reduction operators. */
#include <string.h>

#include "mccl/base/arguments.h"
#include "mccl/comm/comm.h"
#include "mccl/kernels/types.h"

static mcclResult_t create(mcclRedOp_t *op, void *scalar, mcclDataType_t type,
                           mcclScalarResidence_t residence, mcclComm_t comm) {
  mcclResult_t result = comm_check(comm);
  if (result != mcclSuccess) return result;
  if (!op || !scalar) return refuse_null(op ? "scalar" : "op");
  if (type_bytes(type) == 0) return refuse_type(type);
  struct multiplier multiplier = {0};
  if (residence == mcclScalarDevice)
    multiplier.address = scalar;
  else if (residence == mcclScalarHostImmediate)
    memcpy(&multiplier.value, scalar, type_bytes(type));
  else
    return error_raise(mcclInvalidArgument, "residence %d is unknown", residence);
  return operators_add(&comm->operators, type, multiplier, op);
}

mcclResult_t mcclRedOpCreatePreMulSum(mcclRedOp_t *op, void *scalar, mcclDataType_t datatype,
                                      mcclScalarResidence_t residence, mcclComm_t comm) {
  return error_in(__func__, create(op, scalar, datatype, residence, comm));
}

mcclResult_t mcclRedOpDestroy(mcclRedOp_t op, mcclComm_t comm) {
  mcclResult_t result = comm_check(comm);
  if (result == mcclSuccess) result = operators_remove(&comm->operators, op);
  return error_in(__func__, result);
}
