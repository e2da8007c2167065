#include "flight_recorder.hpp"

#include "torch_versions.hpp"

#if MCCL_TORCH_AT_LEAST(14)

#include <c10/core/SafePyObject.h>
#include <torch/csrc/PyInterpreter.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <numeric>
#include <optional>

#include "interpreter.hpp"

namespace mccl_torch {
namespace {

bool recorder_has_room(bool by_default) {
  return c10d::getCvarInt({"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"}, by_default) > 0;
}

c10d::HookOpName hook_name_of(const Call &call) {
  using Name = c10d::HookOpName;
  using Type = c10d::OpType;
  switch (call.type) {
  case Type::SEND: return Name::SEND;
  case Type::RECV:
  case Type::RECVANYSOURCE: return Name::RECV;
  case Type::BROADCAST: return Name::BROADCAST;
  case Type::ALLREDUCE:
  case Type::ALLREDUCE_COALESCED:
  case Type::_ALLREDUCE_SPARSE: return Name::ALLREDUCE;
  case Type::REDUCE: return Name::REDUCE;
  case Type::ALLGATHER:
  case Type::ALLGATHER_COALESCED:
  case Type::_ALLGATHER_BASE: return Name::ALLGATHER;
  case Type::REDUCE_SCATTER:
  case Type::_REDUCE_SCATTER_BASE: return Name::REDUCE_SCATTER;
  case Type::ALLTOALL:
  case Type::ALLTOALL_BASE: return Name::ALLTOALL;
  case Type::BARRIER: return Name::BARRIER;
  case Type::SCATTER: return Name::SCATTER;
  case Type::GATHER: return Name::GATHER;
  default: return Name::UNKNOWN;
  }
}

// The hook reads a group's name, ranks and timeout from its backend. The real backend cannot serve,
// because it owns the hook. Newer versions of torch keep a recorder for each backend name, and this
// name selects the one that torch's tools read by default.
struct RecordedBackend final : c10d::Backend {
  explicit RecordedBackend(c10d::Backend &real)
      : Backend(real.getRank(), real.getSize()),
        options(c10::make_intrusive<Options>(*real.getBackendOptions())) {
    auto &ranks = options->global_ranks_in_group;
    if (!ranks.empty()) return;
    ranks.resize(size_);
    std::iota(ranks.begin(), ranks.end(), 0);
  }
  const std::string getBackendName() const override { return "gloo"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options; }

  const c10::intrusive_ptr<Options> options;
};

// Newer versions of the hook retire a call only if they get its work, and show it as completed only
// if that work reports success.
struct SucceededWork final : c10d::Work {
#if MCCL_TORCH_AT_LEAST(16)
  bool hasFutureResult() const override { return true; }
#endif
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get());
    future->markCompleted(static_cast<int64_t>(c10d::WorkResult::SUCCESS));
    return future;
  }
};

} // namespace

struct FlightRecorder::Hook {
  explicit Hook(c10d::Backend &backend)
      : group(c10::make_intrusive<c10d::ProcessGroup>(c10::make_intrusive<c10d::HashStore>(),
                                                      backend.getRank(), backend.getSize())) {
    group->setDefaultBackend(c10d::ProcessGroup::BackendType::CUSTOM);
    group->setBackend(at::kCPU, c10d::ProcessGroup::BackendType::CUSTOM,
                      c10::make_intrusive<RecordedBackend>(backend));
    group->setGroupName(backend.getGroupUid());
    group->setGroupDesc(backend.getGroupDesc());
    // The hook's C++ header would bring in most of torch's headers, so this uses its Python
    // binding.
    const py::gil_scoped_acquire gil;
    const py::object type =
        py::module_::import("torch._C._distributed_c10d").attr("FlightRecorderHook");
    attached.emplace(type.attr("attach")(group).release().ptr(), getPyInterpreter());
  }

  const c10::intrusive_ptr<c10d::ProcessGroup> group;
  std::optional<c10::SafePyObject> attached; // Dropping it detaches the hook.
};

FlightRecorder::FlightRecorder(bool by_default) : enabled_(recorder_has_room(by_default)) {}

std::function<void()> FlightRecorder::record(c10d::Backend &backend, const Call &call,
                                             at::TensorList inputs, at::TensorList outputs) {
  std::unique_lock lock(mutex_);
  if (!hook_) hook_ = std::make_shared<Hook>(backend);
  const auto hook = hook_;
  lock.unlock();
  const auto name = hook_name_of(call);
  const int64_t id =
      hook->group->firePreHook(name, call.async, call.peer, inputs.vec(), outputs.vec());
  return [hook, name, id] {
    hook->group->firePostHook(name, false, id, c10::make_intrusive<SucceededWork>());
  };
}

} // namespace mccl_torch

#else

namespace mccl_torch {

FlightRecorder::FlightRecorder(bool /*by_default*/) : enabled_(false) {}

std::function<void()> FlightRecorder::record(c10d::Backend & /*backend*/, const Call & /*call*/,
                                             at::TensorList /*inputs*/,
                                             at::TensorList /*outputs*/) {
  return nullptr;
}

} // namespace mccl_torch

#endif
