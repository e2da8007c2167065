#include "mccl/observe/recorder.h"

#include <stdio.h>
#include <string.h>

#include "mccl/base/log.h"
#include "mccl/observe/trace.h"
#include "transport/os/clock.h"

mcclResult_t recorder_open(struct recorder *recorder, const struct recorder_options *options) {
  struct page *page = page_file_take(options->file);
  if (!page) return error_no_memory();
  *recorder = (struct recorder){.page = page, .file = options->file};
  page->id = options->id;
  snprintf(page->name, sizeof page->name, "%s", options->name);
  page->rank = options->rank;
  page->ranks = options->ranks;
  if (options->trace_path[0]) recorder->track = trace_add_track(options->trace_path, page);
  return mcclSuccess;
}

void recorder_close(struct recorder *recorder) {
  if (recorder->page) recorder->page->ranks = 0;
  if (recorder->track) trace_flush();
}

void recorder_free(struct recorder *recorder) {
  if (recorder->page) page_file_return(recorder->file, recorder->page);
}

struct recorded_call recorder_note_start(struct recorder *recorder,
                                         const struct call_record *record) {
  struct page *page = recorder->page;
  page->recent[page->calls % RECORDED_CALLS] = *record;
  return (struct recorded_call){++page->calls, recorder->track ? clock_now_ns() : 0};
}

void recorder_note_finish(struct recorder *recorder, struct recorded_call call,
                          const struct call_record *record, size_t payload_bytes,
                          const char *failure) {
  if (call.number == 0) return;
  struct page *page = recorder->page;
  if (!failure) page->payload_bytes += payload_bytes;
  page->waiting_since_ns = 0;
  if (page->calls - call.number < RECORDED_CALLS)
    page->recent[(call.number - 1) % RECORDED_CALLS].state = failure ? CALL_FAILED : CALL_FINISHED;
  if (recorder->track) trace_call(recorder->track, record, call.started_ns, payload_bytes, failure);
}

void recorder_set_peers(struct recorder *recorder, struct peer_counts peers) {
  recorder->page->peers = peers;
}

static void publish_failure(struct recorder *recorder, const struct error *failure) {
  struct page *page = recorder->page;
  page->dead_rank = failure->is_death ? failure->dead_rank : -1;
  snprintf(page->failure, sizeof page->failure, "%s", failure->text);
  /* The failure ends every call, although the thread that drives one may not have noticed yet. */
  for (uint64_t i = 0; i < page->calls && i < RECORDED_CALLS; i++)
    if (page->recent[i].state == CALL_RUNNING) page->recent[i].state = CALL_FAILED;
  mcclStatus_t status;
  page_describe(page, &status, NULL);
  char *rest = NULL;
  for (char *line = strtok_r(status.recentCalls, "\n", &rest); line;
       line = strtok_r(NULL, "\n", &rest))
    log_line(LOG_LEVEL_WARN, "rank %d: recent call: %s", page->rank, line);
}

void recorder_publish(struct recorder *recorder, const struct status_snapshot *snapshot) {
  struct page *page = recorder->page;
  if (snapshot->network) page->network = *snapshot->network;
  if (snapshot->paths) page->paths = *snapshot->paths;
  if (snapshot->waiting_since_ns) {
    page->stalled = snapshot->stalled;
    page->waits_for = snapshot->waits_for;
  }
  page->waiting_since_ns = snapshot->waiting_since_ns;
  if (snapshot->failure && !page->failure[0]) publish_failure(recorder, snapshot->failure);
  /* A job that hangs or has failed is likely to be killed, which would lose the buffered events. */
  if (recorder->track && (snapshot->waiting_since_ns || snapshot->failure)) trace_flush();
}
