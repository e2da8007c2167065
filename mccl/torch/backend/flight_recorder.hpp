// Shows a group's calls in torch's flight recorder.
//
// Torch does not export the recorder itself. From 2.14 it offers a hook that records the calls of a
// process group, but that hook marks an asynchronous call as done once it has been issued, which
// hides the very calls that hang. So the hook is attached to a private process group, and this
// class fires it when a call starts and when it has succeeded. With an older torch, nothing is
// recorded.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <functional>
#include <memory>
#include <mutex>

#include "call.hpp"

namespace mccl_torch {

class FlightRecorder {
public:
  // Recording adds microseconds to a call. Unless `by_default` is set, it happens only if the user
  // has given the recorder a size.
  explicit FlightRecorder(bool by_default);

  bool enabled() const { return enabled_; }

  // Adds an entry, and returns the function that retires it. Any thread may call either, without
  // the GIL. The first call reads the group's name and ranks from `backend`.
  std::function<void()> record(c10d::Backend &backend, const Call &call, at::TensorList inputs,
                               at::TensorList outputs);
  // Makes the next record() read the group's name and ranks again. `change` may alter them, and
  // runs while no record() is reading them.
  void reset(const std::function<void()> &change = [] {}) {
    std::shared_ptr<Hook> dropped; // Dropping it takes the GIL, so that happens after unlocking.
    const std::lock_guard lock(mutex_);
    change();
    dropped.swap(hook_);
  }

private:
  struct Hook;

  const bool enabled_;
  std::mutex mutex_; // guards `hook_`
  std::shared_ptr<Hook> hook_;
};

} // namespace mccl_torch
