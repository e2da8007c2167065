/* Keeps a communicator's status page and its track in the trace. Needs the communicator's lock. */
#ifndef MCCL_OBSERVE_RECORDER_H
#define MCCL_OBSERVE_RECORDER_H

#include "mccl/observe/page_file.h"

struct recorder {
  struct page *page;
  struct page_file *file;
  int track; /* in the trace; 0 if no trace is being written */
};

struct recorder_options {
  struct page_file *file; /* It must outlive the recorder. */
  uint64_t id;
  int rank, ranks;
  const char *name;
  const char *trace_path; /* empty for no trace */
};

/* Fails only for lack of memory: a job never depends on being observed. A zeroed recorder may be
 * closed and freed. */
mcclResult_t recorder_open(struct recorder *recorder, const struct recorder_options *options);
/* Hides the page from other processes. */
void recorder_close(struct recorder *recorder);
void recorder_free(struct recorder *recorder);

/* What the recorder needs to remember between the start of a call and its end. */
struct recorded_call {
  uint64_t number; /* 0 if the call has not started */
  uint64_t started_ns;
};

/* Neither makes a system call or reads a clock, unless a trace is being written. `failure` is NULL
 * if the call succeeded. */
struct recorded_call recorder_note_start(struct recorder *recorder,
                                         const struct call_record *record);
void recorder_note_finish(struct recorder *recorder, struct recorded_call call,
                          const struct call_record *record, size_t payload_bytes,
                          const char *failure);

void recorder_set_peers(struct recorder *recorder, struct peer_counts peers);

/* The part of the page that changes without a call starting or ending. */
struct status_snapshot {
  const struct network_counters *network; /* NULL if there is no network */
  const struct path_list *paths;          /* likewise */
  const struct error *failure;            /* NULL unless the communicator has failed */
  uint64_t waiting_since_ns;              /* 0 unless `stalled` is making no progress */
  struct call_record stalled;
  int waits_for;
};

void recorder_publish(struct recorder *recorder, const struct status_snapshot *snapshot);

#endif
