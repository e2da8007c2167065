#include "mccl/observe/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mccl/base/arguments.h"
#include "mccl/comm/comm.h"
#include "mccl/observe/trace.h"
#include "transport/os/fork_guard.h"

static mcclResult_t make_page(struct recorder *recorder) {
  fork_guard_hold();
  int descriptor = fork_guard_own(memfd_create(PAGE_NAME, MFD_CLOEXEC));
  fork_guard_release();
  void *page = MAP_FAILED;
  if (descriptor >= 0 && TEMP_FAILURE_RETRY(fallocate(descriptor, 0, 0, sizeof(struct page))) == 0)
    page = mmap(NULL, sizeof(struct page), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (page == MAP_FAILED) {
    mcclResult_t result = error_from_errno("make the status page");
    fork_guard_close(descriptor);
    return result;
  }
  *recorder = (struct recorder){.page = page, .descriptor = descriptor};
  return mcclSuccess;
}

mcclResult_t recorder_open(struct mcclComm *comm, const struct membership *membership) {
  struct recorder *recorder = &comm->recorder;
  mcclResult_t result = make_page(recorder);
  if (result != mcclSuccess) return result;
  struct page *page = recorder->page;
  keys_expand(&page->id, sizeof page->id, &membership->secret, "mccl public name", NULL, 0);
  memcpy(page->name, comm->config.name, sizeof page->name);
  page->rank = comm->rank;
  page->ranks = comm->ranks;
  if (!comm->settings.trace[0]) return mcclSuccess;
  return trace_add_track(comm->settings.trace, comm->rank, comm->ranks, comm->config.name,
                         &recorder->track);
}

void recorder_close(struct recorder *recorder) {
  if (recorder->page) fork_guard_close(recorder->descriptor);
  if (recorder->track) trace_flush();
}

void recorder_free(struct recorder *recorder) {
  if (recorder->page) munmap(recorder->page, sizeof *recorder->page);
}

void recorder_note_start(struct recorder *recorder, struct operation *operation) {
  struct page *page = recorder->page;
  operation_record(operation, &page->recent[page->calls % RECORDED_CALLS]);
  operation->record_number = ++page->calls;
  if (recorder->track) operation->started_ns = clock_now_ns();
}

static size_t payload_bytes(const struct operation *operation) {
  if (operation->is_transfer) return operation->transfer.bytes;
  const struct call *call = &operation->call;
  if (call->uneven_blocks) return call->uneven_bytes;
  return (call->input.total > call->output.total ? call->input.total : call->output.total) *
         call->element_bytes;
}

void recorder_note_finish(struct recorder *recorder, const struct operation *operation) {
  if (operation->record_number == 0) return;
  struct page *page = recorder->page;
  bool failed = operation->result != mcclSuccess;
  if (!failed) page->payload_bytes += payload_bytes(operation);
  page->waiting_since_ns = 0;
  if (page->calls - operation->record_number < RECORDED_CALLS)
    page->recent[(operation->record_number - 1) % RECORDED_CALLS].state =
        failed ? CALL_FAILED : CALL_FINISHED;
  if (!recorder->track) return;
  struct call_record record;
  operation_record(operation, &record);
  trace_call(recorder->track, &record, operation->started_ns, payload_bytes(operation),
             failed ? operation->comm->failure.text : NULL);
}

void recorder_count_peers(struct mcclComm *comm) {
  struct page *page = comm->recorder.page;
  for_each_peer(peer, &comm->transports.topology) {
    if (!transports_is_remote(&comm->transports, peer))
      page->shm_peers++;
    else if (strcmp(network_kind_name(comm->transports.network, peer), "verbs") == 0)
      page->verbs_peers++;
    else
      page->udp_peers++;
  }
}

static void publish_failure(struct mcclComm *comm) {
  struct page *page = comm->recorder.page;
  page->waiting_since_ns = 0;
  if (page->failure[0] || comm->closed) return;
  memcpy(page->failure, comm->failure.text, sizeof page->failure);
  mcclStatus_t status;
  page_describe(page, &status);
  char *rest = NULL;
  for (char *line = strtok_r(status.recentCalls, "\n", &rest); line;
       line = strtok_r(NULL, "\n", &rest))
    log_line(LOG_LEVEL_WARN, "rank %d: recent call: %s", comm->rank, line);
  if (comm->recorder.track) trace_flush();
}

void recorder_refresh(struct mcclComm *comm) {
  struct page *page = comm->recorder.page;
  if (comm->transports.network) page->network = network_read_counters(comm->transports.network);
  if (comm_has_failed(comm)) {
    publish_failure(comm);
    return;
  }
  const struct operation *operation = TAILQ_FIRST(&comm->collectives);
  if (!comm->running || operation->stall.for_ns == 0) operation = TAILQ_FIRST(&comm->transfers);
  if (!operation || operation->stall.for_ns == 0) {
    page->waiting_since_ns = 0;
    return;
  }
  operation_record(operation, &page->stalled);
  if (comm->recorder.track) trace_flush(); /* a job that hangs is likely to be killed */
  page->waits_for = watchdog_awaited(comm, operation);
  page->waiting_since_ns = comm->watchdog.checked_ns - operation->stall.for_ns;
}

mcclResult_t mcclCommGetStatus(mcclComm_t comm, mcclStatus_t *status) {
  mcclResult_t result = status ? comm_check(comm) : refuse_null("status");
  if (result == mcclSuccess && status->size < BYTES_THROUGH(mcclStatus_t, recentCalls))
    result = error_raise(mcclInvalidArgument, "status must start as MCCL_STATUS_INITIALIZER");
  if (result != mcclSuccess) return error_in(__func__, result);
  mcclStatus_t own;
  comm_lock(comm);
  recorder_refresh(comm);
  page_describe(comm->recorder.page, &own);
  comm_unlock(comm);
  own.pid = getpid();
  sized_struct_fill(status, &own, sizeof own);
  return mcclSuccess;
}
