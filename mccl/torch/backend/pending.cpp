#include "pending.hpp"

#include <algorithm>

#include "workers.hpp"

namespace mccl_torch {

Pending::Kind Pending::kind_of(const Work &work) {
  const auto type = work.retrieveOpType();
  if (!c10d::isP2POp(type)) return kCollectives;
  return type == c10d::OpType::SEND ? kSends : kReceives;
}

void Pending::add(c10::intrusive_ptr<Work> work) {
  const std::lock_guard lock(mutex_);
  auto &queue = queues_[kind_of(*work)];
  const auto place = queue.insert(queue.end(), std::move(work));
  (*place)->place_ = place;
  count_++;
}

void Pending::remove(const Work &work) {
  const std::lock_guard lock(mutex_);
  queues_[kind_of(work)].erase(work.place_);
  count_--;
}

c10::intrusive_ptr<Work> Pending::oldest(Kind kind) {
  const std::lock_guard lock(mutex_);
  return queues_[kind].empty() ? nullptr : queues_[kind].front();
}

void Pending::finalize_completed() {
  if (count_ == 0) return;
  for (const Kind kind : kKinds)
    while (const auto work = oldest(kind))
      if (!work->advance(0)) break;
}

void Pending::wait_for_collectives() {
  while (const auto work = oldest(kCollectives)) {
    if (work->wait_timed_out()) return;
    work->advance_until(Clock::time_point::max());
  }
}

bool Pending::wait_for_all(Clock::time_point deadline) {
  for (const Kind kind : kKinds) {
    while (const auto work = oldest(kind)) {
      const std::chrono::duration<double> left = deadline - Clock::now();
      if (!work->advance(std::max(left.count(), 0.0))) return false;
    }
  }
  return true;
}

// The job may capture `this`, because the work keeps alive the communicator that owns it.
void Pending::start_watcher(const c10::intrusive_ptr<Work> &work, bool in_order) {
  run_on_worker([this, work, in_order] {
    work->watch();
    if (in_order) watch_next();
    work->complete_future();
  });
}

void Pending::watch(const c10::intrusive_ptr<Work> &work) {
  const std::lock_guard lock(mutex_);
  const bool in_order =
      kind_of(*work) == kCollectives &&
      (watched_.empty() || watched_.back()->getSequencenumber() < work->getSequencenumber());
  if (!in_order || watched_.empty()) start_watcher(work, in_order);
  if (in_order) watched_.push_back(work);
}

void Pending::watch_next() {
  const std::lock_guard lock(mutex_);
  watched_.pop_front();
  if (!watched_.empty()) start_watcher(watched_.front(), true);
}

} // namespace mccl_torch
