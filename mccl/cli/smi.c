#include <mccl_status.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "mccl/cli/command.h"
#include "mccl/cli/smi_report.h"

static const char usage[] =
    "usage: mccl smi [--calls] [--json] [--watch]\n\n"
    "Shows what this user's ranks on this host are doing, also when they are stuck or stopped.\n\n"
    "  -c, --calls   also list each rank's latest calls\n"
    "  -j, --json    print a JSON object instead, on one line\n"
    "  -w, --watch   refresh every second, until interrupted\n";

/* A rate is the difference between two samples, taken this far apart. */
enum { FIRST_INTERVAL_US = 200000, WATCH_INTERVAL_US = 1000000 };

struct sample {
  struct smi_row *rows;
  size_t count;
  double time;
  bool incomplete;
};

static void add_row(const mcclStatus_t *status, void *context) {
  struct sample *sample = context;
  struct smi_row *rows = realloc(sample->rows, (sample->count + 1) * sizeof *rows);
  sample->incomplete |= !rows;
  if (!rows) return;
  struct smi_row *row = &rows[sample->count++];
  *row = (struct smi_row){.status = *status};
  for (int i = 0; i < status->pathCount; i++) row->paths[i] = status->paths[i];
  sample->rows = rows;
}

static int by_communicator_and_rank(const void *a, const void *b) {
  const mcclStatus_t *left = &((const struct smi_row *)a)->status;
  const mcclStatus_t *right = &((const struct smi_row *)b)->status;
  if (left->id != right->id) return left->id < right->id ? -1 : 1;
  return (left->rank > right->rank) - (left->rank < right->rank);
}

static bool take_sample(struct sample *sample) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *sample = (struct sample){.time = (double)now.tv_sec + (double)now.tv_nsec * 1e-9};
  if (mcclVisitRanks(add_row, sample) != mcclSuccess)
    return command_error("%s", mcclGetLastError(NULL));
  if (sample->rows)
    qsort(sample->rows, sample->count, sizeof *sample->rows, by_communicator_and_rank);
  return !sample->incomplete || command_error("out of memory");
}

static void compute_rates(struct sample *sample, const struct sample *earlier) {
  double seconds = sample->time - earlier->time;
  for (size_t i = 0; i < sample->count && earlier->rows; i++) {
    struct smi_row *row = &sample->rows[i];
    const struct smi_row *old =
        bsearch(row, earlier->rows, earlier->count, sizeof *row, by_communicator_and_rank);
    if (!old) continue;
    row->calls_per_s = (double)(row->status.calls - old->status.calls) / seconds;
    row->payload_per_s = (double)(row->status.payloadBytes - old->status.payloadBytes) / seconds;
    row->sent_per_s = (double)(row->status.bytesSent - old->status.bytesSent) / seconds;
    row->received_per_s = (double)(row->status.bytesReceived - old->status.bytesReceived) / seconds;
  }
}

static bool show(bool json, bool with_calls, bool watch) {
  struct sample sample;
  bool ok = take_sample(&sample);
  for (useconds_t interval = sample.count ? FIRST_INTERVAL_US : 0; ok;
       interval = WATCH_INTERVAL_US) {
    usleep(interval);
    struct sample earlier = sample;
    ok = take_sample(&sample);
    compute_rates(&sample, &earlier);
    free(earlier.rows);
    if (!ok) break;
    if (watch && !json) fputs(isatty(STDOUT_FILENO) ? "\033[H\033[2J" : "\n", stdout);
    if (json)
      smi_print_json(sample.rows, sample.count);
    else
      smi_print_table(sample.rows, sample.count, with_calls);
    if (!watch || fflush(stdout) != 0) break;
  }
  free(sample.rows);
  return ok;
}

int smi_main(int argc, char **argv) {
  static const struct option options[] = {{"calls", no_argument, NULL, 'c'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"watch", no_argument, NULL, 'w'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
  bool json = false;
  bool with_calls = false;
  bool watch = false;
  for (int option; (option = command_next_option(argc, argv, options, false)) != -1;) {
    switch (option) {
    case 'c': with_calls = true; break;
    case 'j': json = true; break;
    case 'w': watch = true; break;
    case 'h': fputs(usage, stdout); return EXIT_SUCCESS;
    default: return EXIT_USAGE;
    }
  }
  if (optind != argc) {
    fputs(usage, stderr);
    return EXIT_USAGE;
  }
  return show(json, with_calls, watch) ? EXIT_SUCCESS : EXIT_FAILURE;
}
