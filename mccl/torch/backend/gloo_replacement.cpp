#include "gloo_replacement.hpp"

#include <pybind11/chrono.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <utility>

namespace mccl_torch {
namespace {

bool on_cpu(at::TensorList tensors) { return tensors.empty() || tensors.front().is_cpu(); }

} // namespace

BackendPtr GlooReplacement::gloo() {
  const WithoutGil unlocked;
  const std::lock_guard creating(creation_mutex_);
  if (auto existing = gloo_if_created()) return existing;
  const StorePtr own = c10::make_intrusive<c10d::PrefixStore>("gloo", store());
  const auto options = getBackendOptions();
  BackendPtr created;
  {
    const py::gil_scoped_acquire gil;
    const auto create = py::module_::import("mccl_torch._real_gloo").attr("create_connected");
    created = create(own, rank_, size_, options).cast<BackendPtr>();
  }
  created->setGroupUid(getGroupUid());
  created->setGroupDesc(getGroupDesc());
  const std::lock_guard lock(gloo_mutex_);
  gloo_ = created;
  return created;
}

BackendPtr GlooReplacement::gloo_if_created() {
  const std::lock_guard lock(gloo_mutex_);
  return gloo_;
}

void GlooReplacement::setTimeout(milliseconds timeout) {
  Backend::setTimeout(timeout);
  if (const auto real = gloo_if_created()) real->setTimeout(timeout);
}

void GlooReplacement::shutdown() {
  Backend::shutdown();
  if (const auto real = gloo_if_created()) real->shutdown();
}

void GlooReplacement::abort() {
  Backend::abort();
  if (const auto real = gloo_if_created()) real->abort();
}

// The next call on another device connects the new members.
void GlooReplacement::change_members(Communicator &successor, const std::string &membership) {
  const WithoutGil unlocked;
  Backend::change_members(successor, membership);
  BackendPtr dropped; // Its destructor waits for its threads, so that runs after unlocking.
  const std::lock_guard lock(gloo_mutex_);
  dropped.swap(gloo_);
}

// Gloo's barrier also waits for all earlier work, which includes the work on other devices.
WorkPtr GlooReplacement::barrier(const c10d::BarrierOptions &options) {
  const auto real = gloo_if_created();
  if (!real) return Backend::barrier(options);
  WorkPtr ours = Backend::barrier(options);
  const WithoutGil unlocked;
  real->barrier(options)->wait();
  return ours;
}

// The real backend is called by the older names of the collectives, which every torch has.

WorkPtr GlooReplacement::allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) {
  return on_cpu(tensors) ? Backend::allreduce(tensors, options)
                         : gloo()->allreduce(tensors, options);
}

WorkPtr GlooReplacement::allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) {
  return on_cpu(tensors) ? Backend::allreduce_sparse(tensors, options)
                         : gloo()->allreduce_sparse(tensors, options);
}

WorkPtr GlooReplacement::allreduce_coalesced(Tensors &tensors,
                                             const c10d::AllreduceCoalescedOptions &options) {
  return on_cpu(tensors) ? Backend::allreduce_coalesced(tensors, options)
                         : gloo()->allreduce_coalesced(tensors, options);
}

WorkPtr GlooReplacement::reduce(Tensors &tensors, const c10d::ReduceOptions &options) {
  return on_cpu(tensors) ? Backend::reduce(tensors, options) : gloo()->reduce(tensors, options);
}

WorkPtr GlooReplacement::reduce_scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                                        const c10d::ReduceScatterOptions &options) {
  return on_cpu(outputs) ? Backend::reduce_scatter(outputs, inputs, options)
                         : gloo()->reduce_scatter(outputs, inputs, options);
}

WorkPtr GlooReplacement::reduce_scatter_single(at::Tensor &output, at::Tensor &input,
                                               const c10d::ReduceScatterOptions &options) {
  return on_cpu(input) ? Backend::reduce_scatter_single(output, input, options)
                       : gloo()->_reduce_scatter_base(output, input, options);
}

WorkPtr
GlooReplacement::reduce_scatter_single_coalesced(Tensors &outputs, Tensors &inputs,
                                                 const c10d::ReduceScatterOptions &options) {
  return on_cpu(inputs) ? Backend::reduce_scatter_single_coalesced(outputs, inputs, options)
                        : gloo()->reduce_scatter_tensor_coalesced(outputs, inputs, options);
}

WorkPtr GlooReplacement::allgather(std::vector<Tensors> &outputs, Tensors &inputs,
                                   const c10d::AllgatherOptions &options) {
  return on_cpu(inputs) ? Backend::allgather(outputs, inputs, options)
                        : gloo()->allgather(outputs, inputs, options);
}

WorkPtr GlooReplacement::allgather_coalesced(std::vector<Tensors> &outputs, Tensors &inputs,
                                             const c10d::AllgatherOptions &options) {
  return on_cpu(inputs) ? Backend::allgather_coalesced(outputs, inputs, options)
                        : gloo()->allgather_coalesced(outputs, inputs, options);
}

WorkPtr GlooReplacement::all_gather_single(at::Tensor &output, at::Tensor &input,
                                           const c10d::AllgatherOptions &options) {
  return on_cpu(input) ? Backend::all_gather_single(output, input, options)
                       : gloo()->_allgather_base(output, input, options);
}

WorkPtr GlooReplacement::all_gather_single_coalesced(Tensors &outputs, Tensors &inputs,
                                                     const c10d::AllgatherOptions &options) {
  return on_cpu(inputs) ? Backend::all_gather_single_coalesced(outputs, inputs, options)
                        : gloo()->allgather_into_tensor_coalesced(outputs, inputs, options);
}

WorkPtr GlooReplacement::gather(std::vector<Tensors> &outputs, Tensors &inputs,
                                const c10d::GatherOptions &options) {
  return on_cpu(inputs) ? Backend::gather(outputs, inputs, options)
                        : gloo()->gather(outputs, inputs, options);
}

WorkPtr GlooReplacement::broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) {
  return on_cpu(tensors) ? Backend::broadcast(tensors, options)
                         : gloo()->broadcast(tensors, options);
}

WorkPtr GlooReplacement::scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                                 const c10d::ScatterOptions &options) {
  return on_cpu(outputs) ? Backend::scatter(outputs, inputs, options)
                         : gloo()->scatter(outputs, inputs, options);
}

WorkPtr GlooReplacement::alltoall(Tensors &outputs, Tensors &inputs,
                                  const c10d::AllToAllOptions &options) {
  return on_cpu(inputs) ? Backend::alltoall(outputs, inputs, options)
                        : gloo()->alltoall(outputs, inputs, options);
}

WorkPtr GlooReplacement::all_to_all_single(at::Tensor &output, at::Tensor &input,
                                           std::vector<int64_t> &output_splits,
                                           std::vector<int64_t> &input_splits,
                                           const c10d::AllToAllOptions &options) {
  return on_cpu(input)
             ? Backend::all_to_all_single(output, input, output_splits, input_splits, options)
             : gloo()->alltoall_base(output, input, output_splits, input_splits, options);
}

} // namespace mccl_torch
