/* The public calls that make streams, wait for them, and open and close groups. */
#include "mccl/base/arguments.h"
#include "mccl/stream/group.h"
#include "mccl/stream/stream.h"
#include "transport/os/clock.h"

static mcclResult_t check_waitable(mcclStream_t stream) {
  mcclResult_t result = group_check_unrecorded(NULL, &stream);
  return result == mcclSuccess && stream ? stream_check_waitable(stream) : result;
}

mcclResult_t mcclStreamCreate(mcclStream_t *stream) {
  if (!stream) return error_in(__func__, refuse_null("stream"));
  *stream = stream_create();
  return *stream ? mcclSuccess : error_in(__func__, error_no_memory());
}

mcclResult_t mcclStreamSynchronize(mcclStream_t stream) {
  mcclResult_t result = check_waitable(stream);
  if (result != mcclSuccess || !stream) return error_in(__func__, result);
  return stream_wait(stream, NEVER_NS, true);
}

mcclResult_t mcclStreamWait(mcclStream_t stream, double seconds) {
  uint64_t timeout_ns = 0;
  mcclResult_t result = check_waitable(stream);
  if (result == mcclSuccess) result = check_seconds("seconds", seconds, &timeout_ns);
  if (result != mcclSuccess || !stream) return error_in(__func__, result);
  return stream_wait(stream, timeout_ns ? clock_now_ns() + timeout_ns : 0, false);
}

mcclResult_t mcclStreamQuery(mcclStream_t stream) { return mcclStreamWait(stream, 0); }

mcclResult_t mcclStreamSuspendTimeout(mcclStream_t stream, int suspended) {
  if (!stream) return error_in(__func__, refuse_null("stream"));
  stream_suspend_timeout(stream, suspended != 0);
  return mcclSuccess;
}

mcclResult_t mcclStreamDestroy(mcclStream_t stream) {
  if (!stream) return mcclSuccess;
  mcclResult_t result = check_waitable(stream);
  if (result != mcclSuccess) return error_in(__func__, result);
  result = stream_wait(stream, NEVER_NS, true);
  stream_destroy(stream);
  return result;
}

mcclResult_t mcclGroupStart(void) {
  group_start();
  return mcclSuccess;
}

mcclResult_t mcclGroupEnd(void) { return group_end(); }
