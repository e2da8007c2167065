#include "mccl/base/arguments.h"

#include <math.h>
#include <string.h>

#include "transport/os/clock.h"

mcclResult_t refuse_type(mcclDataType_t type) {
  return error_raise(mcclInvalidArgument, "datatype %d is unknown: pass an mcclDataType_t", type);
}

mcclResult_t refuse_count(size_t count, size_t element_bytes, int copies) {
  return error_raise(mcclInvalidArgument,
                     "count %zu is too large: at %zu bytes each%s, the byte count overflows", count,
                     element_bytes, copies > 1 ? " for every rank" : "");
}

mcclResult_t refuse_rank(const char *name, int rank, int ranks) {
  return error_raise(mcclInvalidArgument, "%s is %d, but the ranks are 0 to %d", name, rank,
                     ranks - 1);
}

void sized_struct_fill(void *callers, const void *own, size_t own_bytes) {
  const size_t *size = callers;
  size_t bytes = *size < own_bytes ? *size : own_bytes;
  memcpy((char *)callers + sizeof *size, (const char *)own + sizeof *size, bytes - sizeof *size);
}

mcclResult_t check_seconds(const char *name, double seconds, uint64_t *ns) {
  const double century = 100 * 365.25 * 86400;
  *ns = 0;
  if (!(seconds >= 0))
    return error_raise(mcclInvalidArgument, "%s is %g, and must be 0 or more", name, seconds);
  *ns = (uint64_t)ceil(fmin(seconds, century) * (double)NS_PER_S);
  return mcclSuccess;
}
