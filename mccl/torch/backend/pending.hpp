// The asynchronous calls of one group that are not yet finalized. A program may drop its Work
// object at once, so this class keeps the work and its buffers alive. Any thread may call, without
// the GIL.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "work.hpp"

namespace mccl_torch {

class Pending {
public:
  void add(c10::intrusive_ptr<Work> work);
  void remove(const Work &work);

  // Finalizes work, oldest first, up to the first that is still running. With nothing pending, it
  // costs one atomic load.
  void finalize_completed();
  // Has a worker complete the work's future.
  void watch(const c10::intrusive_ptr<Work> &work);

  // Waits for the collectives in order. It stops at one whose wait() has already timed out.
  void wait_for_collectives();
  // Says whether everything was finalized by the deadline.
  bool wait_for_all(Clock::time_point deadline);

private:
  // Each kind has its own queue, so that a receive that waits for hours does not keep completed
  // work of the other kinds from being finalized.
  enum Kind { kCollectives, kSends, kReceives };
  static constexpr std::array kKinds{kCollectives, kSends, kReceives};

  static Kind kind_of(const Work &work);
  c10::intrusive_ptr<Work> oldest(Kind kind);
  void start_watcher(const c10::intrusive_ptr<Work> &work, bool in_order);
  void watch_next();

  std::atomic<size_t> count_{0};
  std::mutex mutex_; // guards the rest
  std::array<WorkList, kKinds.size()> queues_;
  // The collectives that have futures. They complete in order, so only the first needs a worker
  // thread to wait for it. Any other work that has a future gets a worker of its own.
  WorkList watched_;
};

} // namespace mccl_torch
