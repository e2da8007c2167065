#include "mccl/cli/bench/sweep.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "mccl/cli/bench/report.h"
#include "mccl/cli/command.h"

enum { PAGE_BYTES = 4096 };

struct sweep {
  const struct options *options;
  struct bench_call call;
  struct pattern pattern;
  void *input, *output;
  struct report report; /* on rank 0 */
  uint64_t wrong;
};

static bool succeeded(const struct sweep *sweep, mcclResult_t result) {
  if (result == mcclSuccess) return true;
  if (!sweep->call.comm) return command_error("%s", mcclGetLastError(NULL));
  return command_error("on rank %d, %s", sweep->call.rank, mcclGetLastError(sweep->call.comm));
}

static bool measure_placement(struct sweep *sweep, bool in_place, struct measurement *measurement) {
  call_set_buffers(&sweep->call, in_place, sweep->input, sweep->output,
                   (size_t)sweep->pattern.type->bytes);
  mcclResult_t result = measure(sweep->options, &sweep->call, &sweep->pattern, measurement);
  sweep->wrong += measurement->wrong;
  return succeeded(sweep, result);
}

static bool measure_size(struct sweep *sweep, size_t bytes) {
  const struct pattern *pattern = &sweep->pattern;
  size_t element_bytes = (size_t)pattern->type->bytes;
  struct row row = {.bytes = call_set_size(&sweep->call, bytes / element_bytes) * element_bytes,
                    .type = pattern->type->name,
                    .reduction = pattern->reduction ? pattern->reduction->name : "none",
                    .root = sweep->call.root};
  row.count = sweep->call.count;
  if (!measure_placement(sweep, false, &row.out_of_place)) return false;
  if (!(sweep->call.operation->traits & NO_IN_PLACE) &&
      !measure_placement(sweep, true, &row.in_place))
    return false;
  if (sweep->call.rank == 0) report_row(&sweep->report, &row);
  return true;
}

static size_t next_size(const struct options *options, size_t bytes) {
  if (options->step_bytes) return bytes + options->step_bytes;
  return MAX(bytes * (size_t)options->step_factor, 1);
}

static bool sweep_sizes(struct sweep *sweep, int root) {
  const struct options *options = sweep->options;
  sweep->call.root = root;
  for (size_t size = options->min_bytes; size <= options->max_bytes;
       size = next_size(options, size))
    if (!measure_size(sweep, size)) return false;
  return true;
}

static bool sweep_roots(struct sweep *sweep) {
  if (!(sweep->call.operation->traits & (FROM_ROOT | TO_ROOT))) return sweep_sizes(sweep, -1);
  if (sweep->options->root != EVERY_ROOT) return sweep_sizes(sweep, sweep->options->root);
  for (int root = 0; root < sweep->call.ranks; root++)
    if (!sweep_sizes(sweep, root)) return false;
  return true;
}

static bool sweep_scaled_sum(struct sweep *sweep) {
  struct bench_call *call = &sweep->call;
  const struct element_type *type = sweep->pattern.type;
  union element scalar;
  element_store(type, &scalar, 0, element_encode(type, pattern_scale(call->rank)));
  return succeeded(sweep, mcclRedOpCreatePreMulSum(&call->op, &scalar, call->type,
                                                   mcclScalarHostImmediate, call->comm)) &&
         sweep_roots(sweep) && succeeded(sweep, mcclRedOpDestroy(call->op, call->comm));
}

static bool sweep_reductions(struct sweep *sweep) {
  if (!(sweep->call.operation->traits & REDUCES)) return sweep_roots(sweep);
  for (const struct reduction *reduction = reductions; reduction->name; reduction++) {
    if (!options_want_reduction(sweep->options, sweep->pattern.type, reduction)) continue;
    sweep->pattern.reduction = reduction;
    sweep->call.op = reduction->id;
    if (!(reduction->scaled ? sweep_scaled_sum(sweep) : sweep_roots(sweep))) return false;
  }
  return true;
}

static bool sweep_types(struct sweep *sweep) {
  for (const struct element_type *type = element_types; type->name; type++) {
    if (!options_want_type(sweep->options, type)) continue;
    sweep->pattern.type = type;
    sweep->call.type = type->id;
    if (!sweep_reductions(sweep)) return false;
  }
  return true;
}

static bool join(struct sweep *sweep) {
  struct bench_call *call = &sweep->call;
  if (!succeeded(sweep, mcclCommInitFromEnv(&call->comm, NULL))) return false;
  mcclCommUserRank(call->comm, &call->rank);
  mcclCommCount(call->comm, &call->ranks);
  sweep->pattern.ranks = call->ranks;
  return true;
}

/* The pages are touched now, so that no timed call takes a page fault. */
static bool allocate(const struct sweep *sweep, void **buffer) {
  size_t bytes = roundup(sweep->options->max_bytes + 1, PAGE_BYTES);
  if (!sweep->options->library_memory)
    *buffer = aligned_alloc(PAGE_BYTES, bytes);
  else if (!succeeded(sweep, mcclMemAlloc(buffer, bytes)))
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
static bool prepare(struct sweep *sweep) {
  const struct bench_call *call = &sweep->call;
  int ready = allocate(sweep, &sweep->input) && allocate(sweep, &sweep->output) &&
              (call->rank != 0 || report_open(&sweep->report, sweep->options, call->ranks));
  return succeeded(sweep, mcclAllReduce(&ready, &ready, 1, mcclInt, mcclMin, call->comm, NULL)) &&
         ready;
}

static bool finish(struct sweep *sweep) {
  if (sweep->call.rank != 0) return true;
  return report_finish(&sweep->report, sweep->wrong) &&
         (!sweep->wrong || command_error("%" PRIu64 " elements were wrong", sweep->wrong));
}

int sweep(const struct options *options) {
  static struct sweep sweep;
  sweep.options = options;
  sweep.call.operation = options->operation;
  sweep.call.wire = options->wire;
  sweep.pattern.wire = options->wire ? &options->wire_info : NULL;
  bool passed = join(&sweep) && prepare(&sweep) && sweep_types(&sweep) && finish(&sweep);
  if (sweep.call.comm) mcclCommDestroy(sweep.call.comm);
  report_close(&sweep.report);
  release(&sweep, sweep.input);
  release(&sweep, sweep.output);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
