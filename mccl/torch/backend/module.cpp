// The extension module, which mccl_torch._extension describes.
#include <pybind11/chrono.h>

#include <cstring>

#include "backend.hpp"
#include "errors.hpp"
#include "gloo_replacement.hpp"

namespace mccl_torch {
namespace {

py::bytes make_unique_id() {
  mcclUniqueId id;
  check(mcclGetUniqueId(&id));
  return {id.internal, sizeof id.internal};
}

c10::intrusive_ptr<Backend> make_backend(const std::string &unique_id, int rank, int size,
                                         milliseconds timeout, const std::string &name,
                                         const StorePtr &store, OptionsPtr options) {
  mcclUniqueId id;
  TORCH_CHECK_VALUE(unique_id.size() == sizeof id.internal, "mccl: the store held a damaged id");
  std::memcpy(id.internal, unique_id.data(), sizeof id.internal);
  auto communicator =
      Communicator::create(name, timeout, [&](mcclComm_t *comm, mcclConfig_t *config) {
        return mcclCommInitRankConfig(comm, size, id, rank, config);
      });
  return Backend::create(std::move(communicator), store, name, std::move(options));
}

// Returns the rank whose death has failed the group, or -1, and the failure's message.
std::pair<int, std::string> dead_rank(Backend &backend) {
  const mcclStatus_t status = backend.status();
  return {status.deadRank, status.failure};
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
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def_property_readonly("options", &Backend::getBackendOptions)
      .def("_set_default_timeout", &Backend::setTimeout, py::arg("timeout"))
      .def("_dead_rank", dead_rank)
      .def("_mx_all_gather", &Backend::mx_all_gather, py::call_guard<WithoutGil>())
      .def("_mx_reduce_scatter", &Backend::mx_reduce_scatter, py::call_guard<WithoutGil>())
      .def("_mx_average", &Backend::mx_average, py::call_guard<WithoutGil>());
  const py::class_<GlooReplacement, Backend, c10::intrusive_ptr<GlooReplacement>> replacement(
      module, "GlooReplacement");
  replacement.attr("_replaces_gloo") = true;
  module.def("exchange_gloo_typed_backend", exchange_gloo_typed_backend);
  module.def("make_options", [] { return c10::make_intrusive<c10d::Backend::Options>("mccl"); });
  module.def("check_mx_format", [](const std::string &name) { mx_format(name); });
  module.def("make_unique_id", make_unique_id);
  module.def("make_backend", make_backend);
  py::register_exception_translator(translate_interrupted);
  py::module_::import("atexit").attr("register")(py::cpp_function(Communicator::quiesce_all));
}

} // namespace mccl_torch
