#include "mccl/cli/bench/measure.h"

mcclResult_t measure_group(const struct bench_call *call, int calls) {
  mcclGroupStart();
  for (int i = 0; i < calls; i++) call->operation->run(call);
  return mcclGroupEnd();
}

/* Checks one call on fresh input. Output that it leaves unwritten, and input that it changes, count
 * as wrong. */
static mcclResult_t check_call(const struct bench_call *call, const struct pattern *pattern,
                               uint64_t *wrong) {
  struct pattern_slice output[MCCL_MAX_RANKS];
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

mcclResult_t measure_wrong(const struct options *options, const struct bench_call *call,
                           struct pattern *pattern, uint64_t *wrong) {
  mcclResult_t result = mcclSuccess;
  for (int i = 0; i < options->checks && result == mcclSuccess; i++) {
    pattern->seed++;
    result = check_call(call, pattern, wrong);
  }
  return result;
}
