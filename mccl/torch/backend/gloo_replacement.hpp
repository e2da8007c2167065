// The backend of a group that a program asked for as Gloo, under MCCL_REPLACE_GLOO.
#pragma once

#include <mutex>

#include "backend.hpp"

namespace mccl_torch {

// Collectives on CPU tensors run on MCCL. Those on any other device go to a real Gloo backend,
// which the first of them creates, so that a job without such tensors never connects one.
class GlooReplacement final : public Backend {
public:
  using Backend::Backend;

  void setTimeout(milliseconds timeout) override;
  void shutdown() override;
  void abort() override;
  void change_members(Communicator &successor, const std::string &membership) override;
  WorkPtr barrier(const c10d::BarrierOptions &options) override;

  WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override;
  WorkPtr allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) override;
  WorkPtr allreduce_coalesced(Tensors &tensors,
                              const c10d::AllreduceCoalescedOptions &options) override;
  WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options) override;
  WorkPtr reduce_scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                         const c10d::ReduceScatterOptions &options) override;
  WorkPtr reduce_scatter_single(at::Tensor &output, at::Tensor &input,
                                const c10d::ReduceScatterOptions &options) override;
  WorkPtr reduce_scatter_single_coalesced(Tensors &outputs, Tensors &inputs,
                                          const c10d::ReduceScatterOptions &options) override;
  WorkPtr allgather(std::vector<Tensors> &outputs, Tensors &inputs,
                    const c10d::AllgatherOptions &options) override;
  WorkPtr allgather_coalesced(std::vector<Tensors> &outputs, Tensors &inputs,
                              const c10d::AllgatherOptions &options) override;
  WorkPtr all_gather_single(at::Tensor &output, at::Tensor &input,
                            const c10d::AllgatherOptions &options) override;
  WorkPtr all_gather_single_coalesced(Tensors &outputs, Tensors &inputs,
                                      const c10d::AllgatherOptions &options) override;
  WorkPtr gather(std::vector<Tensors> &outputs, Tensors &inputs,
                 const c10d::GatherOptions &options) override;
  WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override;
  WorkPtr scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                  const c10d::ScatterOptions &options) override;
  WorkPtr alltoall(Tensors &outputs, Tensors &inputs,
                   const c10d::AllToAllOptions &options) override;
  WorkPtr all_to_all_single(at::Tensor &output, at::Tensor &input,
                            std::vector<int64_t> &output_splits, std::vector<int64_t> &input_splits,
                            const c10d::AllToAllOptions &options) override;

private:
  // Returns the real Gloo backend. The first call waits until all ranks have made it.
  BackendPtr gloo();
  BackendPtr gloo_if_created();

  std::mutex creation_mutex_; // held while the ranks connect
  std::mutex gloo_mutex_;     // guards `gloo_`
  BackendPtr gloo_;
};

} // namespace mccl_torch
