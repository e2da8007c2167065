#include "work.hpp"

#include <algorithm>
#include <optional>

#include "communicator.hpp"
#include "deaths.hpp"
#include "errors.hpp"
#include "interpreter.hpp"

namespace mccl_torch {
namespace {

// A waiting thread checks for signals this often.
constexpr double kSignalPollSeconds = 0.1;
// Watching for Ctrl-C takes the GIL, so it starts only after this delay, by which most futures are
// complete.
constexpr double kCtrlCWatchDelaySeconds = 0.01;

std::shared_ptr<mcclStream> make_stream() {
  mcclStream_t stream = nullptr;
  check(mcclStreamCreate(&stream));
  return {stream, mcclStreamDestroy};
}

} // namespace

Work::Work(std::shared_ptr<Communicator> communicator, Handle handle, uint64_t number, Call &call,
           at::TensorList inputs, at::TensorList outputs, Issue issue)
    : c10d::Work(communicator->rank(), call.type, call.title, inputs.vec()),
      communicator_(std::move(communicator)), number_(number), outputs_(outputs.vec()),
      status_(std::move(call.status)), staging_(std::move(call.staging)),
      on_success_(std::move(call.on_success)), handle_(std::move(handle)), stream_(make_stream()) {
  suspend_timeout(true);
  issue_noting_deaths(issue, handle_.get(), stream_.get());
}

// As in Gloo, the group's timeout applies to a send or a receive only while the program awaits it,
// and a timeout that is given to wait() replaces it.
void Work::suspend_timeout(bool suspended) {
  if (!c10d::isP2POp(opType_)) return;
  const std::lock_guard lock(state_mutex_);
  if (stream_) check(mcclStreamSuspendTimeout(stream_.get(), suspended));
}

bool Work::advance(double seconds) {
  std::unique_lock lock(state_mutex_);
  const auto stream = stream_;
  lock.unlock();
  if (!stream) return true;
  const mcclResult_t result = mcclStreamWait(stream.get(), seconds);
  if (result == mcclInProgress) return false;
  if (result == mcclSuccess)
    finalize(nullptr);
  else
    finalize(interrupted_ ? std::make_exception_ptr(Interrupted()) : last_error(result));
  return true;
}

void Work::finalize(std::exception_ptr error) {
  const std::lock_guard lock(state_mutex_);
  if (!stream_) return;
  try {
    if (!error) staging_.copy_back();
    if (!error && on_success_) on_success_();
  } catch (const std::exception &) {
    error = std::current_exception();
  }
  if (error) note_death(error, handle_.get());
  error_ = std::move(error);
  stream_ = nullptr;
  staging_ = {};
  on_success_ = nullptr;
  handle_ = nullptr;
  if (!future_) finish(error_);
  communicator_->pending().remove(*this);
}

bool Work::advance_until(Clock::time_point deadline) {
  for (auto now = Clock::now();;) {
    const double left = std::chrono::duration<double>(deadline - now).count();
    if (advance(std::clamp(left, 0.0, kSignalPollSeconds))) return true;
    if (poll_interrupt(nullptr)) {
      const auto raised = last_error(mcclInvalidUsage);
      communicator_->revoke();
      std::rethrow_exception(raised);
    }
    now = Clock::now();
    if (now >= deadline) return false;
  }
}

void Work::watch() {
  if (advance(kCtrlCWatchDelaySeconds)) return;
  CtrlCWatch ctrl_c;
  while (!advance(kSignalPollSeconds))
    if (ctrl_c.is_unhandled() && !interrupted_.exchange(true)) communicator_->revoke();
}

void Work::fill(c10::ivalue::Future &future) const {
  if (error_)
    future.setError(error_);
  else
    future.markCompleted(outputs_);
}

void Work::complete_future() { fill(*future_); }

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
  communicator_->check_caller();
  const WithoutGil unlocked;
  suspend_timeout(false);
  const std::lock_guard lock(state_mutex_);
  if (future_) return future_;
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  if (stream_) {
    // The first callback marks the work as complete. Later callbacks, and a thread that returns
    // from wait(), then see both the work and its future as complete.
    future->addCallback([this](c10::ivalue::Future &) { finish(error_); });
    communicator_->pending().watch(c10::intrusive_ptr<Work>::reclaim_copy(this));
  } else {
    fill(*future);
  }
  future_ = future;
  return future;
}

bool Work::isCompleted() {
  communicator_->check_caller();
  const WithoutGil unlocked;
  return advance(0) && c10d::Work::isCompleted();
}

bool Work::wait(milliseconds timeout) {
  communicator_->check_caller();
  const WithoutGil unlocked;
  // In milliseconds, because timedelta.max overflows the clock's own unit.
  constexpr milliseconds kForever = std::chrono::years(100);
  const bool limited = timeout > kNoTimeout && timeout < kForever;
  suspend_timeout(timeout > kNoTimeout);
  if (!advance_until(Clock::now() + (limited ? timeout : kForever))) {
    wait_timed_out_ = true;
    std::rethrow_exception(backend_error(c10::str(
        "Timed out waiting for ", c10d::opTypeToString(opType_),
        ", which did not finish within the ", timeout.count(),
        " ms given to wait(). It is still pending: wait again, or abort the process group")));
  }
  communicator_->pending().finalize_completed();
  return c10d::Work::wait(kNoTimeout);
}

#if MCCL_TORCH_AT_LEAST(14)
milliseconds Work::getTimeout() const { return communicator_->timeout(); }
#endif

void Work::abort() { communicator_->abort(); }

int Work::sourceRank() const {
  TORCH_CHECK(status_, "mccl: only a receive has a source rank");
  const std::lock_guard lock(mutex_);
  TORCH_CHECK(completed_ && !exception_, "mccl: wait for the receive before asking for its source");
  return status_->source;
}

std::vector<at::Tensor> Work::result() {
  TORCH_CHECK(isCompleted(), "mccl: wait for the work before asking for its result");
  if (error_) std::rethrow_exception(error_);
  return outputs_;
}

FinishedWork::FinishedWork(int rank, c10d::OpType type, uint64_t number, at::TensorList outputs)
    : c10d::Work(rank, type), number_(number), outputs_(outputs.begin(), outputs.end()) {
  completed_ = true;
}

c10::intrusive_ptr<c10::ivalue::Future> FinishedWork::getFuture() {
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  future->markCompleted(result());
  return future;
}

} // namespace mccl_torch
