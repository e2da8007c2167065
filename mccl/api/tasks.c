/* The public stream commands that involve no other rank: functions, copies and semaphores. */
#include <string.h>

#include "mccl/base/arguments.h"
#include "mccl/base/settings.h"
#include "mccl/comm/semaphore.h"
#include "mccl/observe/trace.h"
#include "mccl/stream/group.h"

struct host_function {
  mcclHostFn_t fn;
  void *data;
};

static mcclResult_t run_function(void *state) {
  const struct host_function *function = state;
  uint64_t span = trace_begin_span();
  function->fn(function->data);
  trace_end_span(span, "function", "function");
  return mcclSuccess;
}

mcclResult_t mcclLaunchHostFunc(mcclStream_t stream, mcclHostFn_t fn, void *userData) {
  static const struct task_type type = {.run = run_function};
  if (!fn) return error_in(__func__, refuse_null("fn"));
  struct host_function function = {fn, userData};
  return error_in(__func__, group_submit_task(stream, &type, &function, sizeof function));
}

struct copy_command {
  void *destination;
  const void *source;
  size_t bytes;
};

static mcclResult_t run_copy(void *state) {
  const struct copy_command *copy = state;
  uint64_t span = trace_begin_span();
  if (copy->bytes > 0) memcpy(copy->destination, copy->source, copy->bytes);
  trace_end_span(span, "copy", "copy");
  return mcclSuccess;
}

static mcclResult_t check_copy(const struct copy_command *copy) {
  if (copy->bytes > 0 && !copy->destination) return refuse_null("dst");
  if (copy->bytes > 0 && !copy->source) return refuse_null("src");
  mcclResult_t result = check_count(copy->bytes, 1, 1);
  if (result == mcclSuccess &&
      ranges_overlap(copy->destination, copy->bytes, copy->source, copy->bytes))
    return error_raise(mcclInvalidArgument, "dst and src overlap: keep them apart");
  return result;
}

mcclResult_t mcclMemcpyAsync(void *dst, const void *src, size_t bytes, mcclStream_t stream) {
  static const struct task_type type = {.run = run_copy, .overtakes_group = true};
  struct copy_command copy = {dst, src, bytes};
  mcclResult_t result = check_copy(&copy);
  if (result == mcclSuccess) result = group_submit_task(stream, &type, &copy, sizeof copy);
  return error_in(__func__, result);
}

struct semaphore_command {
  mcclSemaphore_t semaphore;
  uint64_t count;
  uint64_t timeout_ns;
};

static mcclResult_t run_wait(void *state) {
  const struct semaphore_command *wait = state;
  mcclResult_t result = semaphore_wait(wait->semaphore, wait->count, wait->timeout_ns, true);
  if (result != mcclTimeout) return result;
  return error_raise(result, "a queued wait failed (MCCL_TIMEOUT limits it): %s", error_message());
}

static void end_wait(void *state, const struct error *failure) {
  (void)failure;
  semaphore_unref(((struct semaphore_command *)state)->semaphore);
}

static mcclResult_t run_signal(void *state) {
  const struct semaphore_command *signal = state;
  return semaphore_signal(signal->semaphore, signal->count);
}

static void end_signal(void *state, const struct error *failure) {
  const struct semaphore_command *signal = state;
  if (failure) semaphore_fail(signal->semaphore, failure);
  semaphore_unref(signal->semaphore);
}

static mcclResult_t submit_semaphore_command(mcclStream_t stream, const struct task_type *type,
                                             struct semaphore_command command) {
  mcclResult_t result = semaphore_check(command.semaphore);
  if (result != mcclSuccess) return result;
  semaphore_ref(command.semaphore);
  return group_submit_task(stream, type, &command, sizeof command);
}

mcclResult_t mcclStreamWaitSemaphore(mcclStream_t stream, mcclSemaphore_t semaphore,
                                     uint64_t count) {
  static const struct task_type type = {.run = run_wait, .end = end_wait};
  struct settings settings;
  mcclResult_t result = settings_read(&settings);
  if (result == mcclSuccess)
    result = submit_semaphore_command(
        stream, &type, (struct semaphore_command){semaphore, count, settings.timeout_ns});
  return error_in(__func__, result);
}

mcclResult_t mcclStreamSignalSemaphore(mcclStream_t stream, mcclSemaphore_t semaphore,
                                       uint64_t count) {
  static const struct task_type type = {.run = run_signal, .end = end_signal, .is_instant = true};
  return error_in(__func__, submit_semaphore_command(
                                stream, &type, (struct semaphore_command){semaphore, count, 0}));
}
