#include "communicator.hpp"

#include <ATen/record_function.h>
#include <pthread.h>

#include <utility>
#include <vector>

#include "deaths.hpp"
#include "errors.hpp"
#include "workers.hpp"

namespace mccl_torch {
namespace {

// How long work may continue once its group is being closed. It is long enough for a last send to
// leave, and short enough for a prompt exit.
constexpr std::chrono::seconds kDrainTimeout{1};
// How long calls get to return once their group is revoked, and callbacks to return at exit.
constexpr std::chrono::seconds kRevokeTimeout{5};

struct Registry {
  std::mutex mutex;
  std::vector<std::weak_ptr<Communicator>> communicators;
};

// The communicators of this process. It is never freed, because threads may still use it while
// static destructors run. A forked child starts with an empty one.
Registry *registry = new Registry;
[[maybe_unused]] const int resets_registry =
    pthread_atfork(nullptr, nullptr, [] { registry = new Registry; });

std::vector<std::weak_ptr<Communicator>> registered() {
  const std::lock_guard lock(registry->mutex);
  return registry->communicators;
}

double seconds_of(milliseconds timeout) { return std::chrono::duration<double>(timeout).count(); }

} // namespace

std::shared_ptr<Communicator> Communicator::create(const std::string &name, const std::string &id,
                                                   milliseconds timeout, Make make) {
  const WithoutGil unlocked;
  auto self = std::make_shared<Communicator>();
  self->check_caller();
  mcclConfig_t config = MCCL_CONFIG_INITIALIZER;
  config.commName = name.c_str();
  config.timeoutSeconds = seconds_of(timeout);
  config.interrupted = poll_interrupt;
  mcclComm_t comm = nullptr;
  check(make(&comm, &config));
  self->handle_ = Handle(comm, [detector = ForkDetector()](mcclComm_t unused) {
    if (!detector.forked()) destroy_without_handlers(unused);
  });
  self->id_ = id;
  self->timeout_ = timeout;
  int rank = 0;
  int size = 0;
  check(mcclCommUserRank(comm, &rank));
  check(mcclCommCount(comm, &size));
  self->rank_ = rank;
  self->size_ = size;
  self->add_to_registry();
  return self;
}

std::shared_ptr<Communicator> Communicator::create_unconnected(int rank, int size,
                                                               milliseconds timeout) {
  const WithoutGil unlocked;
  auto self = std::make_shared<Communicator>();
  self->rank_ = rank;
  self->size_ = size;
  self->timeout_ = timeout;
  self->awaits_members_ = true;
  self->add_to_registry();
  return self;
}

void Communicator::add_to_registry() {
  const std::lock_guard lock(registry->mutex);
  std::erase_if(registry->communicators, [](const auto &entry) { return entry.expired(); });
  registry->communicators.push_back(weak_from_this());
}

std::map<std::string, std::shared_ptr<Communicator>> Communicator::usable_parents() {
  const WithoutGil unlocked;
  std::map<std::string, std::shared_ptr<Communicator>> parents;
  for (const auto &entry : registered()) {
    const auto communicator = entry.lock();
    const std::string id = communicator ? communicator->id() : "";
    if (id.empty()) continue;
    // Two shrinks that exclude the same ranks give the same id, which then names the later one.
    parents.erase(id);
    if (communicator->failure() == mcclSuccess) parents[id] = communicator;
  }
  return parents;
}

void Communicator::quiesce_all() {
  const WithoutGil unlocked;
  const auto deadline = Clock::now() + kDrainTimeout;
  for (const auto &entry : registered())
    if (const auto communicator = entry.lock()) communicator->drain_or_revoke(deadline);
  wait_for_workers(Clock::now() + kRevokeTimeout);
}

void Communicator::check_caller() const {
  TORCH_CHECK_WITH(DistBackendError, !fork_detector_.forked(),
                   "mccl: a forked child cannot use its parent's process group");
  TORCH_CHECK_WITH(DistBackendError, !in_signal_handler(),
                   "mccl: a signal handler cannot communicate while it interrupts a call: set a "
                   "flag in it, and act on that afterwards");
}

std::string Communicator::id() {
  const std::lock_guard lock(mutex_);
  return id_;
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
  TORCH_CHECK_WITH(DistBackendError, handle || !awaits_members_,
                   "mccl: this process group was made with enable_reconfigure=True, and is not "
                   "initialized until reconfigure() gives it its members");
  TORCH_CHECK_WITH(DistBackendError, handle, "mccl: this process group was destroyed or aborted");
  return handle;
}

// Gives the group one call's timeout. Releasing the returned handle restores the group's own.
Handle Communicator::with_timeout(const Handle &handle, milliseconds timeout) {
  check(mcclCommSetTimeout(handle.get(), seconds_of(timeout)));
  return {handle.get(), [self = shared_from_this(), handle](mcclComm_t comm) {
            mcclCommSetTimeout(comm, seconds_of(self->timeout_));
          }};
}

WorkPtr Communicator::run(Call &call, at::TensorList inputs, at::TensorList outputs, Issue issue) {
  const WithoutGil unlocked;
  Handle handle = acquire();
  pending_.finalize_completed();
  if (call.timeout > kNoTimeout) handle = with_timeout(handle, call.timeout);
  const uint64_t number = c10d::isP2POp(call.type) ? collectives_.load() : ++collectives_;
  if (call.async) {
    auto work = c10::make_intrusive<Work>(shared_from_this(), std::move(handle), number, call,
                                          inputs, outputs, issue);
    pending_.add(work);
    return work;
  }
  at::RecordFunction event(at::RecordScope::USER_SCOPE);
  if (event.isActive()) {
    if (call.profiled_as_async) event._setAsync();
    const std::vector<c10::IValue> arguments(inputs.begin(), inputs.end());
    event.before(call.title, &arguments);
  }
  issue_noting_deaths(issue, handle.get(), nullptr);
  pending_.finalize_completed();
  call.staging.copy_back();
  if (call.on_success) call.on_success();
  return c10::make_intrusive<FinishedWork>(rank_, call.type, number, outputs);
}

void Communicator::run_bare(Issue issue) {
  const WithoutGil unlocked;
  const Handle handle = acquire();
  collectives_++;
  issue_noting_deaths(issue, handle.get(), nullptr);
  pending_.finalize_completed();
}

void Communicator::set_timeout(milliseconds timeout) {
  TORCH_CHECK_VALUE(timeout > kNoTimeout, "mccl: a timeout must be at least a millisecond");
  const WithoutGil unlocked;
  if (!awaits_members_) check(mcclCommSetTimeout(acquire().get(), seconds_of(timeout)));
  timeout_ = timeout;
}

mcclResult_t Communicator::failure() {
  check_caller();
  const WithoutGil unlocked;
  mcclResult_t failure = awaits_members_ ? mcclSuccess : mcclInvalidUsage;
  if (const Handle handle = handle_if_open()) check(mcclCommGetAsyncError(handle.get(), &failure));
  return failure;
}

mcclStatus_t Communicator::status() {
  check_caller();
  const WithoutGil unlocked;
  mcclStatus_t status = MCCL_STATUS_INITIALIZER;
  if (const Handle handle = handle_if_open()) check(mcclCommGetStatus(handle.get(), &status));
  return status;
}

std::vector<int> Communicator::dead_ranks() {
  check_caller();
  const WithoutGil unlocked;
  const Handle handle = handle_if_open();
  return handle ? dead_ranks_of(handle.get()) : std::vector<int>();
}

std::vector<int> Communicator::agree_on_failed() {
  const WithoutGil unlocked;
  std::vector<int> failed(MCCL_MAX_RANKS);
  int count = 0;
  check(mcclCommAgreeOnFailed(acquire().get(), failed.data(), &count));
  failed.resize(count);
  return failed;
}

void Communicator::revoke() {
  if (const Handle handle = handle_if_open()) mcclCommRevoke(handle.get(), MCCL_REVOKE_DEFAULT);
}

void Communicator::drain_or_revoke(Clock::time_point deadline) {
  if (pending_.wait_for_all(deadline)) return;
  revoke();
  pending_.wait_for_all(Clock::now() + kRevokeTimeout);
}

bool Communicator::may_close_now() {
  if (fork_detector_.forked()) return false;
  if (in_signal_handler()) after_interrupted_call([self = shared_from_this()] { self->abort(); });
  return !in_signal_handler();
}

void Communicator::take_over(Communicator &successor) {
  check_caller();
  const WithoutGil unlocked;
  check(mcclCommSetTimeout(successor.acquire().get(), seconds_of(timeout_)));
  drain_and_close();
  const std::scoped_lock lock(mutex_, successor.mutex_);
  rank_ = successor.rank();
  size_ = successor.size();
  collectives_ = 0;
  id_ = std::exchange(successor.id_, "");
  handle_ = std::move(successor.handle_);
  awaits_members_ = false;
}

void Communicator::shutdown() {
  if (!may_close_now()) return;
  const WithoutGil unlocked;
  pending_.wait_for_collectives();
  drain_and_close();
}

void Communicator::drain_and_close() {
  if (!may_close_now()) return;
  const WithoutGil unlocked;
  drain_or_revoke(Clock::now() + kDrainTimeout);
  take_handle();
}

void Communicator::abort() {
  if (!may_close_now()) return;
  const WithoutGil unlocked;
  const Handle handle = take_handle();
  // A rank with no call in progress leaves without revoking the group, so that the other ranks can
  // still finish the calls that it has completed.
  if (handle.use_count() > 1) mcclCommRevoke(handle.get(), MCCL_REVOKE_DEFAULT);
  pending_.wait_for_all(Clock::now() + kRevokeTimeout);
}

} // namespace mccl_torch
