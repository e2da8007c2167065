// An MCCL communicator under torch's rules: any thread may end it at any time, while calls are in
// progress, from a signal handler, or not at all.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "interpreter.hpp"
#include "pending.hpp"

namespace mccl_torch {

class Communicator : public std::enable_shared_from_this<Communicator> {
public:
  using Make = c10::function_ref<mcclResult_t(mcclComm_t *, mcclConfig_t *)>;

  // `make` is the MCCL call that creates it. A timeout of 0 means MCCL_TIMEOUT.
  static std::shared_ptr<Communicator> create(const std::string &name, milliseconds timeout,
                                              Make make);
  // Before Python exits: leaves no work pending and no worker that could want the GIL. Idle groups
  // stay open for later exit handlers.
  static void quiesce_all();

  int rank() const { return rank_; }
  int size() const { return size_; }
  milliseconds timeout() const { return timeout_; }
  uint64_t collectives_issued() const { return collectives_; }
  Pending &pending() { return pending_; }

  // Throws in a forked child, and in a signal handler that has interrupted a call.
  void check_caller() const;
  // Keeps the communicator from being freed. Throws as check_caller does, and once it is closed.
  Handle acquire();

  // Returns null for a blocking call, which is how torch knows that it has finished.
  WorkPtr run(Call &call, at::TensorList inputs, at::TensorList outputs, Issue issue);

  void set_timeout(milliseconds timeout);
  mcclResult_t failure();
  // Fails the group on all ranks.
  void revoke();

  // Three ways to close. They differ in how long pending work may go on before the group is
  // revoked: collectives until they end, anything for a moment, and nothing.
  void shutdown();
  void abandon();
  void abort();

private:
  Handle handle_if_open();
  Handle take_handle();
  Handle with_timeout(Handle handle, milliseconds timeout);
  void end_pending(Clock::time_point deadline);
  bool may_close_now();

  const Birthplace birthplace_;
  int rank_ = 0;
  int size_ = 0;
  std::atomic<milliseconds> timeout_{};
  std::atomic<uint64_t> collectives_{0};
  std::mutex mutex_; // guards `handle_`
  Handle handle_;
  Pending pending_;
};

} // namespace mccl_torch
