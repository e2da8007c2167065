// Changes to torch's groups and stores for which torch has no method.
#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "backend.hpp"

namespace mccl_torch {

// Replaces the backend that `group` has registered under the type GLOO, and returns the old one.
// Calls are dispatched by device and not by type, so they are not affected.
BackendPtr exchange_gloo_typed_backend(c10d::ProcessGroup &group, BackendPtr backend);

// Gives `group` the rank and size of `backend`, which must be its only one. This also removes the
// wrapper of torch's debug mode, whose own Gloo group still has the old members. The caller
// must keep that wrapper alive.
void adopt_members(c10d::ProcessGroup &group, const BackendPtr &backend);

// Makes a PrefixStore, and so every store that was derived from it, keep its keys in `target`.
// Returns the store that held them before.
StorePtr redirect_store(const StorePtr &prefix_store, StorePtr target);

} // namespace mccl_torch
