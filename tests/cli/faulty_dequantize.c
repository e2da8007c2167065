/* Preloaded into gather_gemm, so that every shard that it receives counts as zeros. */
#include <mccl_mx.h>
#include <string.h>

mcclResult_t mcclMxDequantize(const void *encoded, void *values, size_t count,
                              mcclDataType_t datatype, mcclMxFormat_t format) {
  (void)encoded;
  (void)datatype;
  (void)format;
  memset(values, 0, count * sizeof(float));
  return mcclSuccess;
}
