#include "mccl/cli/bench/measure.h"

#include <uv.h>

static mcclResult_t run_group(const struct bench_call *call, int calls) {
  mcclGroupStart();
  for (int i = 0; i < calls; i++) call->operation->run(call);
  return mcclGroupEnd();
}

static mcclResult_t repeat(const struct bench_call *call, int iterations, int calls_per_group) {
  mcclResult_t result = mcclSuccess;
  for (int i = 0; i < iterations && result == mcclSuccess; i++)
    result = calls_per_group == 1 ? call->operation->run(call) : run_group(call, calls_per_group);
  return result;
}

static mcclResult_t time_calls(const struct options *options, const struct bench_call *call,
                               double *seconds) {
  mcclResult_t result = repeat(call, options->warmups, options->calls_per_group);
  if (result == mcclSuccess) result = mcclBarrier(call->comm, NULL);
  if (result != mcclSuccess) return result;

  uint64_t start_ns = uv_hrtime();
  result = repeat(call, options->iterations, options->calls_per_group);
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

/* Checks one call on fresh input. Output that it leaves unwritten, and input that it changes, count
 * as wrong. */
static mcclResult_t check_call(const struct bench_call *call, const struct pattern *pattern,
                               uint64_t *wrong) {
  static struct pattern_slice output[MCCL_MAX_RANKS];
  int slices = call_output(call, output);
  size_t element_bytes = (size_t)pattern->type->bytes;

  char *place = call->receive;
  for (int i = 0; i < slices; i++) {
    pattern_poison(pattern, output[i], place);
    place += output[i].count * element_bytes;
  }
  pattern_fill(pattern, call_input(call), call->send);

  mcclResult_t result = call->operation->run(call);
  if (result != mcclSuccess) return result;

  place = call->receive;
  for (int i = 0; i < slices; i++) {
    *wrong += pattern->wire ? pattern_count_out_of_bounds(pattern, output[i], place,
                                                          operation_error_bounds(call->operation))
                            : pattern_count_wrong(pattern, output[i], place);
    place += output[i].count * element_bytes;
  }
  if (!call->in_place) *wrong += pattern_count_wrong(pattern, call_input(call), call->send);
  return mcclSuccess;
}

mcclResult_t measure(const struct options *options, const struct bench_call *call,
                     struct pattern *pattern, struct measurement *measurement) {
  *measurement = (struct measurement){0};
  pattern_fill(pattern, call_input(call), call->send);
  mcclResult_t result = time_calls(options, call, &measurement->seconds);
  for (int i = 0; i < options->checks && result == mcclSuccess; i++) {
    pattern->seed++;
    result = check_call(call, pattern, &measurement->wrong);
  }
  if (result != mcclSuccess) return result;
  return mcclAllReduce(&measurement->wrong, &measurement->wrong, 1, mcclUint64, mcclSum, call->comm,
                       NULL);
}
