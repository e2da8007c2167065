// Send and receive. Each has a stream of its own, so none waits behind another.
#include "arguments.hpp"
#include "backend.hpp"
#include "errors.hpp"

namespace mccl_torch {

WorkPtr Backend::send(Tensors &tensors, int peer, int tag) {
  const auto &tensor = only("send", tensors);
  checked_rank("send", "destination", peer, size_);
  const auto elements = elements_of(tensor);
  Call call("mccl:send", c10d::OpType::SEND);
  call.peer = peer;
  const char *data = call.staging.input(tensor, elements);
  return run(call, tensors, tensors, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclSendTagged(data, elements.count(tensor), elements.type, peer, tag, comm, stream));
  });
}

WorkPtr Backend::receive(Call call, Tensors &tensors, int peer, int tag) {
  const auto &tensor = only("recv", tensors);
  const auto elements = elements_of(tensor);
  // Read as well as written: a shorter message leaves the rest of the tensor as it was.
  char *data = call.staging.in_place(tensor, elements);
  call.peer = peer;
  call.status = std::make_unique<mcclRecvStatus_t>(mcclRecvStatus_t MCCL_RECV_STATUS_INITIALIZER);
  mcclRecvStatus_t *status = call.status.get();
  return run(call, tensors, tensors, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclRecvTagged(data, elements.count(tensor), elements.type, peer, tag, status, comm,
                         stream));
  });
}

WorkPtr Backend::recv(Tensors &tensors, int peer, int tag) {
  checked_rank("recv", "source", peer, size_);
  return receive({"mccl:recv", c10d::OpType::RECV}, tensors, peer, tag);
}

WorkPtr Backend::recvAnysource(Tensors &tensors, int tag) {
  return receive({"mccl:recvAnySource", c10d::OpType::RECVANYSOURCE}, tensors, MCCL_ANY_SOURCE,
                 tag);
}

} // namespace mccl_torch
