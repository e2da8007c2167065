#include "backend.hpp"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>

#include "arguments.hpp"
#include "errors.hpp"

namespace mccl_torch {
namespace {

std::string arrivals_key(int rank) { return c10::str("monitored_barriers/", rank); }

} // namespace

Backend::Backend(std::shared_ptr<Communicator> communicator, StorePtr store,
                 const std::string &name)
    : TorchBackend(communicator->rank(), communicator->size()),
      communicator_(std::move(communicator)), store_(std::move(store)), name_(name) {}

Backend::~Backend() { communicator_->drain_and_close(); }

c10::intrusive_ptr<Backend::Options> Backend::getBackendOptions() {
  const auto timeout = communicator_->timeout();
  return c10::make_intrusive<Options>("mccl",
                                      timeout > kNoTimeout ? timeout : kBackendDefaultTimeout);
}

c10d::ErrorType Backend::getError() {
  switch (communicator_->failure()) {
  case mcclSuccess: return c10d::ErrorType::SUCCESS;
  case mcclTimeout: return c10d::ErrorType::TIMEOUT;
  case mcclRemoteError: return c10d::ErrorType::REMOTE_ERROR;
  default: return c10d::ErrorType::COMM_ERROR;
  }
}

std::string Backend::remote_failure() {
  return communicator_->failure() == mcclRemoteError ? mcclGetLastError(nullptr) : "";
}

// This uses the store and not mcclCommSplit, because torch does not require the ranks outside the
// new group to call.
BackendPtr Backend::split(const StorePtr &store, const std::vector<int> &ranks,
                          const c10::intrusive_ptr<Options> &options) {
  for (const int rank : ranks) checked_rank("split_group", "member", rank, size_);
  const auto place = std::ranges::find(ranks, rank_);
  if (place == ranks.end()) return nullptr;
  // The groups of one split may have the same name, and torch then gives them the same store keys.
  const size_t members = std::hash<std::string>()(c10::Join(",", ranks));
  const StorePtr own = c10::make_intrusive<c10d::PrefixStore>(c10::str(members), store);
  const py::gil_scoped_acquire gil;
  const auto join = py::module_::import("mccl_torch._group").attr("join");
  return join(own, place - ranks.begin(), ranks.size(), options->timeout, options->group_name)
      .cast<BackendPtr>();
}

BackendPtr Backend::shrink(const std::vector<int64_t> &excluded, int flags,
                           const c10::intrusive_ptr<Options> &options) {
  const WithoutGil unlocked;
  std::vector<int> ranks;
  for (const int64_t rank : excluded)
    ranks.push_back(checked_rank("shrink_group", "excluded rank", rank, size_));
  const Handle parent = communicator_->acquire();
  const auto timeout = options ? options->timeout : communicator_->timeout();
  auto shrunk = Communicator::create(name_, timeout, [&](mcclComm_t *comm, mcclConfig_t *config) {
    return mcclCommShrink(parent.get(), ranks.data(), static_cast<int>(ranks.size()), comm, config,
                          flags);
  });
  auto store = c10::make_intrusive<c10d::PrefixStore>("shrunk", store_);
  return c10::make_intrusive<Backend>(std::move(shrunk), std::move(store), name_);
}

WorkPtr Backend::barrier(const c10d::BarrierOptions &options) {
  Call call("mccl:barrier", c10d::OpType::BARRIER, options);
  return communicator_->run(
      call, {}, {}, [](mcclComm_t comm, mcclStream_t stream) { check(mcclBarrier(comm, stream)); });
}

// Lists the ranks that have entered fewer than `arrivals` monitored barriers, as in "Ranks 1, 3".
// Returns an empty string if there are none.
std::string Backend::absent_ranks(int64_t arrivals) try {
  std::vector<int> absent;
  for (int rank = 0; rank < size_; rank++)
    if (store_->add(arrivals_key(rank), 0) < arrivals) absent.push_back(rank);
  if (absent.empty()) return "";
  return c10::str(absent.size() > 1 ? "Ranks " : "Rank ", c10::Join(", ", absent));
} catch (const c10::DistError &) {
  return ""; // The store's host has died, and MCCL's own error names that rank.
}

// MCCL's error for a failed barrier names only one rank. So each rank counts its arrivals in the
// store, from which any rank can list all that are missing.
void Backend::monitoredBarrier(const c10d::BarrierOptions &options, bool /*wait_all_ranks*/) {
  communicator_->check_caller();
  const WithoutGil unlocked;
  auto blocking = options;
  blocking.asyncOp = false;
  // If the group has already failed, the store may be gone too. The barrier then throws the cause.
  if (communicator_->failure() != mcclSuccess) barrier(blocking);
  const int64_t arrivals = store_->add(arrivals_key(rank_), 1);
  try {
    barrier(blocking);
  } catch (const c10::DistBackendError &error) {
    const std::string absent = absent_ranks(arrivals);
    if (absent.empty()) throw;
    C10_THROW_ERROR(DistBackendError, c10::str(absent, " failed to pass monitoredBarrier in ",
                                               options.timeout.count(), " ms: ", error.msg()));
  }
}

} // namespace mccl_torch
