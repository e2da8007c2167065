// The barrier, and the monitored barrier that names the ranks that are missing.
#include "backend.hpp"
#include "errors.hpp"

namespace mccl_torch {
namespace {

std::string arrivals_key(int rank) { return c10::str("monitored_barriers/", rank); }

// Returns how many monitored barriers `rank` has now entered, or 0 if the store's host has died.
int64_t count_arrival(c10d::Store &store, int rank) try {
  return store.add(arrivals_key(rank), 1);
} catch (const c10::DistError &) {
  return 0;
}

// Returns the ranks that have entered fewer than `arrivals` monitored barriers.
std::vector<int> absent_ranks(c10d::Store &store, int size, int64_t arrivals) try {
  std::vector<int> absent;
  for (int rank = 0; rank < size; rank++)
    if (store.add(arrivals_key(rank), 0) < arrivals) absent.push_back(rank);
  return absent;
} catch (const c10::DistError &) {
  return {}; // The store's host has died, and MCCL's own error names that rank.
}

std::string failed_to_pass(c10::ArrayRef<int> ranks, bool plural, milliseconds timeout) {
  return c10::str(plural ? "Ranks " : "Rank ", c10::Join(", ", ranks),
                  " failed to pass monitoredBarrier in ", timeout.count(), " ms");
}

// Programs that were written for Gloo look for its wording.
std::string describe_as_gloo(int rank, c10::ArrayRef<int> absent, bool wait_all_ranks,
                             milliseconds timeout) {
  std::string text =
      failed_to_pass(wait_all_ranks ? absent : absent.slice(0, 1), wait_all_ranks, timeout);
  if (!wait_all_ranks && absent.size() > 1)
    text += c10::str(" (also missing: ", c10::Join(", ", absent.slice(1)), ")");
  if (rank == 0) return text;
  return c10::str("Rank ", rank, " successfully reached monitoredBarrier, but received errors ",
                  "while waiting for send/recv from rank 0. ", text);
}

} // namespace

WorkPtr Backend::barrier(const c10d::BarrierOptions &options) {
  Call call("mccl:barrier", c10d::OpType::BARRIER, options);
  return run(call, {}, {},
             [](mcclComm_t comm, mcclStream_t stream) { check(mcclBarrier(comm, stream)); });
}

// MCCL's error for a failed barrier names only one rank. So each rank counts its arrivals in the
// store, from which any rank can list all that are missing.
void Backend::monitoredBarrier(const c10d::BarrierOptions &options, bool wait_all_ranks) {
  communicator_->check_caller();
  const WithoutGil unlocked;
  const auto timeout =
      options.timeout >= kNoTimeout ? options.timeout : getBackendOptions()->timeout;
  auto blocking = options;
  blocking.asyncOp = false;
  if (replaces_gloo_) {
    // In Gloo only rank 0 enforces this timeout, so the other ranks may arrive any time before it.
    if (rank_ != 0) blocking.timeout = c10d::kUnsetTimeout;
    TORCH_CHECK_WITH(DistBackendError, rank_ != 0 || size_ == 1 || timeout > kNoTimeout,
                     "Rank 0 timed out in monitoredBarrier after 0 ms: give it a longer timeout");
  }
  // If the group has already failed, the store may be gone too. The barrier then throws the cause.
  if (communicator_->failure() != mcclSuccess) Backend::barrier(blocking);
  const int64_t arrivals = count_arrival(*store(), rank_);
  try {
    Backend::barrier(blocking);
  } catch (const c10::DistBackendError &error) {
    const auto absent = absent_ranks(*store(), size_, arrivals);
    if (absent.empty()) throw;
    const auto text = replaces_gloo_ ? describe_as_gloo(rank_, absent, wait_all_ranks, timeout)
                                     : failed_to_pass(absent, absent.size() > 1, timeout);
    C10_THROW_ERROR(DistBackendError, c10::str(text, ": ", error.msg()));
  }
}

} // namespace mccl_torch
