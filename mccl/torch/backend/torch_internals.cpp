#include "torch_internals.hpp"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <utility>

namespace mccl_torch {
namespace {

// These give access to protected members, through pointers to them.
struct GroupMembers : c10d::ProcessGroup {
  using ProcessGroup::backendTypeToBackend_;
  using ProcessGroup::deviceTypeToBackend_;
  using ProcessGroup::rank_;
  using ProcessGroup::size_;
};

struct PrefixStoreMembers : c10d::PrefixStore {
  using PrefixStore::store_;
};

} // namespace

BackendPtr exchange_gloo_typed_backend(c10d::ProcessGroup &group, BackendPtr backend) {
  auto &table = group.*(&GroupMembers::backendTypeToBackend_);
  return std::exchange(table.at(c10d::ProcessGroup::BackendType::GLOO), std::move(backend));
}

void adopt_members(c10d::ProcessGroup &group, const BackendPtr &backend) {
  overwrite(group.*(&GroupMembers::rank_), backend->getRank());
  overwrite(group.*(&GroupMembers::size_), backend->getSize());
  // A wrapper has the group's name, which it does not pass on.
  const auto name = group.getGroupName();
  for (auto &entry : group.*(&GroupMembers::backendTypeToBackend_)) entry.second = backend;
  for (auto &entry : group.*(&GroupMembers::deviceTypeToBackend_)) entry.second = backend;
  backend->setGroupUid(name);
}

StorePtr redirect_store(const StorePtr &prefix_store, StorePtr target) {
  auto &store = dynamic_cast<c10d::PrefixStore &>(*prefix_store);
  return std::exchange(store.*(&PrefixStoreMembers::store_), std::move(target));
}

} // namespace mccl_torch
