// Turns MCCL's errors into torch's exceptions, and lets Python's signal handlers end MCCL's calls.
#pragma once

#include <c10/util/Exception.h>
#include <mccl.h>

#include <exception>
#include <functional>
#include <string>

namespace mccl_torch {

// The error of futures that were pending at Ctrl-C. The main thread sees it as KeyboardInterrupt.
struct Interrupted : c10::DistBackendError {
  Interrupted();
};

std::exception_ptr backend_error(const std::string &message);

// Returns the exception for this thread's latest failed MCCL call. If a signal handler ended the
// call, it is what the handler raised. Otherwise it is a DistBackendError.
std::exception_ptr last_error(mcclResult_t result);

inline void check(mcclResult_t result) {
  if (result != mcclSuccess) std::rethrow_exception(last_error(result));
}

// For mcclConfig_t.interrupted: runs Python's signal handlers, and ends the call if one raises.
int poll_interrupt(void *context);

// A destructor could not pass on what a handler raises, so signals wait until this has returned.
void destroy_without_handlers(mcclComm_t comm);

// A signal handler that runs inside an MCCL call must not call MCCL itself. It uses this instead,
// which ends the interrupted call and runs `action` when that call asks for last_error().
void after_interrupted_call(std::function<void()> action);

} // namespace mccl_torch
