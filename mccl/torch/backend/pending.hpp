// The unsettled work of one group. Torch's users may drop a Work at once, so its buffers live here.
// Any thread may call, without the GIL.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <mutex>

#include "work.hpp"

namespace mccl_torch {

class Pending {
public:
  void add(c10::intrusive_ptr<Work> work);
  void remove(const Work &work);

  // Settles the oldest work for as long as it has finished. Costs one load if there is none.
  void collect();
  // Has a worker complete the work's future.
  void watch(const c10::intrusive_ptr<Work> &work);

  // Waits for the collectives, but for those behind one that the user has given up on.
  void wait_for_collectives();
  // Says whether everything was settled by the deadline.
  bool wait_for_all(Clock::time_point deadline);

private:
  using Queue = std::deque<c10::intrusive_ptr<Work>>;
  // Apart, so that a receive that waits for hours keeps nothing else from being collected.
  enum Lane { kCollectives, kSends, kReceives };
  static constexpr std::array kLanes{kCollectives, kSends, kReceives};

  static Lane lane_of(const Work &work);
  c10::intrusive_ptr<Work> oldest(Lane lane);
  void start_watcher(const c10::intrusive_ptr<Work> &work, bool in_turn);
  void pass_watch_on();

  std::atomic<size_t> count_{0};
  std::mutex mutex_; // guards the rest
  std::array<Queue, kLanes.size()> lanes_;
  // Collectives end in order, so these take turns at having a worker, which watches the first.
  // Other work that has a future gets a worker of its own.
  Queue watched_;
};

} // namespace mccl_torch
