#include "errors.hpp"

#include <utility>
#include <vector>

#include "interpreter.hpp"

namespace mccl_torch {
namespace {

thread_local std::exception_ptr raised_by_handler;
thread_local std::vector<std::function<void()>> deferred_actions;
thread_local bool is_destroying = false;

} // namespace

Interrupted::Interrupted()
    : c10::DistBackendError({__func__, __FILE__, __LINE__},
                            "mccl: Ctrl-C ended this call, and its process group with it") {}

std::exception_ptr backend_error(const std::string &message) {
  return std::make_exception_ptr(
      c10::DistBackendError({__func__, __FILE__, __LINE__}, "mccl: " + message));
}

std::exception_ptr last_error(mcclResult_t result) {
  auto error = std::exchange(raised_by_handler, nullptr);
  // Programs tell a timeout from other failures by looking for Gloo's words " Timed out ".
  const std::string prefix = result == mcclTimeout ? "Timed out waiting for a rank: " : "";
  if (!error) error = backend_error(prefix + mcclGetLastError(nullptr));
  for (const auto &action : std::exchange(deferred_actions, {})) action();
  return error;
}

int poll_interrupt(void * /*context*/) {
  if (is_destroying) return 0;
  if (!raised_by_handler) raised_by_handler = run_signal_handlers();
  if (!raised_by_handler && !deferred_actions.empty())
    raised_by_handler = backend_error("a signal handler destroyed a process group in mid-call");
  return raised_by_handler != nullptr;
}

void destroy_without_handlers(mcclComm_t comm) {
  is_destroying = true;
  mcclCommDestroy(comm);
  is_destroying = false;
}

void after_interrupted_call(std::function<void()> action) {
  deferred_actions.push_back(std::move(action));
}

} // namespace mccl_torch
