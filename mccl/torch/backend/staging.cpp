#include "staging.hpp"

#include <ATen/MemoryOverlap.h>

#include <algorithm>

namespace mccl_torch {
namespace {

uintptr_t address_of(const void *data) { return reinterpret_cast<uintptr_t>(data); }

char *data_of(const at::Tensor &tensor) {
  return static_cast<char *>(const_cast<void *>(tensor.const_data_ptr()));
}

void check_tensor(const at::Tensor &tensor, const Elements &elements) {
  TORCH_CHECK_VALUE(tensor.is_cpu(), "mccl: works on CPU tensors, but this one is on ",
                    tensor.device(), ": move it, or use a backend such as \"cpu:mccl,cuda:nccl\"");
  TORCH_CHECK_TYPE(tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
                   "mccl: this call takes plain dense tensors, not ", tensor.toString());
  TORCH_CHECK_TYPE(tensor.scalar_type() == elements.dtype,
                   "mccl: the tensors of one call must have one dtype, but these are ",
                   elements.dtype, " and ", tensor.scalar_type());
  TORCH_CHECK_VALUE(tensor.numel() == 0 || tensor.storage().nbytes() > 0,
                    "mccl: this tensor's storage has been freed");
}

void check_writable(const at::Tensor &tensor) {
  TORCH_CHECK_VALUE(at::has_internal_overlap(tensor) != at::MemOverlap::Yes,
                    "mccl: cannot write to a tensor whose elements share memory, as after "
                    "expand(): clone() it first");
}

Blocks blocks_at(c10::ArrayRef<char *> starts, at::TensorList tensors, const Elements &elements,
                 int rank) {
  Blocks blocks;
  for (size_t i = 0; i < starts.size(); i++) {
    const bool lowest = !blocks.base || address_of(starts[i]) < address_of(blocks.base);
    if (tensors[i].numel() > 0 && lowest) blocks.base = starts[i];
  }
  for (size_t i = 0; i < starts.size(); i++) {
    const size_t count = elements.count(tensors[i]);
    const size_t offset = count > 0 ? address_of(starts[i]) - address_of(blocks.base) : 0;
    blocks.counts.push_back(count);
    blocks.displacements.push_back(offset / elements.part_bytes());
  }
  blocks.own = starts[rank];
  return blocks;
}

} // namespace

bool needs_no_copy(const at::Tensor &tensor, const Elements &elements) {
  check_tensor(tensor, elements);
  return tensor.is_contiguous() && elements.buffer_dtype == elements.dtype && !tensor.is_conj() &&
         !tensor.is_neg() && address_of(data_of(tensor)) % elements.part_bytes() == 0;
}

at::Tensor Staging::temporary(const at::Tensor &tensor, const Elements &elements, bool filled) {
  const Untracked untracked;
  auto copy = at::empty(tensor.sizes(), elements.buffer_dtype);
  if (filled) copy.copy_(tensor);
  held_.push_back(copy.storage());
  return copy;
}

bool Staging::overlaps_output(const void *data, size_t bytes) const {
  const uintptr_t begin = address_of(data);
  return std::any_of(written_.begin(), written_.end(), [&](const Range &range) {
    return std::max(begin, range.begin) < std::min(begin + bytes, range.end);
  });
}

char *Staging::writable(const at::Tensor &tensor, const Elements &elements, bool filled) {
  if (needs_no_copy(tensor, elements)) {
    auto *data = static_cast<char *>(tensor.mutable_data_ptr());
    if (!overlaps_output(data, tensor.nbytes())) {
      held_.push_back(tensor.storage());
      written_.push_back({address_of(data), address_of(data) + tensor.nbytes()});
      return data;
    }
  }
  check_writable(tensor);
  const Untracked untracked;
  copies_.emplace_back(tensor.alias(), temporary(tensor, elements, filled));
  return data_of(copies_.back().second);
}

char *Staging::output(const at::Tensor &tensor, const Elements &elements) {
  return writable(tensor, elements, false);
}

char *Staging::in_place(const at::Tensor &tensor, const Elements &elements) {
  return writable(tensor, elements, true);
}

char *Staging::input(const at::Tensor &tensor, const Elements &elements, const void *shared,
                     size_t offset) {
  if (!needs_no_copy(tensor, elements)) return data_of(temporary(tensor, elements, true));
  char *data = data_of(tensor);
  if (address_of(data) + offset != address_of(shared) && overlaps_output(data, tensor.nbytes()))
    return data_of(temporary(tensor, elements, true));
  held_.push_back(tensor.storage());
  return data;
}

Blocks Staging::outputs(at::TensorList tensors, const Elements &elements, int rank) {
  c10::SmallVector<char *, 16> starts;
  for (const auto &tensor : tensors) starts.push_back(output(tensor, elements));
  return blocks_at(starts, tensors, elements, rank);
}

Blocks Staging::inputs(at::TensorList tensors, const Elements &elements, int rank,
                       const void *shared) {
  c10::SmallVector<char *, 16> starts;
  for (const auto &tensor : tensors)
    starts.push_back(input(tensor, elements, std::ssize(starts) == rank ? shared : nullptr));
  return blocks_at(starts, tensors, elements, rank);
}

void Staging::copy_afterwards(const at::Tensor &to, const at::Tensor &from) {
  check_tensor(to, elements_of(from));
  check_writable(to);
  const Untracked untracked;
  copies_.emplace_back(to.alias(), from.alias());
}

void Staging::copy_back() const {
  for (const auto &[to, from] : copies_) {
    const Untracked untracked;
    to.copy_(from);
  }
}

} // namespace mccl_torch
