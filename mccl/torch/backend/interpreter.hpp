// What living in a Python process takes: the GIL, signal handlers and fork.
//
// The rule that keeps the backend free of deadlocks: copying or dropping a tensor can take the GIL,
// so no thread waits for anything, a mutex included, while it holds the GIL.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include <exception>

namespace mccl_torch {

// Releases the GIL for a scope, if this thread holds it.
class WithoutGil {
public:
  WithoutGil();
  ~WithoutGil() noexcept(false); // Python unwinds a daemon thread that comes back during exit
  WithoutGil(const WithoutGil &) = delete;
  WithoutGil &operator=(const WithoutGil &) = delete;

private:
  PyThreadState *saved_;
};

// On the main thread, runs the handlers of pending signals and returns what they raised.
std::exception_ptr run_signal_handlers();
// Whether this thread is inside run_signal_handlers, and so in the middle of a call.
bool in_signal_handler();

// Lets another thread see Ctrl-C, for the sake of a main thread that sits in Future.wait(), which
// torch cannot interrupt. Python's handler still runs. Does nothing if the program has its own.
class CtrlCWatch {
public:
  CtrlCWatch();
  ~CtrlCWatch();
  CtrlCWatch(const CtrlCWatch &) = delete;
  CtrlCWatch &operator=(const CtrlCWatch &) = delete;

  // Poll this: whether Ctrl-C came before the last poll, and the main thread has run no Python
  // since.
  bool unanswered();

private:
  unsigned presses_seen_;
  bool asked_ = false;
};

// Remembers the process in which its owner was made. A forked child has neither the threads nor the
// keys behind that owner, and may have inherited its mutexes locked.
class Birthplace {
public:
  Birthplace();
  bool forked() const;

private:
  unsigned forks_;
};

} // namespace mccl_torch
