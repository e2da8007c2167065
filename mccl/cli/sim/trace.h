/* The ranks' calls on virtual time, in the format of MCCL_TRACE. */
#ifndef MCCL_CLI_SIM_TRACE_H
#define MCCL_CLI_SIM_TRACE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* A zeroed trace takes events and writes nothing. */
struct sim_trace {
  const char *path;
  FILE *file;
};

struct sim_span {
  int rank;
  const char *category, *name; /* this program's own words */
  uint64_t start_ns, end_ns;
  uint64_t bytes, messages;
};

/* These two return false after printing an error. `simulation` must need no quoting in JSON. */
bool sim_trace_open(struct sim_trace *trace, const char *path, int ranks, const char *simulation);
bool sim_trace_close(struct sim_trace *trace);

void sim_trace_add(const struct sim_trace *trace, const struct sim_span *span);

#endif
