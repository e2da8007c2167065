/* The public calls that report what ranks are doing. */
#include <unistd.h>

#include "mccl/base/arguments.h"
#include "mccl/comm/comm.h"
#include "mccl/comm/status.h"
#include "mccl/observe/discovery.h"

mcclResult_t mcclCommGetStatus(mcclComm_t comm, mcclStatus_t *status) {
  if (!status) return error_in(__func__, refuse_null("status"));
  mcclResult_t result = comm_check(comm);
  if (result == mcclSuccess && status->size < BYTES_THROUGH(mcclStatus_t, recentCalls))
    result = error_raise(mcclInvalidArgument, "status must start as MCCL_STATUS_INITIALIZER");
  if (result != mcclSuccess) return error_in(__func__, result);
  bool has_paths = status->size >= offsetof(mcclStatus_t, paths) + sizeof(mcclPathStatus_t *);
  mcclStatus_t own;
  progress_lock(&comm->progress);
  status_publish(&comm->watchdog, true);
  page_describe(comm->recorder.page, &own, has_paths ? status->paths : NULL);
  progress_unlock(&comm->progress);
  own.pid = getpid();
  sized_struct_fill(status, &own, sizeof own);
  return mcclSuccess;
}

mcclResult_t mcclVisitRanks(void (*visit)(const mcclStatus_t *status, void *context),
                            void *context) {
  return error_in(__func__, visit ? discovery_visit(visit, context) : refuse_null("visit"));
}
