// torch.ops.mccl.all_reduce_, and the MX collectives that mccl_torch.ops sends its chunks with.
#include <ATen/record_function.h>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/library.h>

#include "arguments.hpp"
#include "backend.hpp"
#include "errors.hpp"

namespace mccl_torch {
namespace {

BackendPtr mccl_backend_of(const std::string &group_name) {
  c10::intrusive_ptr<c10d::ProcessGroup> group;
  try {
    group = c10d::resolve_process_group(group_name);
  } catch (const c10::Error &) {
    TORCH_CHECK_VALUE(false, "mccl: all_reduce_: no process group is named \"", group_name,
                      "\": pass the group_name of a group that has not been destroyed");
  }
  // The name is compared rather than the type, because torch's debug mode wraps the backend.
  BackendPtr backend;
  try {
    backend = group->getBackend(at::kCPU);
  } catch (const c10::Error &) {
    // The group has no backend for CPU tensors, which the check below reports.
  }
  TORCH_CHECK_VALUE(backend && backend->getBackendName() == "mccl",
                    "mccl: all_reduce_ needs a group whose backend is \"mccl\"");
  return backend;
}

// dist.all_reduce passes through Python checks and a second dispatch with boxed custom classes,
// which together take longer than a small all-reduce on shared memory. This calls the backend.
void all_reduce_in_place(const at::Tensor &tensor, const std::string &group_name) {
  TORCH_CHECK_TYPE(tensor.layout() == at::kStrided, "mccl: all_reduce_ takes a dense tensor, not ",
                   tensor.toString());
  const BackendPtr backend = mccl_backend_of(group_name);
  // This lets autograd notice if it had saved the old values for a backward pass.
  if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
  auto *unwrapped = dynamic_cast<Backend *>(backend.get());
  if (unwrapped && tensor.is_cpu() && unwrapped->try_bare_sum(tensor)) return;
  Tensors tensors{tensor};
  c10d::AllreduceOptions options;
  options.asyncOp = false;
  if (const WorkPtr work = backend->allreduce(tensors, options)) work->wait();
}

} // namespace

TORCH_LIBRARY_FRAGMENT(mccl, library) {
  // torch.compile accepts an operator that changes its argument only if it does not return it.
  library.def("all_reduce_(Tensor(a!) tensor, str group_name) -> ()", {at::Tag::pt2_compliant_tag});
  library.impl("all_reduce_", c10::DispatchKey::CompositeExplicitAutograd, all_reduce_in_place);
  library.impl("all_reduce_", c10::DispatchKey::Meta,
               [](const at::Tensor & /*tensor*/, const std::string & /*group_name*/) {});
  // Autograd does not record the sum, just as it does not record dist.all_reduce.
  library.impl("all_reduce_", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

bool Backend::try_bare_sum(const at::Tensor &tensor) {
  if (flight_recorder_.enabled() || at::getStepCallbacksUnlessEmpty(at::RecordScope::USER_SCOPE))
    return false;
  const Reduction sum(tensor, c10d::ReduceOp::SUM);
  if (!needs_no_copy(tensor, sum.elements)) return false;
  const c10::Storage held = tensor.storage(); // Another thread may give the tensor a new one.
  void *data = tensor.mutable_data_ptr();
  communicator_->run_bare([&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclAllReduce(data, data, sum.elements.count(tensor), sum.elements.type, sum.op, comm,
                        stream));
  });
  return true;
}

WorkPtr Backend::mx_all_gather(const at::Tensor &output, const at::Tensor &input,
                               const std::string &format_name) {
  check_fits("mx_all_gather", output, input, size_);
  const mcclMxFormat_t format = mx_format(format_name);
  const auto elements = elements_of(input);
  Call call("mccl:mx_all_gather", c10d::OpType::_ALLGATHER_BASE);
  char *to = call.staging.output(output, elements);
  const char *from = call.staging.input(input, elements);
  return run(call, input, output, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclMxAllGather(from, to, elements.count(input), elements.type, format, comm, stream));
  });
}

WorkPtr Backend::mx_reduce_scatter(const at::Tensor &output, const at::Tensor &input,
                                   const std::string &format_name) {
  check_fits("mx_reduce_scatter", input, output, size_);
  const mcclMxFormat_t format = mx_format(format_name);
  const auto elements = elements_of(input);
  Call call("mccl:mx_reduce_scatter", c10d::OpType::_REDUCE_SCATTER_BASE);
  char *to = call.staging.output(output, elements);
  const char *from = call.staging.input(input, elements, to, rank_ * output.nbytes());
  return run(call, input, output, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclMxReduceScatter(from, to, elements.count(output), elements.type, mcclSum, format,
                              comm, stream));
  });
}

} // namespace mccl_torch
