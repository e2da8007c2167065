// The extension module, which mccl_torch._extension describes.
#include <pybind11/chrono.h>
#include <pybind11/stl.h>

#include <cstring>
#include <future>
#include <thread>

#include "backend.hpp"
#include "deaths.hpp"
#include "errors.hpp"
#include "gloo_replacement.hpp"
#include "torch_internals.hpp"

namespace mccl_torch {
namespace {

py::bytes make_unique_id() {
  mcclUniqueId id;
  check(mcclGetUniqueId(&id));
  return {id.internal, sizeof id.internal};
}

using CommunicatorPtr = std::shared_ptr<Communicator>;

CommunicatorPtr start(const std::string &unique_id, int rank, int size, const std::string &id,
                      const std::string &name, milliseconds timeout) {
  mcclUniqueId unique;
  TORCH_CHECK_VALUE(unique_id.size() == sizeof unique.internal,
                    "mccl: the store held a damaged id");
  std::memcpy(unique.internal, unique_id.data(), sizeof unique.internal);
  return Communicator::create(name, id, timeout, [&](mcclComm_t *comm, mcclConfig_t *config) {
    return mcclCommInitRankConfig(comm, size, unique, rank, config);
  });
}

CommunicatorPtr create_group(Communicator &parent, const std::vector<int> &ranks, int tag,
                             const std::string &name, milliseconds timeout) {
  return Communicator::create(name, "", timeout, [&](mcclComm_t *comm, mcclConfig_t *config) {
    return mcclCommCreateGroup(parent.acquire().get(), ranks.data(), static_cast<int>(ranks.size()),
                               tag, comm, config);
  });
}

// A call on a store whose host is silent can block for minutes, so another thread makes it.
bool store_answers(const StorePtr &store, milliseconds timeout) {
  std::packaged_task<void()> ask([store] { store->check({"mccl"}); });
  auto answer = ask.get_future();
  std::thread(std::move(ask)).detach();
  if (answer.wait_for(timeout) != std::future_status::ready) return false;
  try {
    answer.get();
    return true;
  } catch (const std::exception &) {
    return false;
  }
}

// On the main thread SIGINT is still pending, so running its handler raises KeyboardInterrupt. On
// any other thread the error goes on to torch's translator, which raises DistBackendError.
void translate_interrupted(std::exception_ptr error) {
  try {
    std::rethrow_exception(std::move(error));
  } catch (const Interrupted &) {
    if (PyErr_CheckSignals() == 0) throw;
  }
}

} // namespace

PYBIND11_MODULE(_mccl_backend, module) {
  py::class_<Communicator, CommunicatorPtr>(module, "Communicator")
      .def_property_readonly("rank", &Communicator::rank)
      .def("create_group", create_group)
      .def("abort", &Communicator::abort);
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def_property_readonly("options", &Backend::getBackendOptions)
      .def("_set_default_timeout", &Backend::setTimeout, py::arg("timeout"))
      .def("_dead_ranks", &Backend::dead_ranks)
      .def("_failure", &Backend::failure_message)
      .def("_membership", &Backend::membership, py::call_guard<WithoutGil>())
      .def("_collectives_issued", &Backend::getSequenceNumberForGroup)
      .def("_revoke", &Backend::revoke, py::call_guard<WithoutGil>())
      .def("_agree_on_failed", &Backend::agree_on_failed)
      .def("_shrink_in_place", &Backend::shrink_in_place, py::call_guard<WithoutGil>())
      .def("_change_members", &Backend::change_members, py::call_guard<WithoutGil>())
      .def("_set_global_ranks", &Backend::set_global_ranks, py::call_guard<WithoutGil>())
      .def("_mx_all_gather", &Backend::mx_all_gather, py::call_guard<WithoutGil>())
      .def("_mx_reduce_scatter", &Backend::mx_reduce_scatter, py::call_guard<WithoutGil>())
      .def("_mx_average", &Backend::mx_average, py::call_guard<WithoutGil>());
  const py::class_<GlooReplacement, Backend, c10::intrusive_ptr<GlooReplacement>> replacement(
      module, "GlooReplacement");
  replacement.attr("_replaces_gloo") = true;
  module.def("exchange_gloo_typed_backend", exchange_gloo_typed_backend);
  module.def("adopt_members", adopt_members, py::call_guard<WithoutGil>());
  module.def("redirect_store", redirect_store);
  module.def("store_answers", store_answers, py::call_guard<WithoutGil>());
  module.def("dead_ranks_behind", dead_ranks_behind, py::call_guard<WithoutGil>());
  module.def("make_options", [] { return c10::make_intrusive<c10d::Backend::Options>("mccl"); });
  module.def("check_mx_format", [](const std::string &name) { mx_format(name); });
  module.def("make_unique_id", make_unique_id);
  module.def("start", start);
  module.def("make_unconnected", Communicator::create_unconnected);
  module.def("usable_parents", Communicator::usable_parents);
  module.def("make_backend", Backend::create);
  py::register_exception_translator(translate_interrupted);
  py::module_::import("atexit").attr("register")(py::cpp_function(Communicator::quiesce_all));
}

} // namespace mccl_torch
