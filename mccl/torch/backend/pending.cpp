#include "pending.hpp"

#include <algorithm>

#include "workers.hpp"

namespace mccl_torch {

Pending::Lane Pending::lane_of(const Work &work) {
  const auto type = work.retrieveOpType();
  if (!c10d::isP2POp(type)) return kCollectives;
  return type == c10d::OpType::SEND ? kSends : kReceives;
}

void Pending::add(c10::intrusive_ptr<Work> work) {
  const std::lock_guard lock(mutex_);
  lanes_[lane_of(*work)].push_back(std::move(work));
  count_++;
}

void Pending::remove(const Work &work) {
  const std::lock_guard lock(mutex_);
  auto &lane = lanes_[lane_of(work)];
  lane.erase(std::ranges::find(lane, &work, [](const auto &entry) { return entry.get(); }));
  count_--;
}

c10::intrusive_ptr<Work> Pending::oldest(Lane lane) {
  const std::lock_guard lock(mutex_);
  return lanes_[lane].empty() ? nullptr : lanes_[lane].front();
}

void Pending::collect() {
  if (count_ == 0) return;
  for (const Lane lane : kLanes)
    while (const auto work = oldest(lane))
      if (!work->advance(0)) break;
}

void Pending::wait_for_collectives() {
  while (const auto work = oldest(kCollectives)) {
    if (work->given_up()) return;
    work->advance_until(Clock::time_point::max());
  }
}

bool Pending::wait_for_all(Clock::time_point deadline) {
  for (const Lane lane : kLanes) {
    while (const auto work = oldest(lane)) {
      const std::chrono::duration<double> left = deadline - Clock::now();
      if (!work->advance(std::max(left.count(), 0.0))) return false;
    }
  }
  return true;
}

// The work keeps its communicator alive, and so `this`.
void Pending::start_watcher(const c10::intrusive_ptr<Work> &work, bool in_turn) {
  run_on_worker([this, work, in_turn] {
    work->watch();
    if (in_turn) pass_watch_on();
    work->complete_future();
  });
}

void Pending::watch(const c10::intrusive_ptr<Work> &work) {
  const std::lock_guard lock(mutex_);
  const bool in_turn =
      lane_of(*work) == kCollectives &&
      (watched_.empty() || watched_.back()->getSequencenumber() < work->getSequencenumber());
  if (!in_turn || watched_.empty()) start_watcher(work, in_turn);
  if (in_turn) watched_.push_back(work);
}

void Pending::pass_watch_on() {
  const std::lock_guard lock(mutex_);
  watched_.pop_front();
  if (!watched_.empty()) start_watcher(watched_.front(), true);
}

} // namespace mccl_torch
