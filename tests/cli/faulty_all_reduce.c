/* Preloaded into `mccl bench`, to show that its check finds what is wrong. On rank 1, it corrupts
 * the last element of every float32 all-reduce in the way that FAULT names. */
#include <dlfcn.h>
#include <mccl_mx.h>
#include <stdlib.h>
#include <string.h>

static int has_fault(const char *name, mcclDataType_t type, size_t count) {
  const char *fault = getenv("FAULT");
  const char *rank = getenv("RANK");
  return type == mcclFloat32 && count > 0 && fault && strcmp(fault, name) == 0 && rank &&
         strcmp(rank, "1") == 0;
}

mcclResult_t mcclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           mcclDataType_t datatype, mcclRedOp_t op, mcclComm_t comm,
                           mcclStream_t stream) {
  __typeof__(mcclAllReduce) *real = dlsym(RTLD_NEXT, __func__);
  float *output = recvbuff;
  float before = has_fault("unwritten", datatype, count) ? output[count - 1] : 0;
  mcclResult_t result = real(sendbuff, recvbuff, count, datatype, op, comm, stream);
  if (has_fault("unwritten", datatype, count)) output[count - 1] = before;
  if (has_fault("output", datatype, count)) output[count - 1] += 1;
  if (has_fault("input", datatype, count)) ((float *)sendbuff)[count - 1] += 1;
  return result;
}

mcclResult_t mcclMxAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                             mcclDataType_t datatype, mcclRedOp_t op, mcclMxFormat_t format,
                             mcclComm_t comm, mcclStream_t stream) {
  __typeof__(mcclMxAllReduce) *real = dlsym(RTLD_NEXT, __func__);
  mcclResult_t result = real(sendbuff, recvbuff, count, datatype, op, format, comm, stream);
  if (has_fault("output", datatype, count)) ((float *)recvbuff)[count - 1] += 0.25F;
  return result;
}
