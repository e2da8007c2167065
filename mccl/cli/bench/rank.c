#include "mccl/cli/bench/rank.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <uv.h>

#include "mccl/cli/bench/sweep.h"
#include "mccl/cli/command.h"

enum { PAGE_BYTES = 4096 };

static mcclResult_t repeat(const struct options *options, const struct bench_call *call,
                           int iterations) {
  mcclResult_t result = mcclSuccess;
  for (int i = 0; i < iterations && result == mcclSuccess; i++)
    result = measure_iteration(options, call);
  return result;
}

static mcclResult_t time_calls(const struct options *options, const struct bench_call *call,
                               double *seconds) {
  mcclResult_t result = repeat(options, call, options->warmups);
  if (result == mcclSuccess) result = mcclBarrier(call->comm, NULL);
  if (result != mcclSuccess) return result;

  uint64_t start_ns = uv_hrtime();
  result = repeat(options, call, options->iterations);
  *seconds =
      (double)(uv_hrtime() - start_ns) * 1e-9 / options->iterations / options->calls_per_group;
  if (result != mcclSuccess) return result;

  static const mcclRedOp_t operators[] = {
      [AVERAGE_MEAN] = mcclAvg, [AVERAGE_MIN] = mcclMin, [AVERAGE_MAX] = mcclMax};
  if (options->average == AVERAGE_RANK_0)
    return mcclBcast(seconds, 1, mcclFloat64, 0, call->comm, NULL);
  return mcclAllReduce(seconds, seconds, 1, mcclFloat64, operators[options->average], call->comm,
                       NULL);
}

static mcclResult_t measure(struct sweep *sweep, struct measurement *measurement) {
  const struct bench_call *call = &sweep->call;
  *measurement = (struct measurement){0};
  pattern_fill(&sweep->pattern, call_input(call), call->send);
  mcclResult_t result = time_calls(sweep->options, call, &measurement->seconds);
  if (result == mcclSuccess)
    result = measure_wrong(sweep->options, call, &sweep->pattern, &measurement->wrong);
  if (result != mcclSuccess) return result;
  return mcclAllReduce(&measurement->wrong, &measurement->wrong, 1, mcclUint64, mcclSum, call->comm,
                       NULL);
}

/* The pages are touched now, so that no timed call takes a page fault. */
static bool allocate(const struct sweep *sweep, void **buffer) {
  size_t bytes = roundup(sweep->options->max_bytes + 1, PAGE_BYTES);
  if (!sweep->options->library_memory)
    *buffer = aligned_alloc(PAGE_BYTES, bytes);
  else if (!sweep_succeeded(sweep, mcclMemAlloc(buffer, bytes)))
    return false;
  if (!*buffer) return command_error("cannot allocate %zu bytes: lower -e", bytes);
  memset(*buffer, 1, bytes);
  return true;
}

static void release(const struct sweep *sweep, void *buffer) {
  if (buffer && sweep->options->library_memory)
    mcclMemFree(buffer);
  else
    free(buffer);
}

/* A rank that fails here prints the cause. The others learn of it and exit silently. */
static bool prepare(struct sweep *sweep, struct report *report) {
  int rank, ranks;
  mcclCommUserRank(sweep->comm, &rank);
  mcclCommCount(sweep->comm, &ranks);
  if (rank == 0) sweep->report = report;
  int ready = allocate(sweep, &sweep->input) && allocate(sweep, &sweep->output) &&
              (rank != 0 || report_open(report, sweep->options, ranks, NULL));
  return sweep_succeeded(sweep,
                         mcclAllReduce(&ready, &ready, 1, mcclInt, mcclMin, sweep->comm, NULL)) &&
         ready;
}

int rank_run(const struct options *options) {
  static struct sweep sweep;
  static struct report report;
  sweep.options = options;
  sweep.measure = measure;
  bool passed = sweep_succeeded(&sweep, mcclCommInitFromEnv(&sweep.comm, NULL)) &&
                prepare(&sweep, &report) && sweep_run(&sweep);
  if (sweep.comm) mcclCommDestroy(sweep.comm);
  report_close(&report);
  release(&sweep, sweep.input);
  release(&sweep, sweep.output);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
