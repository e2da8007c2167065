#include "interpreter.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

namespace mccl_torch {
namespace {

thread_local bool handling_signals = false;

std::atomic<unsigned> ctrl_c_presses{0};
std::atomic<unsigned> ctrl_c_handled{0};
// The GIL guards these two. It also keeps signal.signal() from changing the handler between our
// reading it and replacing it.
unsigned ctrl_c_watches = 0;
struct sigaction python_action;

void count_ctrl_c(int signal_number) {
  python_action.sa_handler(signal_number);
  ctrl_c_presses++;
}

int mark_ctrl_c_handled(void * /*unused*/) {
  ctrl_c_handled = ctrl_c_presses.load();
  return 0;
}

bool counting_ctrl_c() {
  struct sigaction current {};
  return sigaction(SIGINT, nullptr, &current) == 0 && current.sa_handler == count_ctrl_c;
}

void start_counting_ctrl_c() {
  const auto module = py::module_::import("signal");
  if (!module.attr("getsignal")(SIGINT).is(module.attr("default_int_handler"))) return;
  struct sigaction action {};
  if (counting_ctrl_c() || sigaction(SIGINT, nullptr, &action) != 0) return;
  const bool is_pythons = !(action.sa_flags & SA_SIGINFO) && action.sa_handler != SIG_DFL &&
                          action.sa_handler != SIG_IGN;
  if (!is_pythons) return;
  python_action = action;
  action.sa_handler = count_ctrl_c;
  sigaction(SIGINT, &action, nullptr);
}

unsigned forks = 0;
[[maybe_unused]] const int counts_forks = pthread_atfork(nullptr, nullptr, [] {
  forks++;
  ctrl_c_watches = 0;
  if (counting_ctrl_c()) sigaction(SIGINT, &python_action, nullptr);
});

} // namespace

WithoutGil::WithoutGil()
    : saved_(Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr) {}

WithoutGil::~WithoutGil() noexcept(false) {
  if (saved_) PyEval_RestoreThread(saved_);
}

std::exception_ptr run_signal_handlers() {
  if (handling_signals || gettid() != getpid() || !Py_IsInitialized()) return nullptr;
  const py::gil_scoped_acquire gil;
  handling_signals = true;
  const bool raised = PyErr_CheckSignals() != 0;
  handling_signals = false;
  return raised ? std::make_exception_ptr(py::error_already_set()) : nullptr;
}

bool in_signal_handler() { return handling_signals; }

CtrlCWatch::CtrlCWatch() : presses_seen_(ctrl_c_presses) {
  if (!Py_IsInitialized()) return;
  const py::gil_scoped_acquire gil;
  ctrl_c_watches++;
  start_counting_ctrl_c();
}

CtrlCWatch::~CtrlCWatch() noexcept(false) { // NOLINT(bugprone-exception-escape)
  if (!Py_IsInitialized()) return;
  const py::gil_scoped_acquire gil;
  if (--ctrl_c_watches == 0 && counting_ctrl_c()) sigaction(SIGINT, &python_action, nullptr);
}

bool CtrlCWatch::is_unhandled() {
  if (check_scheduled_ && ctrl_c_handled < presses_seen_) return true;
  const unsigned presses = ctrl_c_presses;
  check_scheduled_ = presses != presses_seen_;
  presses_seen_ = presses;
  if (check_scheduled_ && Py_IsInitialized()) {
    const py::gil_scoped_acquire gil;
    Py_AddPendingCall(mark_ctrl_c_handled, nullptr);
  }
  return false;
}

ForkDetector::ForkDetector() : forks_(forks) {}

bool ForkDetector::forked() const { return forks_ != forks; }

} // namespace mccl_torch
