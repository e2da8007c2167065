#include "mccl/observe/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mccl/base/log.h"
#include "mccl/base/process.h"
#include "mccl/observe/trace.h"
#include "transport/os/clock.h"
#include "transport/os/fork_guard.h"

static void *map_shared_page(int descriptor) {
  if (descriptor < 0 || !process_allows_file_of(sizeof(struct page)) ||
      TEMP_FAILURE_RETRY(fallocate(descriptor, 0, 0, sizeof(struct page))) != 0)
    return MAP_FAILED;
  return mmap(NULL, sizeof(struct page), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
}

/* Where the page cannot be shared, a private one still serves mcclCommGetStatus. */
static mcclResult_t make_page(struct recorder *recorder) {
  int descriptor = fork_guard_own(memfd_create(PAGE_NAME, MFD_CLOEXEC));
  void *page = map_shared_page(descriptor);
  if (page == MAP_FAILED) {
    struct error_text reason;
    error_text_from_errno(&reason, "share the status page");
    log_line(LOG_LEVEL_WARN, "`mccl smi` will not show this rank: %s", reason.text);
    fork_guard_close(descriptor);
    descriptor = -1;
    page =
        mmap(NULL, sizeof(struct page), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
  if (page == MAP_FAILED) return error_no_memory();
  *recorder = (struct recorder){.page = page, .descriptor = descriptor};
  return mcclSuccess;
}

mcclResult_t recorder_open(struct recorder *recorder, const struct recorder_options *options) {
  mcclResult_t result = make_page(recorder);
  if (result != mcclSuccess) return result;
  struct page *page = recorder->page;
  page->id = options->id;
  snprintf(page->name, sizeof page->name, "%s", options->name);
  page->rank = options->rank;
  page->ranks = options->ranks;
  if (options->trace_path[0]) recorder->track = trace_add_track(options->trace_path, page);
  return mcclSuccess;
}

void recorder_close(struct recorder *recorder) {
  if (recorder->page) fork_guard_close(recorder->descriptor);
  if (recorder->track) trace_flush();
}

void recorder_free(struct recorder *recorder) {
  if (recorder->page) munmap(recorder->page, sizeof *recorder->page);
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

void recorder_count_peer(struct recorder *recorder, const char *kind) {
  struct page *page = recorder->page;
  page->shm_peers += strcmp(kind, "shm") == 0;
  page->udp_peers += strcmp(kind, "udp") == 0;
  page->verbs_peers += strcmp(kind, "verbs") == 0;
}

static void publish_failure(struct recorder *recorder, const struct error *failure) {
  struct page *page = recorder->page;
  page->dead_rank = failure->is_death ? failure->dead_rank : -1;
  snprintf(page->failure, sizeof page->failure, "%s", failure->text);
  /* The failure ends every call, although the thread that drives one may not have noticed yet. */
  for (uint64_t i = 0; i < page->calls && i < RECORDED_CALLS; i++)
    if (page->recent[i].state == CALL_RUNNING) page->recent[i].state = CALL_FAILED;
  mcclStatus_t status;
  page_describe(page, &status);
  char *rest = NULL;
  for (char *line = strtok_r(status.recentCalls, "\n", &rest); line;
       line = strtok_r(NULL, "\n", &rest))
    log_line(LOG_LEVEL_WARN, "rank %d: recent call: %s", page->rank, line);
}

void recorder_publish(struct recorder *recorder, const struct status_snapshot *snapshot) {
  struct page *page = recorder->page;
  if (snapshot->network) page->network = *snapshot->network;
  if (snapshot->waiting_since_ns) {
    page->stalled = snapshot->stalled;
    page->waits_for = snapshot->waits_for;
  }
  page->waiting_since_ns = snapshot->waiting_since_ns;
  if (snapshot->failure && !page->failure[0]) publish_failure(recorder, snapshot->failure);
  /* A job that hangs or has failed is likely to be killed, which would lose the buffered events. */
  if (recorder->track && (snapshot->waiting_since_ns || snapshot->failure)) trace_flush();
}
