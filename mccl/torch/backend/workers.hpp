// Threads for the callbacks of futures. A callback may wait for another future, so a job never
// queues behind a running one: the pool grows instead, and shrinks when idle.
#pragma once

#include <chrono>
#include <functional>

namespace mccl_torch {

// `job` must not throw.
void run_on_worker(std::function<void()> job);

// Returns once no job is left, or at the deadline.
void wait_for_workers(std::chrono::steady_clock::time_point deadline);

} // namespace mccl_torch
