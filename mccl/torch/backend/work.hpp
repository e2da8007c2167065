// An asynchronous call, on a stream of its own.
//
// Whichever thread first finds the stream empty *settles* the work: it takes the result, copies
// back and lets go of the buffers. That thread also announces the end, unless there is a future:
// then a worker does, because callbacks may block.
#pragma once

#include <atomic>
#include <mutex>

#include "call.hpp"

namespace mccl_torch {

class Communicator;
using Handle = std::shared_ptr<mcclComm>; // its last owner destroys the communicator

class Work final : public c10d::Work {
public:
  // Queues the call, which it takes over.
  Work(std::shared_ptr<Communicator> communicator, Handle handle, Call &call, at::TensorList inputs,
       at::TensorList outputs, Issue issue);

  bool isCompleted() override;
  bool wait(milliseconds timeout) override;
  void abort() override;
  int sourceRank() const override;
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  uint64_t getSequencenumber() const override { return number_; }

  // The rest is called without the GIL.

  // Drives the call for at most `seconds`, and says whether it is settled.
  bool advance(double seconds);
  // The same until a deadline. What a signal handler raises meanwhile fails the group.
  bool advance_until(Clock::time_point deadline);
  // On a worker: returns once the work is settled.
  void watch();
  // On a worker, after watch().
  void complete_future();

  // Whether a wait() for it has timed out.
  bool given_up() const { return given_up_; }

private:
  void settle(std::exception_ptr error);
  void fill(c10::ivalue::Future &future) const;

  const std::shared_ptr<Communicator> communicator_;
  const uint64_t number_;
  const std::vector<at::Tensor> outputs_;
  const std::unique_ptr<mcclRecvStatus_t> status_;
  std::atomic<bool> given_up_{false};
  std::atomic<bool> interrupted_{false};

  std::mutex settling_; // guards the rest, which is fixed once `stream_` is null
  Staging staging_;
  Handle handle_;
  std::shared_ptr<mcclStream> stream_;
  std::exception_ptr error_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

} // namespace mccl_torch
