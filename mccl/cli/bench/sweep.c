#include "mccl/cli/bench/sweep.h"

#include <inttypes.h>

#include "mccl/cli/command.h"

bool sweep_succeeded(const struct sweep *sweep, mcclResult_t result) {
  if (result == mcclSuccess) return true;
  int rank;
  if (!sweep->comm) return command_error("%s", mcclGetLastError(NULL));
  mcclCommUserRank(sweep->comm, &rank);
  return command_error("on rank %d, %s", rank, mcclGetLastError(sweep->comm));
}

static bool measure_placement(struct sweep *sweep, bool in_place, struct measurement *measurement) {
  call_set_buffers(&sweep->call, in_place, sweep->input, sweep->output,
                   (size_t)sweep->pattern.type->bytes);
  mcclResult_t result = sweep->measure(sweep, measurement);
  sweep->wrong += measurement->wrong;
  return sweep_succeeded(sweep, result);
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
  if (sweep->report) report_row(sweep->report, &row);
  return true;
}

static bool sweep_sizes(struct sweep *sweep, int root) {
  const struct options *options = sweep->options;
  sweep->call.root = root;
  for (size_t size = options->min_bytes; size <= options->max_bytes;
       size = options_next_size(options, size))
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
  return sweep_succeeded(sweep, mcclRedOpCreatePreMulSum(&call->op, &scalar, call->type,
                                                         mcclScalarHostImmediate, call->comm)) &&
         sweep_roots(sweep) && sweep_succeeded(sweep, mcclRedOpDestroy(call->op, call->comm));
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

bool sweep_run(struct sweep *sweep) {
  const struct options *options = sweep->options;
  struct bench_call *call = &sweep->call;
  call->comm = sweep->comm;
  call->operation = options->operation;
  call->wire = options->wire;
  mcclCommUserRank(call->comm, &call->rank);
  mcclCommCount(call->comm, &call->ranks);
  sweep->pattern.ranks = call->ranks;
  sweep->pattern.wire = options->wire ? &options->wire_info : NULL;
  if (!sweep_types(sweep)) return false;
  if (!sweep->report) return true;
  return report_finish(sweep->report, sweep->wrong) &&
         (!sweep->wrong || command_error("%" PRIu64 " elements were wrong", sweep->wrong));
}
