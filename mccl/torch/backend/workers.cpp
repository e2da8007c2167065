#include "workers.hpp"

#include <pthread.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace mccl_torch {
namespace {

// This is longer than most training steps, so that a step does not have to start new threads.
constexpr std::chrono::seconds kWorkerIdleTimeout{3};

struct WorkerPool {
  std::mutex mutex;
  std::condition_variable job_added, job_done;
  std::deque<std::function<void()>> jobs;
  size_t threads = 0;
  size_t unfinished = 0;
};

// The pool is never freed, because idle workers outlive static destructors. A forked child starts
// with an empty one.
WorkerPool *pool = new WorkerPool;
[[maybe_unused]] const int resets_pool =
    pthread_atfork(nullptr, nullptr, [] { pool = new WorkerPool; });

void serve_jobs() {
  pthread_setname_np(pthread_self(), "mccl-futures");
  std::unique_lock lock(pool->mutex);
  while (pool->job_added.wait_for(lock, kWorkerIdleTimeout, [] { return !pool->jobs.empty(); })) {
    auto job = std::move(pool->jobs.front());
    pool->jobs.pop_front();
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
    if (--pool->unfinished == 0) pool->job_done.notify_all();
  }
  pool->threads--;
}

} // namespace

void run_on_worker(std::function<void()> job) {
  const std::lock_guard lock(pool->mutex);
  if (pool->threads == pool->unfinished) {
    std::thread(serve_jobs).detach();
    pool->threads++;
  }
  pool->unfinished++;
  pool->jobs.push_back(std::move(job));
  pool->job_added.notify_one();
}

void wait_for_workers(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(pool->mutex);
  pool->job_done.wait_until(lock, deadline, [] { return pool->unfinished == 0; });
}

} // namespace mccl_torch
