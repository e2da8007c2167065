// Broadcast, scatter and all-to-all.
#include "arguments.hpp"
#include "backend.hpp"
#include "errors.hpp"

namespace mccl_torch {
namespace {

// Returns the number of elements for each rank. `splits` divides the first dimension, and if it is
// empty, all ranks get the same number.
Sizes split_counts(const char *side, const at::Tensor &tensor, c10::IntArrayRef splits,
                   const Elements &elements, int size) {
  TORCH_CHECK_VALUE(tensor.dim() > 0, "mccl: all_to_all_single cannot split a scalar ", side);
  const int64_t rows = tensor.size(0);
  if (splits.empty()) {
    TORCH_CHECK_VALUE(rows % size == 0, "mccl: all_to_all_single: the ", side, "'s ", rows,
                      " rows do not divide among ", size, " ranks: pass ", side, "_split_sizes");
    return Sizes(size, elements.count(tensor) / size);
  }
  check_one_for_each_rank("all_to_all_single", "list of split sizes", splits.size(), size);
  const bool in_range = std::ranges::all_of(splits, [&](int64_t n) { return n >= 0 && n <= rows; });
  TORCH_CHECK_VALUE(in_range && c10::sum_integers(splits) == rows,
                    "mccl: all_to_all_single: ", side, "_split_sizes ", splits,
                    " do not add up to the ", side, "'s ", rows, " rows");
  const size_t row_count = rows > 0 ? elements.count(tensor) / rows : 0;
  Sizes counts;
  for (const int64_t split : splits) counts.push_back(split * row_count);
  return counts;
}

} // namespace

WorkPtr Backend::broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) {
  check_alike("broadcast", tensors);
  TORCH_CHECK_VALUE(options.rootTensor >= 0 && options.rootTensor < std::ssize(tensors),
                    "mccl: broadcast: rootTensor is ", options.rootTensor, ", but the list has ",
                    tensors.size(), " tensors");
  const auto &tensor = tensors[options.rootTensor];
  const int root = checked_rank("broadcast", "source", options.rootRank, size_);
  const auto elements = elements_of(tensor);
  Call call("mccl:broadcast", c10d::OpType::BROADCAST, options);
  char *data =
      rank_ == root ? call.staging.input(tensor, elements) : call.staging.output(tensor, elements);
  for (const auto &other : tensors)
    if (&other != &tensor) call.staging.copy_afterwards(other, tensor);
  return run(call, tensors, tensors, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclBcast(data, elements.count(tensor), elements.type, root, comm, stream));
  });
}

WorkPtr Backend::scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                         const c10d::ScatterOptions &options) {
  const auto &output = only("scatter", outputs);
  const int root = checked_rank("scatter", "source", options.rootRank, size_);
  const auto elements = elements_of(output);
  Call call("mccl:scatter", c10d::OpType::SCATTER, options);
  char *to = call.staging.output(output, elements);
  at::TensorList list;
  Blocks from;
  if (rank_ == root) {
    list = only("scatter", inputs);
    check_one_for_each_rank("scatter", "input list", list.size(), size_);
    check_fits("scatter", output, list[rank_]);
    from = call.staging.inputs(list, elements, rank_, to);
  }
  return run(call, list, outputs, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclScatterv(from.base, from.counts.data(), from.displacements.data(), to,
                       elements.count(output), elements.type, root, comm, stream));
  });
}

WorkPtr Backend::alltoall(Tensors &outputs, Tensors &inputs, const c10d::AllToAllOptions &options) {
  check_one_for_each_rank("all_to_all", "output list", outputs.size(), size_);
  check_one_for_each_rank("all_to_all", "input list", inputs.size(), size_);
  const auto elements = elements_of(inputs[0]);
  Call call("mccl:all_to_all", c10d::OpType::ALLTOALL, options);
  const Blocks to = call.staging.outputs(outputs, elements, rank_);
  const Blocks from = call.staging.inputs(inputs, elements, rank_);
  return run(call, inputs, outputs, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclAlltoAllv(from.base, from.counts.data(), from.displacements.data(), to.base,
                        to.counts.data(), to.displacements.data(), elements.type, comm, stream));
  });
}

// This always uses the uneven collective, because one rank may pass equal split sizes explicitly
// while another omits them, and both must make the same MCCL call.
WorkPtr Backend::all_to_all_single(at::Tensor &output, at::Tensor &input,
                                   std::vector<int64_t> &output_splits,
                                   std::vector<int64_t> &input_splits,
                                   const c10d::AllToAllOptions &options) {
  const auto elements = elements_of(input);
  const Sizes received = split_counts("output", output, output_splits, elements, size_);
  const Sizes sent = split_counts("input", input, input_splits, elements, size_);
  Call call("mccl:all_to_all", c10d::OpType::ALLTOALL_BASE, options);
  char *to = call.staging.output(output, elements);
  const char *from = call.staging.input(input, elements, sent == received ? to : nullptr);
  return run(call, input, output, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclAlltoAllv(from, sent.data(), nullptr, to, received.data(), nullptr, elements.type,
                        comm, stream));
  });
}

} // namespace mccl_torch
