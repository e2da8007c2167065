/* The public collectives that send their data in an MX format. */
#include "mccl/api/collectives.h"
#include "mccl/api/mx.h"
#include "mccl/base/arguments.h"
#include "mccl/comm/semaphore.h"
#include "mccl/exec/buffer_codec.h"

static mcclResult_t prepare(struct operation *operation, const struct collective_request *request,
                            mcclMxFormat_t format, const void *sendbuff, void *recvbuff) {
  mcclResult_t result = collective_prepare_even(operation, request, sendbuff, recvbuff);
  if (result == mcclSuccess) result = mx_check(format, request->type);
  if (result == mcclSuccess && request->op != mcclSum && request->op != mcclAvg)
    result = error_raise(mcclInvalidArgument, "in an MX format, op must be mcclSum or mcclAvg");
  operation->call.signature.wire = (uint8_t)format;
  operation->call.codec = buffer_codec_mx;
  return result;
}

static mcclResult_t submit(const struct collective_request *request, mcclMxFormat_t format,
                           const void *sendbuff, void *recvbuff, mcclStream_t stream) {
  struct operation operation;
  mcclResult_t checked = prepare(&operation, request, format, sendbuff, recvbuff);
  return collective_submit(&operation, checked, stream);
}

mcclResult_t mcclMxAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                             mcclDataType_t datatype, mcclMxFormat_t format, mcclComm_t comm,
                             mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_ALL_GATHER, comm, datatype, .count = sendcount};
  return submit(&request, format, sendbuff, recvbuff, stream);
}

/* In place, later rounds encode the values that the first round decoded. That gives the same bytes
 * again, except where MXINT8 has rounded to -2, which doubles the next scale. */
static mcclResult_t check_repeatable(const struct call *call) {
  if (call->signature.wire != mcclMxInt8 ||
      !ranges_overlap(call->input.base, call->input.total * call->element_bytes, call->output.base,
                      call->output.total * call->element_bytes))
    return mcclSuccess;
  return error_raise(
      mcclInvalidArgument,
      "mxint8 cannot be gathered in place with signals: keep sendbuff apart, or use mx9");
}

mcclResult_t mcclMxAllGatherSignal(const void *sendbuff, void *recvbuff, size_t sendcount,
                                   mcclDataType_t datatype, mcclMxFormat_t format,
                                   mcclSemaphore_t landed, mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_ALL_GATHER_SIGNAL, comm, datatype,
                                       .count = sendcount};
  struct operation operation;
  mcclResult_t checked = prepare(&operation, &request, format, sendbuff, recvbuff);
  if (checked == mcclSuccess) checked = check_repeatable(&operation.call);
  if (checked == mcclSuccess) checked = semaphore_check(landed);
  if (checked == mcclSuccess) operation.call.landed = semaphore_ref(landed);
  return collective_submit(&operation, checked, stream);
}

mcclResult_t mcclMxAlltoAll(const void *sendbuff, void *recvbuff, size_t count,
                            mcclDataType_t datatype, mcclMxFormat_t format, mcclComm_t comm,
                            mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_ALL_TO_ALL, comm, datatype, .count = count};
  return submit(&request, format, sendbuff, recvbuff, stream);
}

mcclResult_t mcclMxReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                                 mcclDataType_t datatype, mcclRedOp_t op, mcclMxFormat_t format,
                                 mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_REDUCE_SCATTER, comm, datatype, op,
                                       .count = recvcount};
  return submit(&request, format, sendbuff, recvbuff, stream);
}

mcclResult_t mcclMxAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                             mcclDataType_t datatype, mcclRedOp_t op, mcclMxFormat_t format,
                             mcclComm_t comm, mcclStream_t stream) {
  struct collective_request request = {COLLECTIVE_ALL_REDUCE, comm, datatype, op, .count = count};
  return submit(&request, format, sendbuff, recvbuff, stream);
}
