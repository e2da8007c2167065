// Argument checks that several operations use. Each throws a ValueError that names the operation.
#pragma once

#include <ATen/ATen.h>

#include <vector>

namespace mccl_torch {

// Torch wraps each tensor, and each list of tensors, in an outer list, because a rank could once
// have several GPUs. This returns the single entry of such a list.
template <class T> const T &only(const char *operation, const std::vector<T> &list) {
  TORCH_CHECK_VALUE(list.size() == 1, "mccl: ", operation, " takes one entry in its list, not ",
                    list.size());
  return list.front();
}

// Gloo takes several tensors of one shape and dtype from each rank in some calls.
inline void check_alike(const char *operation, at::TensorList tensors) {
  TORCH_CHECK_VALUE(!tensors.empty(), "mccl: ", operation, " got an empty list of tensors");
  for (const auto &tensor : tensors.slice(1))
    TORCH_CHECK_VALUE(
        tensor.sizes() == tensors[0].sizes() && tensor.options().type_equal(tensors[0].options()),
        "mccl: ", operation, ": the tensors of a list must be alike, but these are ",
        tensors[0].toString(), tensors[0].sizes(), " and ", tensor.toString(), tensor.sizes());
}

inline int checked_rank(const char *operation, const char *role, int64_t rank, int size) {
  TORCH_CHECK_VALUE(rank >= 0 && rank < size, "mccl: ", operation, ": ", role, " ", rank,
                    " is not in this group, whose ranks are 0 to ", size - 1);
  return static_cast<int>(rank);
}

inline void check_one_for_each_rank(const char *operation, const char *list, size_t entries,
                                    int size) {
  TORCH_CHECK_VALUE(entries == static_cast<size_t>(size), "mccl: ", operation, ": the ", list,
                    " needs an entry for each of the ", size, " ranks, but has ", entries);
}

inline void check_paired(const char *operation, size_t outputs, size_t inputs) {
  TORCH_CHECK_VALUE(outputs == inputs, "mccl: ", operation, " got ", outputs, " outputs for ",
                    inputs, " inputs");
}

// Checks that `whole` has `times` as many elements as `part`.
inline void check_fits(const char *operation, const at::Tensor &whole, const at::Tensor &part,
                       int times = 1) {
  TORCH_CHECK_VALUE(whole.numel() == part.numel() * times, "mccl: ", operation, ": shape ",
                    whole.sizes(), " has ", whole.numel(), " elements, but ", times, " x shape ",
                    part.sizes(), " has ", part.numel() * times);
}

} // namespace mccl_torch
