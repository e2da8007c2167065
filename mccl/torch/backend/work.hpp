// An asynchronous call, on a stream of its own.
//
// The first thread that finds the stream empty finalizes the work: it takes the result, copies the
// outputs back and releases the buffers. It also marks the work as complete, unless the work has a
// future. Then a worker thread does that, because the future's callbacks may block.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "call.hpp"
#include "torch_versions.hpp"

namespace mccl_torch {

class Communicator;
class Work;
using WorkList = std::list<c10::intrusive_ptr<Work>>;
using Handle = std::shared_ptr<mcclComm>; // its last owner destroys the communicator

class Work final : public c10d::Work {
public:
  // Queues the call, and takes over its buffers.
  Work(std::shared_ptr<Communicator> communicator, Handle handle, uint64_t number, Call &call,
       at::TensorList inputs, at::TensorList outputs, Issue issue);

  bool isCompleted() override;
  bool wait(milliseconds timeout) override;
  void abort() override;
  int sourceRank() const override;
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  uint64_t getSequencenumber() const override { return number_; }
#if MCCL_TORCH_AT_LEAST(14)
  milliseconds getTimeout() const override;
#endif

  // The rest is called without the GIL.

  // Drives the call for at most `seconds`, and says whether it is finalized.
  bool advance(double seconds);
  // Does the same until a deadline. If a signal handler raises meanwhile, this revokes the group.
  bool advance_until(Clock::time_point deadline);
  // Runs on a worker thread, and returns once the work is finalized.
  void watch();
  // Runs on a worker thread, after watch().
  void complete_future();

  // Whether a wait() for it has timed out.
  bool wait_timed_out() const { return wait_timed_out_; }

private:
  friend class Pending;

  void suspend_timeout(bool suspended);
  void finalize(std::exception_ptr error);
  void fill(c10::ivalue::Future &future) const;

  const std::shared_ptr<Communicator> communicator_;
  const uint64_t number_;
  const std::vector<at::Tensor> outputs_;
  const std::unique_ptr<mcclRecvStatus_t> status_;
  std::atomic<bool> wait_timed_out_{false};
  std::atomic<bool> interrupted_{false};
  WorkList::iterator place_; // in a queue of Pending, whose mutex guards it

  std::mutex state_mutex_; // guards the rest, which is fixed once `stream_` is null
  Staging staging_;
  std::function<void()> on_success_;
  Handle handle_;
  std::shared_ptr<mcclStream> stream_;
  std::exception_ptr error_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

// What a blocking call returns. Programs that use a group's own methods wait on the result of every
// call, and may ask it for its tensors or its future.
class FinishedWork final : public c10d::Work {
public:
  FinishedWork(int rank, c10d::OpType type, uint64_t number, at::TensorList outputs);

  std::vector<at::Tensor> result() override { return {outputs_.begin(), outputs_.end()}; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  uint64_t getSequencenumber() const override { return number_; }

private:
  const uint64_t number_;
  const c10::SmallVector<at::Tensor, 1> outputs_;
};

} // namespace mccl_torch
