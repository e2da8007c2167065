/* This process's events for MCCL_TRACE. Any thread may call.
 *
 * The first communicator that names a file starts the trace, and it lasts until the process ends.
 * Each event ends when it is reported. */
#ifndef MCCL_OBSERVE_TRACE_H
#define MCCL_OBSERVE_TRACE_H

#include "mccl/observe/page.h"

/* Gives a communicator a track, and returns its number. If the trace cannot be started, it says so
 * once in the log and returns 0. */
int trace_add_track(const char *path, const struct page *communicator);

/* `failure` is NULL if it succeeded. */
void trace_call(int track, const struct call_record *record, uint64_t start_ns, size_t bytes,
                const char *failure);

/* For what a thread does itself. The first gives 0 if there is no trace, and then the second does
 * nothing. `category` and `name` are the library's own words. */
uint64_t trace_begin_span(void);
void trace_end_span(uint64_t start_ns, const char *category, const char *name);

void trace_flush(void);

#endif
