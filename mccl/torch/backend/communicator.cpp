#include "communicator.hpp"

#include <ATen/record_function.h>
#include <pthread.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <vector>

#include "errors.hpp"
#include "workers.hpp"

namespace mccl_torch {
namespace {

// For work that nobody will wait for: time for a last send to leave, yet a prompt exit.
constexpr std::chrono::seconds kGrace{1};
// For calls to return once their group is revoked, and for callbacks to return at exit.
constexpr std::chrono::seconds kUnwind{5};

struct Census {
  std::mutex mutex;
  std::vector<std::weak_ptr<Communicator>> communicators;
};

// Never freed, like the workers. A forked child starts with an empty one.
Census *census = new Census;
[[maybe_unused]] const int renews_census =
    pthread_atfork(nullptr, nullptr, [] { census = new Census; });

double seconds_of(milliseconds timeout) { return std::chrono::duration<double>(timeout).count(); }

// What torch.compile's bookkeeping gets for a blocking call, as it cannot take null.
struct FinishedWork final : c10d::Work {
  FinishedWork() { finish(); }
};

} // namespace

std::shared_ptr<Communicator> Communicator::create(const std::string &name, milliseconds timeout,
                                                   Make make) {
  const WithoutGil unlocked;
  auto self = std::make_shared<Communicator>();
  self->check_caller();
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.commName = name.c_str();
  config.timeoutSeconds = seconds_of(timeout);
  config.interrupted = poll_interrupt;
  mcclComm_t comm = nullptr;
  check(make(&comm, &config));
  self->handle_ = Handle(comm, [birthplace = Birthplace()](mcclComm_t unused) {
    if (!birthplace.forked()) mcclCommDestroy(unused);
  });
  self->timeout_ = timeout;
  check(mcclCommUserRank(comm, &self->rank_));
  check(mcclCommCount(comm, &self->size_));

  const std::lock_guard lock(census->mutex);
  std::erase_if(census->communicators, [](const auto &entry) { return entry.expired(); });
  census->communicators.push_back(self);
  return self;
}

void Communicator::quiesce_all() {
  const WithoutGil unlocked;
  std::unique_lock lock(census->mutex);
  const auto entries = census->communicators;
  lock.unlock();
  const auto deadline = Clock::now() + kGrace;
  for (const auto &entry : entries)
    if (const auto communicator = entry.lock()) communicator->end_pending(deadline);
  wait_for_workers(Clock::now() + kUnwind);
}

void Communicator::check_caller() const {
  TORCH_CHECK_WITH(DistBackendError, !birthplace_.forked(),
                   "mccl: a forked child cannot use its parent's process group");
  TORCH_CHECK_WITH(DistBackendError, !in_signal_handler(),
                   "mccl: a signal handler cannot communicate while it interrupts a call: set a "
                   "flag in it, and act on that afterwards");
}

Handle Communicator::handle_if_open() {
  const std::lock_guard lock(mutex_);
  return handle_;
}

Handle Communicator::take_handle() {
  const std::lock_guard lock(mutex_);
  return std::move(handle_);
}

Handle Communicator::acquire() {
  check_caller();
  Handle handle = handle_if_open();
  TORCH_CHECK_WITH(DistBackendError, handle, "mccl: this process group was destroyed or aborted");
  return handle;
}

// A handle under which the group has one call's timeout, until that call lets go of it.
Handle Communicator::with_timeout(Handle handle, milliseconds timeout) {
  check(mcclCommSetTimeout(handle.get(), seconds_of(timeout)));
  return {handle.get(), [self = shared_from_this(), handle](mcclComm_t comm) {
            mcclCommSetTimeout(comm, seconds_of(self->timeout_));
          }};
}

WorkPtr Communicator::run(Call &call, at::TensorList inputs, at::TensorList outputs, Issue issue) {
  const WithoutGil unlocked;
  Handle handle = acquire();
  pending_.collect();
  if (call.timeout > kNoTimeout) handle = with_timeout(std::move(handle), call.timeout);
  if (!c10d::isP2POp(call.type)) collectives_++;
  if (call.async) {
    auto work = c10::make_intrusive<Work>(shared_from_this(), std::move(handle), call, inputs,
                                          outputs, issue);
    pending_.add(work);
    return work;
  }
  RECORD_USER_SCOPE_WITH_INPUTS(call.title, std::vector<c10::IValue>(inputs.begin(), inputs.end()));
  issue(handle.get(), nullptr);
  pending_.collect();
  call.staging.copy_back();
  if (c10d::allow_inflight_collective_as_graph_input()) return c10::make_intrusive<FinishedWork>();
  return nullptr;
}

void Communicator::set_timeout(milliseconds timeout) {
  TORCH_CHECK_VALUE(timeout > kNoTimeout, "mccl: a timeout must be at least a millisecond");
  const WithoutGil unlocked;
  check(mcclCommSetTimeout(acquire().get(), seconds_of(timeout)));
  timeout_ = timeout;
}

mcclResult_t Communicator::failure() {
  check_caller();
  const WithoutGil unlocked;
  mcclResult_t failure = mcclInvalidUsage;
  if (const Handle handle = handle_if_open()) check(mcclCommGetAsyncError(handle.get(), &failure));
  return failure;
}

void Communicator::revoke() {
  if (const Handle handle = handle_if_open()) mcclCommRevoke(handle.get(), MCCL_REVOKE_DEFAULT);
}

void Communicator::end_pending(Clock::time_point deadline) {
  if (pending_.wait_for_all(deadline)) return;
  revoke();
  pending_.wait_for_all(Clock::now() + kUnwind);
}

bool Communicator::may_close_now() {
  if (birthplace_.forked()) return false;
  if (in_signal_handler()) after_interrupted_call([self = shared_from_this()] { self->abort(); });
  return !in_signal_handler();
}

void Communicator::shutdown() {
  if (!may_close_now()) return;
  const WithoutGil unlocked;
  pending_.wait_for_collectives();
  abandon();
}

void Communicator::abandon() {
  if (!may_close_now()) return;
  const WithoutGil unlocked;
  end_pending(Clock::now() + kGrace);
  take_handle();
}

void Communicator::abort() {
  if (!may_close_now()) return;
  const WithoutGil unlocked;
  const Handle handle = take_handle();
  // An idle rank just leaves, so that others can finish the calls in which it has done its part.
  if (handle.use_count() > 1) mcclCommRevoke(handle.get(), MCCL_REVOKE_DEFAULT);
  pending_.wait_for_all(Clock::now() + kUnwind);
}

} // namespace mccl_torch
