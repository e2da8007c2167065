// The differences between the supported versions of torch. The rest of the backend is written for
// the newest, and this header supplies what older versions lack.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/headeronly/version.h>

#include <vector>

#define MCCL_TORCH_AT_LEAST(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

namespace mccl_torch {

#if MCCL_TORCH_AT_LEAST(14)

using PreMulSumSupplement = c10d::PreMulSumSupplement;
using TorchBackend = c10d::Backend;

#else

using PreMulSumSupplement = c10d::NCCLPreMulSumSupplement;

// Forwards the old names of the single-tensor collectives to the names that torch 2.14 uses.
class TorchBackend : public c10d::Backend {
  using Result = c10::intrusive_ptr<c10d::Work>;
  using Tensor = at::Tensor;
  using List = std::vector<at::Tensor>;
  using Splits = std::vector<int64_t>;

public:
  using c10d::Backend::Backend;

  virtual Result all_gather_single(Tensor &, Tensor &, const c10d::AllgatherOptions &) = 0;
  virtual Result all_gather_single_coalesced(List &, List &, const c10d::AllgatherOptions &) = 0;
  virtual Result gather_single(Tensor &, Tensor &, const c10d::GatherOptions &) = 0;
  virtual Result reduce_scatter_single(Tensor &, Tensor &, const c10d::ReduceScatterOptions &) = 0;
  virtual Result reduce_scatter_single_coalesced(List &, List &,
                                                 const c10d::ReduceScatterOptions &) = 0;
  virtual Result all_to_all_single(Tensor &, Tensor &, Splits &, Splits &,
                                   const c10d::AllToAllOptions &) = 0;

  Result _allgather_base(Tensor &output, Tensor &input,
                         const c10d::AllgatherOptions &options) override {
    return all_gather_single(output, input, options);
  }
  Result allgather_into_tensor_coalesced(List &outputs, List &inputs,
                                         const c10d::AllgatherOptions &options) override {
    return all_gather_single_coalesced(outputs, inputs, options);
  }
  Result _reduce_scatter_base(Tensor &output, Tensor &input,
                              const c10d::ReduceScatterOptions &options) override {
    return reduce_scatter_single(output, input, options);
  }
  Result reduce_scatter_tensor_coalesced(List &outputs, List &inputs,
                                         const c10d::ReduceScatterOptions &options) override {
    return reduce_scatter_single_coalesced(outputs, inputs, options);
  }
  Result alltoall_base(Tensor &output, Tensor &input, Splits &output_splits, Splits &input_splits,
                       const c10d::AllToAllOptions &options) override {
    return all_to_all_single(output, input, output_splits, input_splits, options);
  }
};

#endif

// Before torch could reconfigure a group, it declared ranks and sizes as constant. Groups and
// backends are always on the heap, where torch reads these members anew on every call.
inline void overwrite(const int &member, int value) { const_cast<int &>(member) = value; }

} // namespace mccl_torch
