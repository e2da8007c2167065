#include "deaths.hpp"

#include <pthread.h>

#include <deque>
#include <mutex>

namespace mccl_torch {
namespace {

// A failed group repeats a few messages, so this is enough for hundreds of failures.
constexpr size_t kRememberedErrors = 1024;

struct Deaths {
  std::mutex mutex;
  std::deque<std::pair<std::string, std::vector<int>>> ranks_by_message; // the latest first
};

// It is never freed, because threads may still use it while static destructors run. A forked child
// starts with an empty one.
Deaths *deaths = new Deaths;
[[maybe_unused]] const int resets_deaths =
    pthread_atfork(nullptr, nullptr, [] { deaths = new Deaths; });

std::string backend_message(const std::exception_ptr &error) try {
  std::rethrow_exception(error);
} catch (const c10::DistBackendError &caught) {
  return caught.msg();
} catch (const std::exception &) {
  return "";
}

} // namespace

std::vector<int> dead_ranks_of(mcclComm_t comm) {
  int count = 0;
  mcclCommCount(comm, &count);
  std::vector<int> ranks(count);
  if (mcclCommGetDeadRanks(comm, ranks.data(), &count) != mcclSuccess) return {};
  return {ranks.begin(), ranks.begin() + count};
}

void note_death(const std::exception_ptr &error, mcclComm_t comm) {
  const std::string message = backend_message(error);
  const std::vector<int> ranks = dead_ranks_of(comm);
  if (message.empty() || ranks.empty()) return;
  const std::lock_guard lock(deaths->mutex);
  auto &known = deaths->ranks_by_message;
  std::erase_if(known, [&](const auto &entry) { return entry.first == message; });
  known.emplace_front(message, ranks);
  if (known.size() > kRememberedErrors) known.pop_back();
}

void issue_noting_deaths(Issue issue, mcclComm_t comm, mcclStream_t stream) try {
  issue(comm, stream);
} catch (const c10::DistBackendError &) {
  note_death(std::current_exception(), comm);
  throw;
}

std::vector<int> dead_ranks_behind(const std::string &text) {
  const std::lock_guard lock(deaths->mutex);
  for (const auto &[message, ranks] : deaths->ranks_by_message)
    if (text.find(message) != std::string::npos) return ranks;
  return {};
}

} // namespace mccl_torch
