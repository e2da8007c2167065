/* NCCL's names for MCCL, so that host code which was written for NCCL 2.30 compiles unchanged:
 *
 *   cc -I PREFIX/include/mccl program.c -L PREFIX/lib -lmccl
 *
 * Buffers are in host memory. mccl.h documents each function, and "Porting from NCCL" in the manual
 * lists the differences. The two sets of names may be mixed in one program. */
#ifndef MCCL_NCCL_H
#define MCCL_NCCL_H

#if defined(__DRIVER_TYPES_H__) || defined(__cuda_cuda_h__) || defined(__CUDACC__)
#error "MCCL's nccl.h cannot be used with CUDA's headers: its cudaStream_t is an mcclStream_t"
#endif
/* This stops a CUDA header that comes later, where it declares its own streams. */
#define MCCL_PRAGMA(text) _Pragma(#text)
#define CUstream_st                                                                                \
  MCCL_PRAGMA(                                                                                     \
      GCC error                                                                                    \
      "MCCL's nccl.h cannot be used with CUDA's headers: its cudaStream_t is an mcclStream_t")     \
  CUstream_st

#include "../mccl.h"

/* ---- The version of NCCL whose interface this is ---- */

#define NCCL_MAJOR 2
#define NCCL_MINOR 30
#define NCCL_PATCH 7
#define NCCL_SUFFIX ""
/* Until 2.8, the major number counted in thousands. */
#define NCCL_VERSION(major, minor, patch)                                                          \
  ((major) * ((major) > 2 || (minor) > 8 ? 10000 : 1000) + (minor)*100 + (patch))
#define NCCL_VERSION_CODE 23007

static inline mcclResult_t ncclGetVersion(int *version) {
  mcclResult_t result = mcclGetVersion(version);
  if (result == mcclSuccess) *version = NCCL_VERSION_CODE;
  return result;
}

/* ---- Types and constants ---- */

typedef mcclStream_t cudaStream_t;
#define ncclComm mcclComm
typedef mcclComm_t ncclComm_t;
typedef mcclUniqueId ncclUniqueId;
typedef mcclResult_t ncclResult_t;
typedef mcclDataType_t ncclDataType_t;
typedef mcclRedOp_t ncclRedOp_t;
typedef mcclScalarResidence_t ncclScalarResidence_t;

#define ncclSuccess mcclSuccess
#define ncclUnhandledCudaError mcclUnhandledCudaError
#define ncclSystemError mcclSystemError
#define ncclInternalError mcclInternalError
#define ncclInvalidArgument mcclInvalidArgument
#define ncclInvalidUsage mcclInvalidUsage
#define ncclRemoteError mcclRemoteError
#define ncclInProgress mcclInProgress
#define ncclTimeout mcclTimeout
#define ncclNumResults mcclNumResults

#define ncclInt8 mcclInt8
#define ncclChar mcclChar
#define ncclUint8 mcclUint8
#define ncclInt32 mcclInt32
#define ncclInt mcclInt
#define ncclUint32 mcclUint32
#define ncclInt64 mcclInt64
#define ncclUint64 mcclUint64
#define ncclFloat16 mcclFloat16
#define ncclHalf mcclHalf
#define ncclFloat32 mcclFloat32
#define ncclFloat mcclFloat
#define ncclFloat64 mcclFloat64
#define ncclDouble mcclDouble
#define ncclBfloat16 mcclBfloat16
#define ncclFloat8e4m3 mcclFloat8e4m3
#define ncclFloat8e5m2 mcclFloat8e5m2
#define ncclNumTypes mcclNumTypes

#define ncclSum mcclSum
#define ncclProd mcclProd
#define ncclMax mcclMax
#define ncclMin mcclMin
#define ncclAvg mcclAvg
#define ncclNumOps mcclNumOps
#define ncclMaxRedOp mcclMaxRedOp
#define ncclScalarDevice mcclScalarDevice
#define ncclScalarHostImmediate mcclScalarHostImmediate

#define NCCL_COMM_NULL MCCL_COMM_NULL
#define NCCL_UNIQUE_ID_BYTES MCCL_UNIQUE_ID_BYTES
#define NCCL_SPLIT_NOCOLOR MCCL_SPLIT_NOCOLOR
#define NCCL_SHRINK_DEFAULT MCCL_SHRINK_DEFAULT
#define NCCL_SHRINK_ABORT MCCL_SHRINK_ABORT
#define NCCL_REVOKE_DEFAULT MCCL_REVOKE_DEFAULT
#define NCCL_CONFIG_UNDEF_INT MCCL_CONFIG_UNDEF_INT
#define NCCL_CONFIG_UNDEF_PTR MCCL_CONFIG_UNDEF_PTR

/* ---- Functions that are MCCL's own ---- */

#define ncclGetErrorString mcclGetErrorString
#define ncclGetLastError mcclGetLastError
#define ncclMemAlloc mcclMemAlloc
#define ncclMemFree mcclMemFree

#define ncclGetUniqueId mcclGetUniqueId
#define ncclCommGetUniqueId mcclCommGetUniqueId
#define ncclCommInitRank mcclCommInitRank
#define ncclCommInitAll mcclCommInitAll
#define ncclCommFinalize mcclCommFinalize
#define ncclCommDestroy mcclCommDestroy
#define ncclCommAbort mcclCommAbort
#define ncclCommRevoke mcclCommRevoke
#define ncclCommGetAsyncError mcclCommGetAsyncError
#define ncclCommCount mcclCommCount
#define ncclCommUserRank mcclCommUserRank
#define ncclCommRegister mcclCommRegister
#define ncclCommDeregister mcclCommDeregister

#define ncclRedOpCreatePreMulSum mcclRedOpCreatePreMulSum
#define ncclRedOpDestroy mcclRedOpDestroy
#define ncclAllReduce mcclAllReduce
#define ncclReduce mcclReduce
#define ncclReduceScatter mcclReduceScatter
#define ncclBroadcast mcclBroadcast
#define ncclBcast mcclBcast
#define ncclAllGather mcclAllGather
#define ncclGather mcclGather
#define ncclScatter mcclScatter
#define ncclAlltoAll mcclAlltoAll
#define ncclSend mcclSend
#define ncclRecv mcclRecv
#define ncclGroupStart mcclGroupStart
#define ncclGroupEnd mcclGroupEnd

/* ---- Functions that take a config ---- */

/* Only `commName` has an effect. The others concern GPUs, or ask for what MCCL always does. */
typedef struct {
  size_t size;
  unsigned int magic, version;
  int blocking, cgaClusterSize, minCTAs, maxCTAs;
  const char *netName;
  int splitShare, trafficClass;
  const char *commName;
  int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched;
  int graphUsageMode, numRmaCtx, maxP2pPeers, graphStreamOrdering;
} ncclConfig_t;

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2
#define MCCL_TWO_UNDEF_INTS NCCL_CONFIG_UNDEF_INT, NCCL_CONFIG_UNDEF_INT
#define MCCL_FOUR_UNDEF_INTS MCCL_TWO_UNDEF_INTS, MCCL_TWO_UNDEF_INTS
#define NCCL_CONFIG_INITIALIZER                                                                    \
  {                                                                                                \
    sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, MCCL_FOUR_UNDEF_INTS, NULL,           \
        MCCL_TWO_UNDEF_INTS, NULL, MCCL_FOUR_UNDEF_INTS, MCCL_FOUR_UNDEF_INTS, MCCL_TWO_UNDEF_INTS \
  }

/* Fills and returns `own`, or returns NULL for NULL. The library refuses a config without its magic
 * number, so one that was not initialised stays an error. */
static inline mcclConfig_t *mccl_config_from_nccl(mcclConfig_t *own, const ncclConfig_t *config) {
  const mcclConfig_t initial = MCCL_CONFIG_INITIALIZER;
  if (!config) return NULL;
  *own = initial;
  if (config->magic == NCCL_API_MAGIC)
    own->commName = config->commName;
  else
    own->magic = 0;
  return own;
}

static inline ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id,
                                                  int rank, ncclConfig_t *config) {
  mcclConfig_t own;
  return mcclCommInitRankConfig(comm, ranks, id, rank, mccl_config_from_nccl(&own, config));
}

static inline ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                                         ncclConfig_t *config) {
  mcclConfig_t own;
  return mcclCommSplit(comm, color, key, newcomm, mccl_config_from_nccl(&own, config));
}

static inline ncclResult_t ncclCommShrink(ncclComm_t comm, int *excluded, int count,
                                          ncclComm_t *newcomm, ncclConfig_t *config, int flags) {
  mcclConfig_t own;
  return mcclCommShrink(comm, excluded, count, newcomm, mccl_config_from_nccl(&own, config), flags);
}

static inline ncclResult_t ncclCommGrow(ncclComm_t comm, int ranks, const ncclUniqueId *id,
                                        int rank, ncclComm_t *newcomm, ncclConfig_t *config) {
  mcclConfig_t own;
  return mcclCommGrow(comm, ranks, id, rank, newcomm, mccl_config_from_nccl(&own, config));
}

/* ---- What MCCL lacks ----
 *
 * Code that uses these compiles, and each function returns ncclInvalidUsage. */

typedef struct ncclWindow_vidmem *ncclWindow_t;
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096

typedef struct {
  int opCnt, peer, sigIdx, ctx;
} ncclWaitSignalDesc_t;

#define NCCL_SUSPEND_MEM 1
typedef enum {
  ncclStatGpuMemSuspend,
  ncclStatGpuMemSuspended,
  ncclStatGpuMemPersist,
  ncclStatGpuMemTotal
} ncclCommMemStat_t;

typedef struct {
  size_t size;
  unsigned int magic, version;
  float estimatedTime;
} ncclSimInfo_t;
#define NCCL_UNDEF_FLOAT (-1.0f)
#define NCCL_SIM_INFO_INITIALIZER                                                                  \
  { sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT }

typedef struct ncclParamHandle *ncclParamHandle_t;

#define MCCL_LACKS(name, ...)                                                                      \
  static inline ncclResult_t name(__VA_ARGS__) { return mcclReportUnsupported(#name); }

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
// clang-format off
// NOLINTBEGIN(misc-unused-parameters)
MCCL_LACKS(ncclCommInitRankScalable, ncclComm_t *comm, int ranks, int rank, int idCount,
           ncclUniqueId *ids, ncclConfig_t *config)
MCCL_LACKS(ncclCommCuDevice, ncclComm_t comm, int *device)
MCCL_LACKS(ncclCommSuspend, ncclComm_t comm, int flags)
MCCL_LACKS(ncclCommResume, ncclComm_t comm)
MCCL_LACKS(ncclCommMemStats, ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t *value)
MCCL_LACKS(ncclGroupSimulateEnd, ncclSimInfo_t *estimate)

MCCL_LACKS(ncclCommWindowRegister, ncclComm_t comm, void *buffer, size_t bytes,
           ncclWindow_t *window, int flags)
MCCL_LACKS(ncclCommWindowDeregister, ncclComm_t comm, ncclWindow_t window)
MCCL_LACKS(ncclWinGetUserPtr, ncclComm_t comm, ncclWindow_t window, void **buffer)
MCCL_LACKS(ncclPutSignal, const void *buffer, size_t count, ncclDataType_t type, int peer,
           ncclWindow_t window, size_t offset, int signalIndex, int context, unsigned int flags,
           ncclComm_t comm, cudaStream_t stream)
MCCL_LACKS(ncclSignal, int peer, int signalIndex, int context, unsigned int flags, ncclComm_t comm,
           cudaStream_t stream)
MCCL_LACKS(ncclWaitSignal, int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm,
           cudaStream_t stream)

MCCL_LACKS(ncclParamBind, ncclParamHandle_t *handle, const char *key)
MCCL_LACKS(ncclParamGetI8, ncclParamHandle_t handle, int8_t *value)
MCCL_LACKS(ncclParamGetI16, ncclParamHandle_t handle, int16_t *value)
MCCL_LACKS(ncclParamGetI32, ncclParamHandle_t handle, int32_t *value)
MCCL_LACKS(ncclParamGetI64, ncclParamHandle_t handle, int64_t *value)
MCCL_LACKS(ncclParamGetU8, ncclParamHandle_t handle, uint8_t *value)
MCCL_LACKS(ncclParamGetU16, ncclParamHandle_t handle, uint16_t *value)
MCCL_LACKS(ncclParamGetU32, ncclParamHandle_t handle, uint32_t *value)
MCCL_LACKS(ncclParamGetU64, ncclParamHandle_t handle, uint64_t *value)
MCCL_LACKS(ncclParamGetStr, ncclParamHandle_t handle, const char **value)
MCCL_LACKS(ncclParamGet, ncclParamHandle_t handle, void *value, int capacity, int *length)
MCCL_LACKS(ncclParamGetParameter, const char *key, const char **value, int *length)
MCCL_LACKS(ncclParamGetAllParameterKeys, const char ***keys, int *count)
// NOLINTEND(misc-unused-parameters)
// clang-format on
#pragma GCC diagnostic pop
#undef MCCL_LACKS

/* These two cannot return an error. MCCL reads its settings anew at each start-up. */
static inline void ncclResetDebugInit(void) {}
static inline void ncclParamDumpAll(void) {
  mcclLog(mcclLogAlways, "ncclParamDumpAll: MCCL's settings are shown by `mccl info`");
}

#endif
