/* A trace in the JSON Trace Event Format, to which many processes add. After each addition it is a
 * whole JSON document, so that a job that is killed leaves one that opens.
 *
 * One thread at a time may call. The file stays open until the process ends. */
#ifndef MCCL_OBSERVE_TRACE_FILE_H
#define MCCL_OBSERVE_TRACE_FILE_H

#include <stddef.h>
#include <stdint.h>

#include "transport/os/error_text.h"

struct trace_file {
  int descriptor;
  int64_t shift_ns; /* from the monotonic clock to the trace's time */
  /* The "pid" of this process's events, since real pids repeat from host to host. It is the rank
   * plus one in the communicator that started the file. Other processes count on from 2^24. */
  int process;
};

/* Joins the trace that other processes have open at `path`, or else starts it anew. A file that is
 * not a trace is refused, and left as it is. */
bool trace_file_open(struct trace_file *file, const char *path, uint64_t communicator, int rank,
                     struct error_text *cause);

/* Each event in `events` starts with a comma. If the disk is full, the file stays as it was. */
bool trace_file_add(struct trace_file *file, const char *events, size_t bytes,
                    struct error_text *cause);

#endif
