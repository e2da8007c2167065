/* The public sends and receives. */
#include "mccl/base/arguments.h"
#include "mccl/comm/comm.h"
#include "mccl/kernels/types.h"
#include "mccl/stream/group.h"

static mcclResult_t check(struct transfer *transfer, size_t count, mcclComm_t comm) {
  mcclResult_t result = comm_check(comm);
  if (result != mcclSuccess) return result;
  size_t element_bytes = type_bytes(transfer->type);
  if (element_bytes == 0) return refuse_type(transfer->type);
  if (!transfer->buffer && count > 0) return refuse_null(transfer->sends ? "sendbuff" : "recvbuff");
  if (transfer->tag < 0)
    return error_raise(mcclInvalidArgument, "tag is %d, and must be 0 or more", transfer->tag);
  if (transfer->status && transfer->status->size < BYTES_THROUGH(mcclRecvStatus_t, count))
    return error_raise(mcclInvalidArgument, "status must start as MCCL_RECV_STATUS_INITIALIZER");
  transfer->bytes = count * element_bytes;
  result = check_count(count, element_bytes, 1);
  bool from_any = transfer->peer == MCCL_ANY_SOURCE && !transfer->sends && !transfer->exact;
  return result != mcclSuccess || from_any ? result
                                           : check_rank("peer", transfer->peer, comm->ranks);
}

static mcclResult_t submit(struct transfer transfer, size_t count, mcclComm_t comm,
                           mcclStream_t stream) {
  mcclResult_t result = check(&transfer, count, comm);
  if (result != mcclSuccess)
    return group_refuse(error_in(transfer.sends ? "send" : "recv", result));
  struct operation operation = {.comm = comm, .is_transfer = true, .transfer = transfer};
  return group_submit(&operation, stream);
}

mcclResult_t mcclSendTagged(const void *sendbuff, size_t count, mcclDataType_t datatype, int peer,
                            int tag, mcclComm_t comm, mcclStream_t stream) {
  struct transfer send = {
      .sends = true, .peer = peer, .tag = tag, .type = datatype, .buffer = (char *)sendbuff};
  return submit(send, count, comm, stream);
}

mcclResult_t mcclRecvTagged(void *recvbuff, size_t capacity, mcclDataType_t datatype, int peer,
                            int tag, mcclRecvStatus_t *status, mcclComm_t comm,
                            mcclStream_t stream) {
  struct transfer receive = {
      .peer = peer, .tag = tag, .type = datatype, .buffer = recvbuff, .status = status};
  return submit(receive, capacity, comm, stream);
}

mcclResult_t mcclSend(const void *sendbuff, size_t count, mcclDataType_t datatype, int peer,
                      mcclComm_t comm, mcclStream_t stream) {
  return mcclSendTagged(sendbuff, count, datatype, peer, 0, comm, stream);
}

mcclResult_t mcclRecv(void *recvbuff, size_t count, mcclDataType_t datatype, int peer,
                      mcclComm_t comm, mcclStream_t stream) {
  struct transfer receive = {.exact = true, .peer = peer, .type = datatype, .buffer = recvbuff};
  return submit(receive, count, comm, stream);
}
