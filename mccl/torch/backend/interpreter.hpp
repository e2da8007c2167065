// Helpers for running inside a Python process: the GIL, signal handlers and fork.
//
// Copying or dropping a tensor can take the GIL. To avoid deadlocks, no thread of the backend waits
// for anything, not even a mutex, while it holds the GIL.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include <exception>

namespace mccl_torch {

// Releases the GIL for a scope, if this thread holds it.
class WithoutGil {
public:
  WithoutGil();
  ~WithoutGil() noexcept(false); // During exit, Python unwinds a thread that asks for the GIL.
  WithoutGil(const WithoutGil &) = delete;
  WithoutGil &operator=(const WithoutGil &) = delete;

private:
  PyThreadState *saved_;
};

// On the main thread, runs the handlers of pending signals and returns what they raised.
std::exception_ptr run_signal_handlers();
// Whether this thread is inside run_signal_handlers, and so in the middle of a call.
bool in_signal_handler();

// Lets a worker thread notice Ctrl-C. This is needed because torch cannot interrupt a main thread
// that is blocked in Future.wait(). Python's default handler still runs. If the program has
// installed a handler of its own, this does nothing.
class CtrlCWatch {
public:
  CtrlCWatch();
  // NOLINTNEXTLINE(bugprone-exception-escape): clang-tidy 14 overlooks noexcept(false).
  ~CtrlCWatch() noexcept(false); // It takes the GIL, as that of WithoutGil does.
  CtrlCWatch(const CtrlCWatch &) = delete;
  CtrlCWatch &operator=(const CtrlCWatch &) = delete;

  // Call this periodically. It returns true if Ctrl-C was pressed before the previous call and the
  // main thread has run no Python code since, which means that it is blocked.
  bool is_unhandled();

private:
  unsigned presses_seen_;
  bool check_scheduled_ = false;
};

// Tells whether the process has been forked since this object was made. A forked child must not use
// a communicator: it has neither its threads nor its keys, and may have inherited locked mutexes.
class ForkDetector {
public:
  ForkDetector();
  bool forked() const;

private:
  unsigned forks_;
};

} // namespace mccl_torch
