// The "mccl" backend of torch.distributed. Each operation checks its arguments, stages its tensors
// and then gives the communicator the MCCL calls to make, so bad input throws before any data
// moves.
#pragma once

#include <mccl_mx.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <mutex>
#include <set>

#include "communicator.hpp"
#include "flight_recorder.hpp"
#include "torch_versions.hpp"

namespace mccl_torch {

using Tensors = std::vector<at::Tensor>;
using StorePtr = c10::intrusive_ptr<c10d::Store>;
using BackendPtr = c10::intrusive_ptr<c10d::Backend>;
using OptionsPtr = c10::intrusive_ptr<c10d::Backend::Options>;

// Looks up an MX format. For an unknown name it throws a ValueError that lists the known ones.
mcclMxFormat_t mx_format(const std::string &name);

class Backend : public TorchBackend {
public:
  // `membership` is the same on all ranks, and tells them from any other group that uses `store`.
  // If `options` are Gloo's, the result is a GlooReplacement.
  static c10::intrusive_ptr<Backend> create(std::shared_ptr<Communicator> communicator,
                                            StorePtr store, const std::string &membership,
                                            const std::string &name, OptionsPtr options);

  Backend(std::shared_ptr<Communicator> communicator, StorePtr store, std::string membership,
          std::string name, OptionsPtr options);
  ~Backend() override;

  // backend.cpp
  const std::string getBackendName() const override { return "mccl"; }
  OptionsPtr getBackendOptions() override;
  // As in Gloo, sequence numbers start at 0 on every rank, and timing needs no preparation.
  void setSequenceNumberForGroup() override {}
  void enableCollectivesTiming() override {}
  uint64_t getSequenceNumberForGroup() override { return communicator_->collectives_issued(); }
  void setTimeout(milliseconds timeout) override { communicator_->set_timeout(timeout); }
  c10d::ErrorType getError() override;
  std::string failure_message() { return communicator_->status().failure; }
  std::vector<int> dead_ranks() { return communicator_->dead_ranks(); }
  void shutdown() override { communicator_->shutdown(); }
  void abort() override { communicator_->abort(); }
  bool supportsSplitting() const override { return true; }
  BackendPtr split(const StorePtr &store, const std::vector<int> &ranks,
                   const OptionsPtr &options) override;
  BackendPtr merge(const StorePtr &store, const OptionsPtr &options, const int &rank,
                   const int &size) override;

  // membership.cpp
  bool supportsShrinking() const override { return true; }
  BackendPtr shrink(const std::vector<int64_t> &excluded, int flags,
                    const OptionsPtr &options) override;
  void revoke() { communicator_->revoke(); }
  std::vector<int> agree_on_failed() { return communicator_->agree_on_failed(); }
  // Goes on without the `failed` ranks. If another rank dies meanwhile, it throws on all ranks.
  void shrink_in_place(const std::vector<int> &failed, bool majority);
  // Goes on with the members of `successor`. No call on the group may start meanwhile.
  virtual void change_members(Communicator &successor, const std::string &membership);
  // Notes the members' ranks in the default group, which the flight recorder shows.
  void set_global_ranks(const std::vector<uint64_t> &ranks);
  std::string membership() const;
#ifdef C10D_BACKEND_HAS_RECONFIGURE
  bool supportsReconfigure() const override { return true; }
  c10d::ReconfigureHandle get_reconfigure_handle() const override;
  WorkPtr reconfigure(const c10d::ReconfigureOptions &options) override;
#endif

  // barriers.cpp
  WorkPtr barrier(const c10d::BarrierOptions &options) override;
  void monitoredBarrier(const c10d::BarrierOptions &options, bool wait_all_ranks) override;

  // reductions.cpp
  WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override;
  WorkPtr allreduce_coalesced(Tensors &tensors,
                              const c10d::AllreduceCoalescedOptions &options) override;
  WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options) override;
  WorkPtr reduce_scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                         const c10d::ReduceScatterOptions &options) override;
  WorkPtr reduce_scatter_single(at::Tensor &output, at::Tensor &input,
                                const c10d::ReduceScatterOptions &options) override;
  WorkPtr reduce_scatter_single_coalesced(Tensors &outputs, Tensors &inputs,
                                          const c10d::ReduceScatterOptions &options) override;

  // sparse.cpp
  WorkPtr allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) override;

  // gathers.cpp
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
  WorkPtr gather_single(at::Tensor &output, at::Tensor &input,
                        const c10d::GatherOptions &options) override;

  // scatters.cpp
  WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override;
  WorkPtr scatter(Tensors &outputs, std::vector<Tensors> &inputs,
                  const c10d::ScatterOptions &options) override;
  WorkPtr alltoall(Tensors &outputs, Tensors &inputs,
                   const c10d::AllToAllOptions &options) override;
  WorkPtr all_to_all_single(at::Tensor &output, at::Tensor &input,
                            std::vector<int64_t> &output_splits, std::vector<int64_t> &input_splits,
                            const c10d::AllToAllOptions &options) override;

  // point_to_point.cpp
  WorkPtr send(Tensors &tensors, int peer, int tag) override;
  WorkPtr recv(Tensors &tensors, int peer, int tag) override;
  WorkPtr recvAnysource(Tensors &tensors, int tag) override;

  // mx_average.cpp: replaces float32 `values` with their mean over all ranks. The residuals
  // carry the quantization error from one call to the next: `send_residual` that of this rank's
  // values, and `mean_residual` that of this rank's block of the mean.
  WorkPtr mx_average(const at::Tensor &values, const at::Tensor &send_residual,
                     const at::Tensor &mean_residual, const std::string &format_name);

  // operators.cpp: a blocking sum that skips the backend's bookkeeping. It does nothing and returns
  // false if the tensor needs a copy, or if a profiler or the flight recorder would miss the call.
  bool try_bare_sum(const at::Tensor &tensor);
  // Asynchronous forms of mcclMxAllGather, and of mcclMxReduceScatter with a sum.
  WorkPtr mx_all_gather(const at::Tensor &output, const at::Tensor &input,
                        const std::string &format_name);
  WorkPtr mx_reduce_scatter(const at::Tensor &output, const at::Tensor &input,
                            const std::string &format_name);

protected:
  // Returns a store whose keys belong to the present members alone.
  StorePtr store() const;

private:
  // Names the call for the profiler, adds it to the flight recorder, and runs it.
  WorkPtr run(Call &call, at::TensorList inputs, at::TensorList outputs, Issue issue);
  BackendPtr join_new_group(const StorePtr &store, int rank, int size,
                            const Options &options) const;
  std::string membership_without(const std::vector<int> &ranks) const;
  std::shared_ptr<Communicator> shrunk_communicator(std::vector<int> excluded, int flags,
                                                    milliseconds timeout);
  WorkPtr reduce_scatter_each(Call call, at::TensorList outputs, at::TensorList inputs,
                              const c10d::ReduceOp &op);
  WorkPtr all_gather_each(Call call, at::TensorList outputs, at::TensorList inputs);
  WorkPtr all_gather_several(std::vector<Tensors> &outputs, Tensors &inputs,
                             const c10d::AllgatherOptions &options);
  WorkPtr all_gather_lists(Call call, c10::ArrayRef<Tensors> lists, at::TensorList inputs,
                           at::TensorList outputs);
  WorkPtr receive(Call call, Tensors &tensors, int peer, int tag);

  const std::shared_ptr<Communicator> communicator_;
  const StorePtr store_;
  const std::string name_;
  const OptionsPtr options_;
  const bool replaces_gloo_;
  FlightRecorder flight_recorder_;
  mutable std::mutex membership_mutex_; // guards the rest
  std::string membership_;
  std::set<int64_t> used_uuids_; // of reconfigure()
};

} // namespace mccl_torch
