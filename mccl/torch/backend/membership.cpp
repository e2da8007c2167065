// Changing a group's members: shrink_group, the shrink of mccl_torch.recover, and reconfigure.
#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "arguments.hpp"
#include "backend.hpp"

namespace mccl_torch {

std::string Backend::membership() const {
  const std::lock_guard lock(membership_mutex_);
  return membership_;
}

std::string Backend::membership_without(const std::vector<int> &ranks) const {
  const std::set<int> sorted(ranks.begin(), ranks.end());
  return c10::str(std::hash<std::string>()(c10::str(membership(), "-", c10::Join(",", sorted))));
}

StorePtr Backend::store() const {
  return c10::make_intrusive<c10d::PrefixStore>(membership(), store_);
}

std::shared_ptr<Communicator> Backend::shrunk_communicator(std::vector<int> excluded, int flags,
                                                           milliseconds timeout) {
  const Handle parent = communicator_->acquire();
  const auto shrink = [&](mcclComm_t *comm, mcclConfig_t *config) {
    return mcclCommShrink(parent.get(), excluded.data(), static_cast<int>(excluded.size()), comm,
                          config, flags);
  };
  return Communicator::create(name_, membership_without(excluded), timeout, shrink);
}

BackendPtr Backend::shrink(const std::vector<int64_t> &excluded, int flags,
                           const OptionsPtr &options) {
  const WithoutGil unlocked;
  std::vector<int> ranks;
  ranks.reserve(excluded.size());
  for (const int64_t rank : excluded)
    ranks.push_back(checked_rank("shrink_group", "excluded rank", rank, size_));
  const auto timeout = options ? options->timeout : communicator_->timeout();
  return create(shrunk_communicator(ranks, flags, timeout), store_, membership_without(ranks),
                name_, c10::make_intrusive<Options>(options_->backend));
}

// MCCL_SHRINK_ABORT would leave out ranks that die meanwhile, without saying which they were.
void Backend::shrink_in_place(const std::vector<int> &failed, bool majority) {
  communicator_->revoke();
  const int flags = majority ? MCCL_SHRINK_MAJORITY : MCCL_SHRINK_DEFAULT;
  const auto shrunk = shrunk_communicator(failed, flags, communicator_->timeout());
  change_members(*shrunk, membership_without(failed));
}

void Backend::change_members(Communicator &successor, const std::string &membership) {
  communicator_->take_over(successor);
  overwrite(rank_, communicator_->rank());
  overwrite(size_, communicator_->size());
  flight_recorder_.reset();
  const std::lock_guard lock(membership_mutex_);
  membership_ = membership;
}

void Backend::set_global_ranks(const std::vector<uint64_t> &ranks) {
  flight_recorder_.reset([&] { options_->global_ranks_in_group = ranks; });
}

#ifdef C10D_BACKEND_HAS_RECONFIGURE

// mccl_torch._reconfigure reads this format.
c10d::ReconfigureHandle Backend::get_reconfigure_handle() const {
  const WithoutGil unlocked;
  return c10::str("mccl:", rank_, ":", membership());
}

// As in Gloo, the work is complete when this returns.
WorkPtr Backend::reconfigure(const c10d::ReconfigureOptions &options) {
  communicator_->check_caller();
  const WithoutGil unlocked;
  std::unique_lock lock(membership_mutex_);
  const bool reused = used_uuids_.contains(options.uuid);
  lock.unlock();
  {
    const py::gil_scoped_acquire gil;
    const auto self = c10::intrusive_ptr<Backend>::reclaim_copy(this);
    py::module_::import("mccl_torch._reconfigure")
        .attr("reconfigure")(self, store_, name_, options.uuid, reused, options.handles,
                             options.timeout);
  }
  lock.lock();
  used_uuids_.insert(options.uuid);
  return c10::make_intrusive<FinishedWork>(rank_, c10d::OpType::UNKNOWN, 0, at::TensorList());
}

#endif

} // namespace mccl_torch
