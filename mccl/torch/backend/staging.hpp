// Turns tensors into buffers for MCCL. A contiguous tensor is used directly. Any other tensor, and
// any that overlaps an output, goes through a temporary copy.
#pragma once

#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/SmallVector.h>

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "elements.hpp"

namespace mccl_torch {

// Copies are part of the collective, so they must bypass autograd and version counters too. They
// may run on another thread, which needs inference mode to write to an inference tensor.
struct Untracked {
  c10::InferenceMode inference;
  at::AutoDispatchBelowADInplaceOrView below_autograd;
};

using Sizes = c10::SmallVector<size_t, 16>;

// The arguments of an uneven collective: a block for each rank, anywhere in memory.
struct Blocks {
  char *base = nullptr;
  Sizes counts, displacements;
  char *own = nullptr; // this rank's block
};

// Says whether MCCL can use a tensor without a copy. Throws as the methods of Staging do.
bool needs_no_copy(const at::Tensor &tensor, const Elements &elements);

// Keeps one call's buffers alive. Declare an output before the input that may overlap it. Each
// method throws if a tensor is not a dense CPU tensor of the elements' dtype.
class Staging {
public:
  char *output(const at::Tensor &tensor, const Elements &elements);
  // For a tensor that is read and then written.
  char *in_place(const at::Tensor &tensor, const Elements &elements);
  // An input may overlap an output only if its byte `offset` is at `shared`, which is how each
  // collective defines "in place".
  char *input(const at::Tensor &tensor, const Elements &elements, const void *shared = nullptr,
              size_t offset = 0);

  Blocks outputs(at::TensorList tensors, const Elements &elements, int rank);
  Blocks inputs(at::TensorList tensors, const Elements &elements, int rank,
                const void *shared = nullptr);
  // Has copy_back() also copy `from` to the output `to`, after the outputs declared so far.
  void copy_afterwards(const at::Tensor &to, const at::Tensor &from);

  // Keeps a host function's argument for as long as the buffers.
  template <class T> T *keep(T value) {
    kept_.push_back(std::make_shared<T>(std::move(value)));
    return static_cast<T *>(kept_.back().get());
  }

  // Fills the outputs that went through a copy. Any thread may call it once the call has succeeded.
  void copy_back() const;

private:
  struct Range {
    uintptr_t begin, end;
  };

  at::Tensor temporary(const at::Tensor &tensor, const Elements &elements, bool filled);
  char *writable(const at::Tensor &tensor, const Elements &elements, bool filled);
  bool overlaps_output(const void *data, size_t bytes) const;

  // This holds storages and not tensors, because `tensor.data = ...` replaces a tensor's storage.
  c10::SmallVector<c10::Storage, 2> held_;
  c10::SmallVector<Range, 2> written_;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_; // to, from
  std::vector<std::shared_ptr<void>> kept_;
};

} // namespace mccl_torch
