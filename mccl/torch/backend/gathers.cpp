// All-gather and gather. The list forms use MCCL's uneven collectives, whose displacements can
// address each tensor of the list without a copy.
#include "arguments.hpp"
#include "backend.hpp"
#include "errors.hpp"

namespace mccl_torch {

WorkPtr Backend::all_gather_lists(Call call, c10::ArrayRef<Tensors> lists, at::TensorList inputs,
                                  at::TensorList outputs) {
  struct Part {
    Elements elements;
    const void *from;
    Blocks to;
  };
  c10::SmallVector<Part, 1> parts;
  for (size_t i = 0; i < inputs.size(); i++) {
    check_one_for_each_rank("all_gather", "output list", lists[i].size(), size_);
    check_fits("all_gather", lists[i][rank_], inputs[i]);
    const auto elements = elements_of(inputs[i]);
    const Blocks to = call.staging.outputs(lists[i], elements, rank_);
    parts.push_back({elements, call.staging.input(inputs[i], elements, to.own), to});
  }
  return run(call, inputs, outputs, [&](mcclComm_t comm, mcclStream_t stream) {
    for (const auto &[elements, from, to] : parts)
      check(mcclAllGatherv(from, to.counts[rank_], to.base, to.counts.data(),
                           to.displacements.data(), elements.type, comm, stream));
  });
}

WorkPtr Backend::allgather(std::vector<Tensors> &outputs, Tensors &inputs,
                           const c10d::AllgatherOptions &options) {
  if (inputs.size() != 1) return all_gather_several(outputs, inputs, options);
  return all_gather_lists({"mccl:all_gather", c10d::OpType::ALLGATHER, options}, outputs, inputs,
                          only("all_gather", outputs));
}

// As in Gloo, each output list gets all inputs of rank 0, then all inputs of rank 1, and so on.
WorkPtr Backend::all_gather_several(std::vector<Tensors> &outputs, Tensors &inputs,
                                    const c10d::AllgatherOptions &options) {
  check_alike("all_gather", inputs);
  check_paired("all_gather", outputs.size(), inputs.size());
  const int64_t blocks = std::ssize(inputs) * size_;
  const auto elements = elements_of(inputs[0]);
  Call call("mccl:all_gather", c10d::OpType::ALLGATHER, options);
  const Untracked untracked;
  const at::Tensor mine = at::stack(inputs);
  auto shape = mine.sizes().vec();
  shape[0] = blocks;
  const at::Tensor all = at::empty(shape, mine.options());
  char *to = call.staging.output(all, elements);
  const char *from = call.staging.input(mine, elements);
  Tensors flat;
  for (const auto &list : outputs) {
    TORCH_CHECK_VALUE(std::ssize(list) == blocks, "mccl: all_gather: with ", inputs.size(),
                      " inputs on each of ", size_, " ranks, an output list needs ", blocks,
                      " entries, but one has ", list.size());
    for (int64_t i = 0; i < blocks; i++) {
      check_fits("all_gather", list[i], inputs[0]);
      call.staging.copy_afterwards(list[i], all[i].view(list[i].sizes()));
    }
    flat.insert(flat.end(), list.begin(), list.end());
  }
  return run(call, inputs, flat, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclAllGather(from, to, elements.count(mine), elements.type, comm, stream));
  });
}

// Here `outputs` has a list for each rank, not for each input.
WorkPtr Backend::allgather_coalesced(std::vector<Tensors> &outputs, Tensors &inputs,
                                     const c10d::AllgatherOptions &options) {
  std::vector<Tensors> lists(inputs.size());
  Tensors flat;
  for (const auto &of_rank : outputs) {
    check_paired("all_gather_coalesced", of_rank.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); i++) lists[i].push_back(of_rank[i]);
    flat.insert(flat.end(), of_rank.begin(), of_rank.end());
  }
  return all_gather_lists({"mccl:all_gather", c10d::OpType::ALLGATHER_COALESCED, options}, lists,
                          inputs, flat);
}

WorkPtr Backend::all_gather_each(Call call, at::TensorList outputs, at::TensorList inputs) {
  struct Part {
    const void *from;
    void *to;
    size_t count;
    mcclDataType_t type;
  };
  check_paired("all_gather_single", outputs.size(), inputs.size());
  c10::SmallVector<Part, 1> parts;
  for (size_t i = 0; i < inputs.size(); i++) {
    check_fits("all_gather_single", outputs[i], inputs[i], size_);
    const auto elements = elements_of(inputs[i]);
    char *to = call.staging.output(outputs[i], elements);
    const char *from = call.staging.input(inputs[i], elements, to + rank_ * inputs[i].nbytes());
    parts.push_back({from, to, elements.count(inputs[i]), elements.type});
  }
  return run(call, inputs, outputs, [&](mcclComm_t comm, mcclStream_t stream) {
    for (const auto &[from, to, count, type] : parts)
      check(mcclAllGather(from, to, count, type, comm, stream));
  });
}

WorkPtr Backend::all_gather_single(at::Tensor &output, at::Tensor &input,
                                   const c10d::AllgatherOptions &options) {
  return all_gather_each({"mccl:all_gather", c10d::OpType::_ALLGATHER_BASE, options}, output,
                         input);
}

WorkPtr Backend::all_gather_single_coalesced(Tensors &outputs, Tensors &inputs,
                                             const c10d::AllgatherOptions &options) {
  return all_gather_each({"mccl:all_gather", c10d::OpType::ALLGATHER_COALESCED, options}, outputs,
                         inputs);
}

WorkPtr Backend::gather(std::vector<Tensors> &outputs, Tensors &inputs,
                        const c10d::GatherOptions &options) {
  const auto &input = only("gather", inputs);
  const int root = checked_rank("gather", "destination", options.rootRank, size_);
  const auto elements = elements_of(input);
  Call call("mccl:gather", c10d::OpType::GATHER, options);
  at::TensorList list;
  Blocks to;
  if (rank_ == root) {
    list = only("gather", outputs);
    check_one_for_each_rank("gather", "output list", list.size(), size_);
    check_fits("gather", list[rank_], input);
    to = call.staging.outputs(list, elements, rank_);
  }
  const char *from = call.staging.input(input, elements, to.own);
  return run(call, inputs, list, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclGatherv(from, elements.count(input), to.base, to.counts.data(),
                      to.displacements.data(), elements.type, root, comm, stream));
  });
}

WorkPtr Backend::gather_single(at::Tensor &output, at::Tensor &input,
                               const c10d::GatherOptions &options) {
  const int root = checked_rank("gather_single", "destination", options.rootRank, size_);
  const auto elements = elements_of(input);
  Call call("mccl:gather", c10d::OpType::GATHER, options);
  char *to = nullptr;
  if (rank_ == root) {
    check_fits("gather_single", output, input, size_);
    to = call.staging.output(output, elements);
  }
  const char *from = call.staging.input(input, elements, to ? to + rank_ * input.nbytes() : to);
  return run(call, input, output, [&](mcclComm_t comm, mcclStream_t stream) {
    check(mcclGather(from, to, elements.count(input), elements.type, root, comm, stream));
  });
}

} // namespace mccl_torch
