#include "backend.hpp"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <algorithm>
#include <cstring>

#include "arguments.hpp"
#include "errors.hpp"
#include "gloo_replacement.hpp"

namespace mccl_torch {

c10::intrusive_ptr<Backend> Backend::create(std::shared_ptr<Communicator> communicator,
                                            StorePtr store, const std::string &membership,
                                            const std::string &name, OptionsPtr options) {
  if (options->backend == "gloo")
    return c10::make_intrusive<GlooReplacement>(std::move(communicator), std::move(store),
                                                membership, name, std::move(options));
  return c10::make_intrusive<Backend>(std::move(communicator), std::move(store), membership, name,
                                      std::move(options));
}

Backend::Backend(std::shared_ptr<Communicator> communicator, StorePtr store, std::string membership,
                 std::string name, OptionsPtr options)
    : TorchBackend(communicator->rank(), communicator->size()),
      communicator_(std::move(communicator)), store_(std::move(store)), name_(std::move(name)),
      options_(std::move(options)), replaces_gloo_(options_->backend == "gloo"),
      flight_recorder_(replaces_gloo_), membership_(std::move(membership)) {}

Backend::~Backend() { communicator_->drain_and_close(); }

WorkPtr Backend::run(Call &call, at::TensorList inputs, at::TensorList outputs, Issue issue) {
  const WithoutGil unlocked;
  communicator_->check_caller();
  std::string gloo_title;
  if (replaces_gloo_) {
    gloo_title = std::string("gloo") + std::strchr(call.title, ':');
    call.title = gloo_title.c_str();
    call.profiled_as_async = true;
  }
  if (flight_recorder_.enabled())
    call.on_success = flight_recorder_.record(*this, call, inputs, outputs);
  return communicator_->run(call, inputs, outputs, issue);
}

// Programs write to these options, so every call returns the same object. Torch's split_group
// overwrites the timeout with that of the new group, which is why it is restored here.
OptionsPtr Backend::getBackendOptions() {
  const auto timeout = communicator_->timeout();
  options_->timeout = timeout > kNoTimeout ? timeout : kBackendDefaultTimeout;
  return options_;
}

c10d::ErrorType Backend::getError() {
  switch (communicator_->failure()) {
  case mcclSuccess: return c10d::ErrorType::SUCCESS;
  case mcclTimeout: return c10d::ErrorType::TIMEOUT;
  case mcclRemoteError: return c10d::ErrorType::REMOTE_ERROR;
  default: return c10d::ErrorType::COMM_ERROR;
  }
}

// This cannot use mcclCommSplit, because torch does not require the ranks outside the new group to
// call.
BackendPtr Backend::split(const StorePtr &store, const std::vector<int> &ranks,
                          const OptionsPtr &options) {
  for (const int rank : ranks) checked_rank("split_group", "member", rank, size_);
  const auto place = std::ranges::find(ranks, rank_);
  if (place == ranks.end()) return nullptr;
  // The groups of one split may have the same name, and torch then gives them the same store keys.
  const size_t members = std::hash<std::string>()(c10::Join(",", ranks));
  return join_new_group(c10::make_intrusive<c10d::PrefixStore>(c10::str(members), store),
                        static_cast<int>(place - ranks.begin()), static_cast<int>(ranks.size()),
                        *options);
}

BackendPtr Backend::merge(const StorePtr &store, const OptionsPtr &options, const int &rank,
                          const int &size) {
  return join_new_group(store, rank, size, *options);
}

BackendPtr Backend::join_new_group(const StorePtr &store, int rank, int size,
                                   const Options &options) const {
  const auto own = c10::make_intrusive<Options>(options_->backend, options.timeout);
  const py::gil_scoped_acquire gil;
  const auto join = py::module_::import("mccl_torch._group").attr("join");
  return join(store, rank, size, options.timeout, options.group_name, py::arg("options") = own)
      .cast<BackendPtr>();
}

} // namespace mccl_torch
