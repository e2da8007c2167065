// The description of one torch operation, which the backend passes to the communicator.
#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include <chrono>
#include <functional>
#include <memory>

#include "staging.hpp"

namespace mccl_torch {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

struct Call {
  // For a collective, from any of torch's option structs.
  template <class Options>
  Call(const char *title, c10d::OpType type, const Options &options)
      : title(title), type(type), async(options.asyncOp), timeout(options.timeout) {}
  // For a call that is always asynchronous, as torch's sends and receives are.
  Call(const char *title, c10d::OpType type) : title(title), type(type) {}

  const char *title; // the name of the profiler's event, which starts with "mccl:"
  c10d::OpType type;
  bool async = true;
  bool profiled_as_async = false; // Gloo's events are, even those of blocking calls.
  milliseconds timeout = c10d::kUnsetTimeout;
  int peer = -1;                    // of a send or a receive
  std::function<void()> on_success; // may be empty; runs on the thread that finalizes the call
  Staging staging;
  std::unique_ptr<mcclRecvStatus_t> status; // only a receive has one
};

// Makes an operation's MCCL calls, and throws if one fails. The stream is null for a blocking call.
using Issue = c10::function_ref<void(mcclComm_t, mcclStream_t)>;

} // namespace mccl_torch
