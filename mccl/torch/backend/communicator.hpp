// Wraps an MCCL communicator for the ways in which torch programs end one. Any thread may close it
// at any time, even from a signal handler or while calls are in progress, and a program may exit
// without closing it. When a group changes its members, it takes over another MCCL communicator.
#pragma once

#include <mccl_status.h>

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "interpreter.hpp"
#include "pending.hpp"

namespace mccl_torch {

class Communicator : public std::enable_shared_from_this<Communicator> {
public:
  using Make = c10::function_ref<mcclResult_t(mcclComm_t *, mcclConfig_t *)>;

  // `make` is the MCCL call that creates it. A timeout of 0 means MCCL_TIMEOUT. A communicator
  // that has a context of its own gets an `id`, which is the same on all its ranks.
  static std::shared_ptr<Communicator> create(const std::string &name, const std::string &id,
                                              milliseconds timeout, Make make);
  // Makes one that refuses all calls until take_over() gives it an MCCL communicator.
  static std::shared_ptr<Communicator> create_unconnected(int rank, int size, milliseconds timeout);
  // Returns, by id, the communicators whose contexts a new group can share: those that have an id,
  // are open and have not failed.
  static std::map<std::string, std::shared_ptr<Communicator>> usable_parents();
  // Runs before Python exits, and ends all pending work so that no worker thread asks for the GIL
  // later. Idle groups stay open, because later exit handlers may still use them.
  static void quiesce_all();

  int rank() const { return rank_; }
  int size() const { return size_; }
  milliseconds timeout() const { return timeout_; }
  uint64_t collectives_issued() const { return collectives_; }
  Pending &pending() { return pending_; }

  // Throws in a forked child, and in a signal handler that has interrupted a call.
  void check_caller() const;
  // Returns a reference that keeps the MCCL communicator alive. Throws as check_caller does, and
  // also once the communicator is closed.
  Handle acquire();

  // A blocking call runs on this thread, and returns work that is already complete.
  WorkPtr run(Call &call, at::TensorList inputs, at::TensorList outputs, Issue issue);
  // Runs a blocking collective that has no copies, no profiler's event and no work object.
  void run_bare(Issue issue);

  void set_timeout(milliseconds timeout);
  mcclResult_t failure();
  // Once the communicator is closed, the status is empty.
  mcclStatus_t status();
  std::vector<int> dead_ranks();
  // Collective among the survivors, which all get the same ascending list.
  std::vector<int> agree_on_failed();
  // Fails the group on all ranks.
  void revoke();

  // Closes as drain_and_close does, and then continues with the MCCL communicator of `successor`,
  // which is left closed. The timeout stays.
  void take_over(Communicator &successor);

  // Waits for the pending collectives, and then does the same as drain_and_close.
  void shutdown();
  // Gives pending work a second to finish, revokes the group if it has not, and closes.
  void drain_and_close();
  // Closes at once, and revokes the group if any call is in progress.
  void abort();

private:
  void add_to_registry();
  std::string id();
  Handle handle_if_open();
  Handle take_handle();
  Handle with_timeout(const Handle &handle, milliseconds timeout);
  void drain_or_revoke(Clock::time_point deadline);
  bool may_close_now();

  const ForkDetector fork_detector_;
  std::atomic<int> rank_{0};
  std::atomic<int> size_{0};
  std::atomic<bool> awaits_members_{false};
  std::atomic<milliseconds> timeout_{};
  std::atomic<uint64_t> collectives_{0};
  std::mutex mutex_; // guards `id_` and `handle_`
  std::string id_;
  Handle handle_;
  Pending pending_;
};

} // namespace mccl_torch
