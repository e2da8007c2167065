// MCCL's results as torch's exceptions, and signals as MCCL's interruptions.
#pragma once

#include <c10/util/Exception.h>
#include <mccl.h>

#include <exception>
#include <functional>
#include <string>

namespace mccl_torch {

// Fails the futures that were pending at Ctrl-C. The main thread sees it as KeyboardInterrupt.
struct Interrupted : c10::DistBackendError {
  Interrupted();
};

std::exception_ptr backend_error(const std::string &sentence);

// This thread's latest MCCL error: what a signal handler raised, or else a DistBackendError.
std::exception_ptr last_error();

inline void check(mcclResult_t result) {
  if (result != mcclSuccess) std::rethrow_exception(last_error());
}

// For mcclConfig_t.interrupted: runs Python's signal handlers, and ends the call if one raises.
int poll_interrupt(void *context);

// For a signal handler, which must not call MCCL: ends the call that it interrupted, and leaves
// `action` to that call's last_error().
void after_interrupted_call(std::function<void()> action);

} // namespace mccl_torch
