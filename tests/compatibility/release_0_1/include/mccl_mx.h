/* Microscaling (MX) formats, and collectives that send their data in one.
 *
 * Values are encoded in blocks that share a scale. Each block stands alone, and the last is padded
 * with zeros. A block that holds a NaN or an infinity decodes to NaN throughout. Wherever a type is
 * asked for, it is mcclFloat32 or mcclBfloat16. No buffer needs any alignment. */
#ifndef MCCL_MX_H
#define MCCL_MX_H

#include <mccl.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Numbered from 1 without gaps. Each value stands for one layout of bytes, for ever. */
typedef enum {
  mcclMx9 = 1,       /* "mx9" */
  mcclMx6 = 2,       /* "mx6" */
  mcclMx4 = 3,       /* "mx4" */
  mcclMxFp8e4m3 = 4, /* "mxfp8-e4m3" */
  mcclMxFp8e5m2 = 5, /* "mxfp8-e5m2" */
  mcclMxFp6e3m2 = 6, /* "mxfp6-e3m2" */
  mcclMxFp6e2m3 = 7, /* "mxfp6-e2m3" */
  mcclMxFp4 = 8,     /* "mxfp4" */
  mcclMxInt8 = 9     /* "mxint8" */
} mcclMxFormat_t;

typedef struct {
  size_t size; /* set by MCCL_MX_INFO_INITIALIZER */
  const char *name;
  size_t blockElements;
  size_t blockBytes;
  /* Quantizing moves a value by at most errorBound * max(M, 2^-112), where M is the largest
   * magnitude in its block. */
  double errorBound;
} mcclMxInfo_t;
#define MCCL_MX_INFO_INITIALIZER                                                                   \
  { sizeof(mcclMxInfo_t), NULL, 0, 0, 0.0 }

MCCL_API mcclResult_t mcclMxGetInfo(mcclMxFormat_t format, mcclMxInfo_t *info);
/* Case does not matter. The error for an unknown name lists the known ones. */
MCCL_API mcclResult_t mcclMxFormatFromName(const char *name, mcclMxFormat_t *format);
MCCL_API mcclResult_t mcclMxEncodedBytes(size_t count, mcclMxFormat_t format, size_t *bytes);

/* These run on the caller's thread. The two buffers must not overlap. */
MCCL_API mcclResult_t mcclMxQuantize(const void *values, void *encoded, size_t count,
                                     mcclDataType_t datatype, mcclMxFormat_t format);
MCCL_API mcclResult_t mcclMxDequantize(const void *encoded, void *values, size_t count,
                                       mcclDataType_t datatype, mcclMxFormat_t format);

/* ---- Collectives ----
 *
 * Buffers hold plain values, and follow the rules of the function without "Mx". All ranks name the
 * same format. Below, Q(x) is what mcclMxQuantize and mcclMxDequantize make of x. A rank's own data
 * passes through Q like any other, so results do not depend on who computes them. */

/* Each block of recvbuff is Q(what its rank sent). In place, that replaces the input too. */
MCCL_API mcclResult_t mcclMxAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                                      mcclDataType_t datatype, mcclMxFormat_t format,
                                      mcclComm_t comm, mcclStream_t stream);
MCCL_API mcclResult_t mcclMxAllGatherSignal(const void *sendbuff, void *recvbuff, size_t sendcount,
                                            mcclDataType_t datatype, mcclMxFormat_t format,
                                            mcclSemaphore_t landed, mcclComm_t comm,
                                            mcclStream_t stream);
MCCL_API mcclResult_t mcclMxAlltoAll(const void *sendbuff, void *recvbuff, size_t count,
                                     mcclDataType_t datatype, mcclMxFormat_t format,
                                     mcclComm_t comm, mcclStream_t stream);

/* `op` is mcclSum or mcclAvg, done in float32 and in rank order. Let S be the same `op` over all
 * ranks' M for a block. */

/* op(Q(each rank's block)), which is within 2 * errorBound * S of the exact result. */
MCCL_API mcclResult_t mcclMxReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                                          mcclDataType_t datatype, mcclRedOp_t op,
                                          mcclMxFormat_t format, mcclComm_t comm,
                                          mcclStream_t stream);
/* Q(op(Q(each rank's sendbuff))), which is within 3 * errorBound * S of the exact result. */
MCCL_API mcclResult_t mcclMxAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                                      mcclDataType_t datatype, mcclRedOp_t op,
                                      mcclMxFormat_t format, mcclComm_t comm, mcclStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
