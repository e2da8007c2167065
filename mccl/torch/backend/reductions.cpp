// All-reduce, reduce and reduce-scatter.
#include "arguments.hpp"
#include "backend.hpp"
#include "errors.hpp"

namespace mccl_torch {
namespace {

// One of the MCCL calls that a coalesced reduction makes.
struct StagedReduction {
  Reduction reduction;
  const void *input;
  void *output;
  size_t count;
};

// `collective` is mcclAllReduce or mcclReduceScatter.
template <class Collective>
void issue_reductions(Collective collective, c10::ArrayRef<StagedReduction> parts, mcclComm_t comm,
                      mcclStream_t stream) {
  for (const auto &[reduction, input, output, count] : parts)
    check(collective(input, output, count, reduction.elements.type, Operator(reduction, comm), comm,
                     stream));
}

} // namespace

WorkPtr Backend::allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) {
  check_alike("all_reduce", tensors);
  if (tensors[0].is_sparse()) return allreduce_sparse(tensors, options);
  Call call("mccl:all_reduce", c10d::OpType::ALLREDUCE, options);
  const Reduction reduction(tensors[0], options.reduceOp);
  const auto &elements = reduction.elements;
  char *data = nullptr;
  if (tensors.size() == 1) {
    data = call.staging.in_place(tensors[0], elements);
  } else {
    // As in Gloo, every tensor of the list gets the reduction over all tensors of all ranks.
    const Untracked untracked;
    const at::Tensor total = reduce_locally(tensors, options.reduceOp);
    data = call.staging.in_place(total, elements);
    for (const auto &tensor : tensors) call.staging.copy_afterwards(tensor, total);
  }
  return run(call, tensors, tensors, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclAllReduce(data, data, elements.count(tensors[0]), elements.type,
                        Operator(reduction, comm), comm, stream));
  });
}

WorkPtr Backend::allreduce_coalesced(Tensors &tensors,
                                     const c10d::AllreduceCoalescedOptions &options) {
  Call call("mccl:all_reduce", c10d::OpType::ALLREDUCE_COALESCED, options);
  c10::SmallVector<StagedReduction, 1> parts;
  for (const auto &tensor : tensors) {
    const Reduction reduction(tensor, options.reduceOp);
    char *data = call.staging.in_place(tensor, reduction.elements);
    parts.push_back({reduction, data, data, reduction.elements.count(tensor)});
  }
  return run(call, tensors, tensors, [&](mcclComm_t comm, mcclStream_t stream) {
    issue_reductions(mcclAllReduce, parts, comm, stream);
  });
}

WorkPtr Backend::reduce(Tensors &tensors, const c10d::ReduceOptions &options) {
  const auto &tensor = only("reduce", tensors);
  const int root = checked_rank("reduce", "destination", options.rootRank, size_);
  const Reduction reduction(tensor, options.reduceOp);
  const auto &elements = reduction.elements;
  Call call("mccl:reduce", c10d::OpType::REDUCE, options);
  char *data = rank_ == root ? call.staging.in_place(tensor, elements)
                             : call.staging.input(tensor, elements);
  return run(call, tensors, tensors, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclReduce(data, rank_ == root ? data : nullptr, elements.count(tensor), elements.type,
                     Operator(reduction, comm), root, comm, stream));
  });
}

WorkPtr Backend::reduce_scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                                const c10d::ReduceScatterOptions &options) {
  const auto &output = only("reduce_scatter", outputs);
  const auto &list = only("reduce_scatter", inputs);
  check_one_for_each_rank("reduce_scatter", "input list", list.size(), size_);
  check_fits("reduce_scatter", output, list[rank_]);
  const Reduction reduction(output, options.reduceOp);
  const auto &elements = reduction.elements;
  Call call("mccl:reduce_scatter", c10d::OpType::REDUCE_SCATTER, options);
  char *to = call.staging.output(output, elements);
  const Blocks from = call.staging.inputs(list, elements, rank_, to);
  return run(call, list, outputs, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclReduceScatterIndexed(from.base, to, from.counts.data(), from.displacements.data(),
                                   elements.type, Operator(reduction, comm), comm, stream));
  });
}

WorkPtr Backend::reduce_scatter_each(Call call, at::TensorList outputs, at::TensorList inputs,
                                     const c10d::ReduceOp &op) {
  check_paired("reduce_scatter_single", outputs.size(), inputs.size());
  c10::SmallVector<StagedReduction, 1> parts;
  for (size_t i = 0; i < inputs.size(); i++) {
    check_fits("reduce_scatter_single", inputs[i], outputs[i], size_);
    const Reduction reduction(outputs[i], op);
    const auto &elements = reduction.elements;
    char *to = call.staging.output(outputs[i], elements);
    const char *from = call.staging.input(inputs[i], elements, to, rank_ * outputs[i].nbytes());
    parts.push_back({reduction, from, to, elements.count(outputs[i])});
  }
  return run(call, inputs, outputs, [&](mcclComm_t comm, mcclStream_t stream) {
    issue_reductions(mcclReduceScatter, parts, comm, stream);
  });
}

WorkPtr Backend::reduce_scatter_single(at::Tensor &output, at::Tensor &input,
                                       const c10d::ReduceScatterOptions &options) {
  return reduce_scatter_each({"mccl:reduce_scatter", c10d::OpType::_REDUCE_SCATTER_BASE, options},
                             output, input, options.reduceOp);
}

WorkPtr Backend::reduce_scatter_single_coalesced(Tensors &outputs, Tensors &inputs,
                                                 const c10d::ReduceScatterOptions &options) {
  return reduce_scatter_each({"mccl:reduce_scatter", c10d::OpType::_REDUCE_SCATTER_BASE, options},
                             outputs, inputs, options.reduceOp);
}

} // namespace mccl_torch
