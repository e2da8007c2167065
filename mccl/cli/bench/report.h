/* The table and the JSON, which rank 0 writes. */
#ifndef MCCL_CLI_BENCH_REPORT_H
#define MCCL_CLI_BENCH_REPORT_H

#include <stdio.h>

#include "mccl/cli/bench/measure.h"

struct row {
  size_t bytes, count;
  const char *type, *reduction;
  int root; /* -1 if the operation has none */
  struct measurement out_of_place, in_place;
};

struct report {
  const struct options *options;
  int ranks;
  const char *simulation; /* what is simulated; NULL in a real job */
  bool table;
  FILE *json; /* buffers the text, so that a failed run leaves an earlier file intact */
  char *json_text;
  size_t json_bytes;
  size_t rows, measurements;
  double bus_bandwidth_sum;
  uint64_t most_messages;
};

/* Both return false after printing an error. Close the report in any case. */
bool report_open(struct report *report, const struct options *options, int ranks,
                 const char *simulation);
bool report_finish(struct report *report, uint64_t wrong);

void report_row(struct report *report, const struct row *row);
void report_close(struct report *report);

#endif
