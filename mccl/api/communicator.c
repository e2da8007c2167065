/* The public calls that ask about a communicator, or end it. */
#include "mccl/base/arguments.h"
#include "mccl/base/process.h"
#include "mccl/comm/comm.h"
#include "mccl/comm/driver.h"
#include "mccl/stream/group.h"

mcclResult_t mcclGetVersion(int *version) {
  if (!version) return error_in(__func__, refuse_null("version"));
  *version = MCCL_VERSION_CODE;
  return mcclSuccess;
}

const char *mcclGetLastError(mcclComm_t comm) {
  if (!error_message()[0] && comm && health_has_failed(&comm->health))
    error_rethrow(&comm->health.failure);
  return error_message();
}

static mcclResult_t check_query(mcclComm_t comm, const void *answer, const char *name) {
  mcclResult_t result = comm_check(comm);
  return result == mcclSuccess && !answer ? refuse_null(name) : result;
}

mcclResult_t mcclCommCount(mcclComm_t comm, int *count) {
  mcclResult_t result = check_query(comm, count, "count");
  if (result == mcclSuccess) *count = comm->ranks;
  return error_in(__func__, result);
}

mcclResult_t mcclCommUserRank(mcclComm_t comm, int *rank) {
  mcclResult_t result = check_query(comm, rank, "rank");
  if (result == mcclSuccess) *rank = comm->rank;
  return error_in(__func__, result);
}

mcclResult_t mcclCommGetAsyncError(mcclComm_t comm, mcclResult_t *asyncError) {
  mcclResult_t result = check_query(comm, asyncError, "asyncError");
  if (result == mcclSuccess)
    *asyncError =
        health_has_failed(&comm->health) ? error_rethrow(&comm->health.failure) : mcclSuccess;
  return error_in(__func__, result);
}

mcclResult_t mcclCommRegister(mcclComm_t comm, void *buff, size_t size, void **handle) {
  mcclResult_t result = check_query(comm, handle, "handle");
  if (result == mcclSuccess && !buff && size > 0) result = refuse_null("buff");
  if (result == mcclSuccess) *handle = buff;
  return error_in(__func__, result);
}

mcclResult_t mcclCommDeregister(mcclComm_t comm, void *handle) {
  (void)handle;
  return error_in(__func__, comm_check(comm));
}

mcclResult_t mcclCommGetTimeout(mcclComm_t comm, double *seconds) {
  mcclResult_t result = check_query(comm, seconds, "seconds");
  if (result == mcclSuccess) *seconds = (double)comm->health.timeout_ns / (double)NS_PER_S;
  return error_in(__func__, result);
}

mcclResult_t mcclCommSetTimeout(mcclComm_t comm, double seconds) {
  uint64_t timeout_ns = 0;
  mcclResult_t result = comm_check(comm);
  if (result == mcclSuccess) result = check_seconds("seconds", seconds, &timeout_ns);
  if (result == mcclSuccess)
    comm->health.timeout_ns = timeout_ns ? timeout_ns : comm->default_timeout_ns;
  return error_in(__func__, result);
}

mcclResult_t mcclCommSetWaitHook(mcclComm_t comm, void (*hook)(void *), void *argument) {
  mcclResult_t result = comm_check(comm);
  if (result != mcclSuccess) return error_in(__func__, result);
  progress_lock(&comm->progress);
  comm->progress.wait_hook = hook;
  comm->progress.wait_hook_argument = argument;
  progress_unlock(&comm->progress);
  return mcclSuccess;
}

static mcclResult_t check_endable(mcclComm_t comm) {
  mcclResult_t result = comm_check(comm);
  return result == mcclSuccess ? group_check_unrecorded(comm, NULL) : result;
}

mcclResult_t mcclCommFinalize(mcclComm_t comm) {
  if (!comm) return mcclSuccess;
  mcclResult_t result = check_endable(comm);
  if (result != mcclSuccess) return error_in(__func__, result);
  comm_ref(comm); /* Another thread may abort it meanwhile. */
  result = driver_drain(&comm->progress, true);
  comm_unref(comm);
  return error_in(__func__, result);
}

/* An abort may come while another thread waits in a destroy, so each of the two has a reference. */
static void end(mcclComm_t comm) {
  if (atomic_exchange(&comm->ended, true)) return;
  static const struct error closed = {
      .code = mcclRemoteError, .text = "the id is no longer valid: its communicator has ended"};
  growth_withdraw_id(&comm->growth, &closed);
  uint64_t linger_until_ns = clock_now_ns() + LINGER_NS;
  driver_linger(&comm->progress, linger_until_ns);
  process_remove_exit_hook(&comm->exit_hook);
  comm_close(comm, linger_until_ns);
  comm_unref(comm);
}

mcclResult_t mcclCommDestroy(mcclComm_t comm) {
  if (!comm) return mcclSuccess;
  mcclResult_t result = check_endable(comm);
  if (result != mcclSuccess) return error_in(__func__, result);
  comm_ref(comm);
  driver_drain(&comm->progress, true); /* calls that fail report that to their own callers */
  end(comm);
  comm_unref(comm);
  return mcclSuccess;
}

/* The caller's own latest error is often why it gives up, and must stay readable. */
static void give_up(mcclComm_t comm, const char *verb) {
  struct error before = error_capture(mcclInternalError);
  health_fail(&comm->health,
              error_raise(mcclRemoteError, "rank %d %s the communicator", comm->rank, verb));
  /* After this pass, no thread touches the caller's buffers. */
  progress_lock(&comm->progress);
  progress_pass(&comm->progress);
  progress_unlock(&comm->progress);
  error_rethrow(&before);
}

mcclResult_t mcclCommRevoke(mcclComm_t comm, int revokeFlags) {
  if (!comm) return mcclSuccess;
  mcclResult_t result = comm_check(comm);
  if (result == mcclSuccess && revokeFlags != MCCL_REVOKE_DEFAULT)
    result = error_raise(mcclInvalidArgument, "revokeFlags is %d, and must be 0", revokeFlags);
  if (result != mcclSuccess) return error_in(__func__, result);
  comm_ref(comm); /* a thread that this wakes may destroy it */
  give_up(comm, "revoked");
  comm_unref(comm);
  return mcclSuccess;
}

mcclResult_t mcclCommAbort(mcclComm_t comm) {
  if (!comm) return mcclSuccess;
  mcclResult_t result = comm_check(comm);
  if (result != mcclSuccess) return error_in(__func__, result);
  comm_ref(comm);
  give_up(comm, "aborted");
  end(comm);
  comm_unref(comm);
  return mcclSuccess;
}
