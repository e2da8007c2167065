/* MCCL: collective communication on host memory.
 *
 * The names, argument order, enum values and in-place rules are NCCL's, with the prefix mccl.
 *
 * Every function returns mcclSuccess or an error that mcclGetLastError explains. A refused argument
 * (mcclInvalidArgument) leaves the communicator usable. A failure between ranks is final: every
 * later call on that communicator returns it, until it is destroyed or shrunk.
 *
 * Any thread may call any function. All ranks must issue a communicator's collectives in the same
 * order, so threads that share one have to order those calls among themselves. */
#ifndef MCCL_H
#define MCCL_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#define MCCL_MAJOR 0
#define MCCL_MINOR 2
#define MCCL_PATCH 0
#define MCCL_VERSION(major, minor, patch) ((major)*10000 + (minor)*100 + (patch))
#define MCCL_VERSION_CODE MCCL_VERSION(MCCL_MAJOR, MCCL_MINOR, MCCL_PATCH)

#define MCCL_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Types ---- */

typedef struct mcclComm *mcclComm_t;
typedef struct mcclStream *mcclStream_t;
typedef struct mcclSemaphore *mcclSemaphore_t;
#define MCCL_COMM_NULL NULL

#define MCCL_MAX_RANKS 4096
#define MCCL_MAX_GROUP_CALLS 16384  /* between the outermost mcclGroupStart and mcclGroupEnd */
#define MCCL_MAX_STREAM_DEPTH 65536 /* unfinished commands on one stream */

/* Holds the rendezvous address and the secret that admits ranks, so pass it on privately. */
#define MCCL_UNIQUE_ID_BYTES 128
typedef struct {
  char internal[MCCL_UNIQUE_ID_BYTES];
} mcclUniqueId;

typedef enum {
  mcclSuccess = 0,
  mcclUnhandledCudaError = 1, /* never returned */
  mcclSystemError = 2,        /* the operating system refused something */
  mcclInternalError = 3,
  mcclInvalidArgument = 4,
  mcclInvalidUsage = 5, /* the call is wrong at this point, or the ranks disagree */
  mcclRemoteError = 6,  /* another rank died, left, gave up or cannot be reached */
  mcclInProgress = 7,
  mcclTimeout = 8,
  mcclNumResults = 9
} mcclResult_t;

typedef enum {
  mcclInt8 = 0,
  mcclChar = 0,
  mcclUint8 = 1,
  mcclInt32 = 2,
  mcclInt = 2,
  mcclUint32 = 3,
  mcclInt64 = 4,
  mcclUint64 = 5,
  mcclFloat16 = 6,
  mcclHalf = 6,
  mcclFloat32 = 7,
  mcclFloat = 7,
  mcclFloat64 = 8,
  mcclDouble = 8,
  mcclBfloat16 = 9,
  mcclFloat8e4m3 = 10,
  mcclFloat8e5m2 = 11,
  mcclNumTypes = 12, /* of those that NCCL has too */
  mcclInt16 = 112
} mcclDataType_t;

typedef enum {
  mcclSum = 0,
  mcclProd = 1,
  mcclMax = 2,
  mcclMin = 3,
  mcclAvg = 4,    /* of integers: the exact mean, truncated towards zero */
  mcclNumOps = 5, /* of those that NCCL has too */
  mcclBitAnd = 112,
  mcclBitOr = 113,
  mcclBitXor = 114,
  mcclMaxRedOp = 0x7fffffff
} mcclRedOp_t;

#define MCCL_CONFIG_UNDEF_INT INT_MIN
#define MCCL_CONFIG_UNDEF_PTR NULL

/* Start from MCCL_CONFIG_INITIALIZER, then set the fields that matter. */
typedef struct {
  size_t size;
  unsigned int magic;
  unsigned int version;
  const char *commName;  /* shown in errors and traces; copied, up to 63 bytes */
  double timeoutSeconds; /* how long a call may make no progress; 0 means MCCL_TIMEOUT */
  /* Polled at least ten times a second by a thread that sleeps in start-up or in a blocking call.
   * A nonzero answer fails the communicator and ends the call. It must not call MCCL. */
  int (*interrupted)(void *context);
  void *interruptContext;
  /* Accepted so that NCCL programs compile, and ignored. */
  int blocking, cgaClusterSize, minCTAs, maxCTAs, splitShare, shrinkShare, trafficClass;
  int collnetEnable, CTAPolicy, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched;
  const char *netName;
  /* For libraries that are built on MCCL, whose callers may have a group open. If this is nonzero,
   * groups record neither the communicator's collectives with a NULL stream nor its splits, shrinks
   * and grows. If such a call is refused, the group still runs. */
  int collectivesBypassGroups;
} mcclConfig_t;

#define MCCL_CONFIG_MAGIC 0x6d63636cU
#define MCCL_CONFIG_INITIALIZER                                                                    \
  {                                                                                                \
    sizeof(mcclConfig_t), MCCL_CONFIG_MAGIC, MCCL_VERSION_CODE, NULL, 0.0, NULL, NULL, 1, 0, 0, 0, \
        0, 0, 0, 0, 0, 0, 0, 0, NULL, 0                                                            \
  }

/* ---- The library ---- */

MCCL_API mcclResult_t mcclGetVersion(int *version);
MCCL_API const char *mcclGetErrorString(mcclResult_t result);

/* The message for this thread's latest error or, if it has had none, for the failure of `comm`,
 * which may be NULL. It is valid until this thread's next call. */
MCCL_API const char *mcclGetLastError(mcclComm_t comm);

/* What `mccl info` prints: version, kernels, cipher, interfaces and settings. The text is for
 * people, and its layout may change. The caller frees it with free(). */
MCCL_API mcclResult_t mcclGetInfo(char **report);
/* Likewise, what `mccl info --ranks` prints: the algorithm that each collective would use in such a
 * job under the current settings, if its larger buffer had `bytes`. */
MCCL_API mcclResult_t mcclGetAlgorithmInfo(int nRanks, int ranksPerHost, size_t bytes,
                                           char **report);

/* For libraries that are built on MCCL. This writes a line to MCCL's log, if MCCL_DEBUG asks for
 * lines of that level. */
typedef enum { mcclLogAlways = 0, mcclLogWarn = 1, mcclLogInfo = 2 } mcclLogLevel_t;
MCCL_API mcclResult_t mcclLog(mcclLogLevel_t level, const char *text);
/* This returns mcclInvalidUsage, and makes mcclGetLastError say that MCCL lacks `function`. */
MCCL_API mcclResult_t mcclReportUnsupported(const char *function);

/* Zeroed, page-aligned memory. Ranks on one host read each other's buffers in it directly, which
 * makes large collectives faster. A forked child does not inherit it. */
MCCL_API mcclResult_t mcclMemAlloc(void **ptr, size_t size);
MCCL_API mcclResult_t mcclMemFree(void *ptr);

/* ---- Communicators ---- */

/* One process makes the id and hands it to all ranks. It must live until they have joined. */
MCCL_API mcclResult_t mcclGetUniqueId(mcclUniqueId *uniqueId);

/* Each returns once all ranks have joined. `config` may be NULL. */
MCCL_API mcclResult_t mcclCommInitRank(mcclComm_t *comm, int nranks, mcclUniqueId commId, int rank);
MCCL_API mcclResult_t mcclCommInitRankConfig(mcclComm_t *comm, int nranks, mcclUniqueId commId,
                                             int rank, mcclConfig_t *config);
/* Takes rank and size from the variables of torchrun, `mccl run`, Open MPI, MPICH or Slurm. */
MCCL_API mcclResult_t mcclCommInitFromEnv(mcclComm_t *comm, mcclConfig_t *config);
/* Makes all `ndev` ranks in this process, for as many threads or for groups. Ignores `devlist`. */
MCCL_API mcclResult_t mcclCommInitAll(mcclComm_t *comms, int ndev, const int *devlist);

/* A collective. Ranks of one colour form a communicator, ordered by key and then by old rank; those
 * with MCCL_SPLIT_NOCOLOR get NULL. A NULL `config` inherits the parent's. */
#define MCCL_SPLIT_NOCOLOR (-1)
MCCL_API mcclResult_t mcclCommSplit(mcclComm_t comm, int color, int key, mcclComm_t *newcomm,
                                    mcclConfig_t *config);
/* Like a split, but only the `count` listed ranks of `comm` call it, all with the same list and
 * `tag`. The list gives the new order. Calls that may overlap in time on one rank need different
 * tags, which are from 0 to INT_MAX and unrelated to those of sends. As with any call on `comm`, a
 * listed rank that does not call within the timeout of `comm` fails `comm`. */
MCCL_API mcclResult_t mcclCommCreateGroup(mcclComm_t comm, const int *ranks, int count, int tag,
                                          mcclComm_t *newcomm, mcclConfig_t *config);

/* Waits for this rank's queued calls, and up to 10 s more for their data to leave this host. From
 * then on it refuses new calls. Like destroy, abort and revoke, it does nothing for NULL. */
MCCL_API mcclResult_t mcclCommFinalize(mcclComm_t comm);
/* Finalizes, gives unacknowledged data up to a second, and frees. Needs no other rank. While a
 * member's host is silent, or has just returned, the data gets up to ten seconds. */
MCCL_API mcclResult_t mcclCommDestroy(mcclComm_t comm);

MCCL_API mcclResult_t mcclCommCount(mcclComm_t comm, int *count);
MCCL_API mcclResult_t mcclCommUserRank(mcclComm_t comm, int *rank);
/* Replaces the timeout, for calls in progress too. 0 means MCCL_TIMEOUT. */
MCCL_API mcclResult_t mcclCommSetTimeout(mcclComm_t comm, double seconds);
/* Gives the timeout in force. An infinite one comes back as a century. */
MCCL_API mcclResult_t mcclCommGetTimeout(mcclComm_t comm, double *seconds);
/* Makes a thread that waits for one of the communicator's calls run `hook` about once a millisecond
 * or more often, so that another runtime can make progress meanwhile. A thread that waits for a
 * stream or a group waits for one call at a time: the first that has not finished. The library
 * holds no lock while the hook runs. Its own threads never run a hook, nor does a wait inside a
 * hook. NULL removes it, but another thread may still be running it. A new communicator has none.
 */
MCCL_API mcclResult_t mcclCommSetWaitHook(mcclComm_t comm, void (*hook)(void *), void *argument);

/* Any memory can be sent as it is, so these only check their arguments. */
MCCL_API mcclResult_t mcclCommRegister(mcclComm_t comm, void *buff, size_t size, void **handle);
MCCL_API mcclResult_t mcclCommDeregister(mcclComm_t comm, void *handle);

/* ---- Failure and recovery ---- */

/* Sets `*asyncError` to the communicator's failure, or to mcclSuccess. */
MCCL_API mcclResult_t mcclCommGetAsyncError(mcclComm_t comm, mcclResult_t *asyncError);

/* Fails the communicator on all ranks: calls in progress return, and queued ones are dropped. */
#define MCCL_REVOKE_DEFAULT 0
MCCL_API mcclResult_t mcclCommRevoke(mcclComm_t comm, int revokeFlags);
/* Ends this rank's calls, those of other threads too, and frees the communicator. */
MCCL_API mcclResult_t mcclCommAbort(mcclComm_t comm);

/* Lists, in ascending order, the ranks that this rank knows to have died or to be on a host that
 * counts as dead. It waits for nobody, so ranks may get different lists. `deadRanks` has room for
 * all ranks of `comm`. */
MCCL_API mcclResult_t mcclCommGetDeadRanks(mcclComm_t comm, int *deadRanks, int *deadCount);

/* Called by all survivors, which get the same ascending list of the ranks that are dead, have left,
 * or did not call within the timeout. `failedRanks` has room for all ranks of `comm`. */
MCCL_API mcclResult_t mcclCommAgreeOnFailed(mcclComm_t comm, int *failedRanks, int *failedCount);

/* Called with the same list by all ranks that are not on it, which form a communicator with new
 * keys, in their old order. The default waits for queued calls; MCCL_SHRINK_ABORT revokes `comm`
 * first, and also leaves out ranks that die meanwhile. `comm` still has to be destroyed.
 * MCCL_SHRINK_MAJORITY may be added to either. The call then fails with mcclRemoteError unless more
 * than half of the ranks take part, so at most one side of a partition goes on. */
#define MCCL_SHRINK_DEFAULT 0
#define MCCL_SHRINK_ABORT 1
#define MCCL_SHRINK_MAJORITY 0x100
MCCL_API mcclResult_t mcclCommShrink(mcclComm_t comm, int *excludeRanksList, int excludeRanksCount,
                                     mcclComm_t *newcomm, mcclConfig_t *config, int shrinkFlags);

/* Makes the id for one mcclCommGrow of `comm`. One rank calls, and hands the id to the new ranks.
 * It is valid until that grow, the end of `comm` or the timeout, and no other can be made before.
 */
MCCL_API mcclResult_t mcclCommGetUniqueId(mcclComm_t comm, mcclUniqueId *uniqueId);

/* Makes a communicator of `nRanks` with new keys. All ranks of `comm` pass rank -1 and keep their
 * numbers; only the id's maker has to pass the id. Each new rank passes NULL as `comm`, the id, and
 * one of the later numbers. It succeeds on all ranks or on none, and `comm` stays usable. */
MCCL_API mcclResult_t mcclCommGrow(mcclComm_t comm, int nRanks, const mcclUniqueId *uniqueId,
                                   int rank, mcclComm_t *newcomm, mcclConfig_t *config);

/* ---- Operators ---- */

typedef enum {
  mcclScalarDevice = 0,       /* read when each call starts to run */
  mcclScalarHostImmediate = 1 /* read now */
} mcclScalarResidence_t;

/* A sum in which each rank first multiplies its input by its own scalar, of type `datatype`. */
MCCL_API mcclResult_t mcclRedOpCreatePreMulSum(mcclRedOp_t *op, void *scalar,
                                               mcclDataType_t datatype,
                                               mcclScalarResidence_t residence, mcclComm_t comm);
/* Calls that are already queued keep the operator. */
MCCL_API mcclResult_t mcclRedOpDestroy(mcclRedOp_t op, mcclComm_t comm);

/* ---- Collectives ----
 *
 * With a NULL stream a call finishes before it returns. Otherwise it is queued, and its buffers are
 * in use until the stream has passed it. Counts are in elements. A buffer that a rank does not use
 * may be NULL. The two buffers must not overlap, except in place as each function states. */

/* In place: sendbuff == recvbuff. */
MCCL_API mcclResult_t mcclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                                    mcclDataType_t datatype, mcclRedOp_t op, mcclComm_t comm,
                                    mcclStream_t stream);
MCCL_API mcclResult_t mcclReduce(const void *sendbuff, void *recvbuff, size_t count,
                                 mcclDataType_t datatype, mcclRedOp_t op, int root, mcclComm_t comm,
                                 mcclStream_t stream);
MCCL_API mcclResult_t mcclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                                    mcclDataType_t datatype, int root, mcclComm_t comm,
                                    mcclStream_t stream);
MCCL_API mcclResult_t mcclBcast(void *buff, size_t count, mcclDataType_t datatype, int root,
                                mcclComm_t comm, mcclStream_t stream);
/* `count` elements go to each rank. In place: sendbuff == recvbuff. */
MCCL_API mcclResult_t mcclAlltoAll(const void *sendbuff, void *recvbuff, size_t count,
                                   mcclDataType_t datatype, mcclComm_t comm, mcclStream_t stream);

/* In place: sendbuff is this rank's block of recvbuff. */
MCCL_API mcclResult_t mcclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                                    mcclDataType_t datatype, mcclComm_t comm, mcclStream_t stream);
MCCL_API mcclResult_t mcclGather(const void *sendbuff, void *recvbuff, size_t count,
                                 mcclDataType_t datatype, int root, mcclComm_t comm,
                                 mcclStream_t stream);
/* An all-gather in which rank r gets whole blocks in the order r, r + 1, ... (modulo the number of
 * ranks), and adds 1 to `landed` after each. All ranks must call this function. */
MCCL_API mcclResult_t mcclAllGatherSignal(const void *sendbuff, void *recvbuff, size_t sendcount,
                                          mcclDataType_t datatype, mcclSemaphore_t landed,
                                          mcclComm_t comm, mcclStream_t stream);

/* In place: recvbuff is this rank's block of sendbuff. */
MCCL_API mcclResult_t mcclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                                        mcclDataType_t datatype, mcclRedOp_t op, mcclComm_t comm,
                                        mcclStream_t stream);
MCCL_API mcclResult_t mcclScatter(const void *sendbuff, void *recvbuff, size_t count,
                                  mcclDataType_t datatype, int root, mcclComm_t comm,
                                  mcclStream_t stream);

MCCL_API mcclResult_t mcclBarrier(mcclComm_t comm, mcclStream_t stream);

/* Uneven collectives. Each array has an entry for every rank, in elements, and may be reused as
 * soon as the call returns. NULL displacements pack the blocks in rank order. Blocks that are
 * written must not overlap. Only the root's arrays are read by mcclGatherv and mcclScatterv. */
MCCL_API mcclResult_t mcclAllGatherv(const void *sendbuff, size_t sendcount, void *recvbuff,
                                     const size_t *recvcounts, const size_t *displs,
                                     mcclDataType_t datatype, mcclComm_t comm, mcclStream_t stream);
MCCL_API mcclResult_t mcclGatherv(const void *sendbuff, size_t sendcount, void *recvbuff,
                                  const size_t *recvcounts, const size_t *displs,
                                  mcclDataType_t datatype, int root, mcclComm_t comm,
                                  mcclStream_t stream);
MCCL_API mcclResult_t mcclScatterv(const void *sendbuff, const size_t *sendcounts,
                                   const size_t *displs, void *recvbuff, size_t recvcount,
                                   mcclDataType_t datatype, int root, mcclComm_t comm,
                                   mcclStream_t stream);
MCCL_API mcclResult_t mcclReduceScatterv(const void *sendbuff, void *recvbuff,
                                         const size_t *recvcounts, mcclDataType_t datatype,
                                         mcclRedOp_t op, mcclComm_t comm, mcclStream_t stream);
/* Like mcclReduceScatterv, but the block for rank r starts at element displs[r] of sendbuff. */
MCCL_API mcclResult_t mcclReduceScatterIndexed(const void *sendbuff, void *recvbuff,
                                               const size_t *recvcounts, const size_t *displs,
                                               mcclDataType_t datatype, mcclRedOp_t op,
                                               mcclComm_t comm, mcclStream_t stream);
/* In place: the same buffer, counts and displacements on both sides. */
MCCL_API mcclResult_t mcclAlltoAllv(const void *sendbuff, const size_t *sendcounts,
                                    const size_t *sdispls, void *recvbuff, const size_t *recvcounts,
                                    const size_t *rdispls, mcclDataType_t datatype, mcclComm_t comm,
                                    mcclStream_t stream);

/* ---- Point to point ----
 *
 * These progress independently of collectives. Between two ranks, messages with one tag match in
 * the order in which the calls start. A send may wait for its receive, so put an exchange in a
 * group. Until a receive has finished, no other call may use its buffer. A group in which a send
 * overlaps a receive is refused. */

/* Tag 0. The two ends must agree on count and type. */
MCCL_API mcclResult_t mcclSend(const void *sendbuff, size_t count, mcclDataType_t datatype,
                               int peer, mcclComm_t comm, mcclStream_t stream);
MCCL_API mcclResult_t mcclRecv(void *recvbuff, size_t count, mcclDataType_t datatype, int peer,
                               mcclComm_t comm, mcclStream_t stream);

#define MCCL_ANY_SOURCE (-1)
typedef struct {
  size_t size; /* set by MCCL_RECV_STATUS_INITIALIZER */
  int source;
  int tag;
  size_t count; /* elements received */
} mcclRecvStatus_t;
#define MCCL_RECV_STATUS_INITIALIZER                                                               \
  { sizeof(mcclRecvStatus_t), 0, 0, 0 }

/* Tags are from 0 to INT_MAX. The message may be shorter than `capacity`, and `peer` may be
 * MCCL_ANY_SOURCE: such a receive fails once all other ranks have left and nothing matches it.
 * `status`, unless NULL, is filled when the receive finishes. */
MCCL_API mcclResult_t mcclSendTagged(const void *sendbuff, size_t count, mcclDataType_t datatype,
                                     int peer, int tag, mcclComm_t comm, mcclStream_t stream);
MCCL_API mcclResult_t mcclRecvTagged(void *recvbuff, size_t capacity, mcclDataType_t datatype,
                                     int peer, int tag, mcclRecvStatus_t *status, mcclComm_t comm,
                                     mcclStream_t stream);

/* ---- Groups ----
 *
 * Between these, this thread's collectives, sends, receives, mcclCommInitRank, mcclCommSplit,
 * mcclCommCreateGroup and mcclCommShrink are only recorded. The outermost mcclGroupEnd starts them
 * together: it queues those of each stream as one command, and finishes the rest. If a call was
 * refused, it runs none and returns that error. */
MCCL_API mcclResult_t mcclGroupStart(void);
MCCL_API mcclResult_t mcclGroupEnd(void);

/* ---- Streams ----
 *
 * A stream runs its commands in order, in the background. It is cheap, and belongs to no
 * communicator. A send or receive on an idle stream starts before the call returns. Once a command
 * fails, those behind it are dropped until mcclStreamSynchronize has reported the error; a dropped
 * call fails its communicator, and a dropped signal fails its semaphore. */
MCCL_API mcclResult_t mcclStreamCreate(mcclStream_t *stream);
/* Synchronizes, frees the stream, and returns what mcclStreamSynchronize would. */
MCCL_API mcclResult_t mcclStreamDestroy(mcclStream_t stream);
/* Waits until the stream is empty, and returns the first error since it last did. */
MCCL_API mcclResult_t mcclStreamSynchronize(mcclStream_t stream);
/* Like mcclStreamSynchronize, but gives mcclInProgress after `seconds`, and clears no error. */
MCCL_API mcclResult_t mcclStreamWait(mcclStream_t stream, double seconds);
/* The same as mcclStreamWait with 0 seconds. Both move the stream's calls on while they last. */
MCCL_API mcclResult_t mcclStreamQuery(mcclStream_t stream);
/* While `suspended` is nonzero, the stream's sends and receives do not time out, which suits a
 * receive that is posted long before its message is due. They still fail if their peer dies or
 * leaves. Passing 0 starts their timeout anew. Collectives are not affected. */
MCCL_API mcclResult_t mcclStreamSuspendTimeout(mcclStream_t stream, int suspended);

/* Queues a function, which runs on a thread of the stream's own. It must not wait for this stream,
 * nor make a blocking collective call on a communicator that has calls queued behind it. */
typedef void (*mcclHostFn_t)(void *userData);
MCCL_API mcclResult_t mcclLaunchHostFunc(mcclStream_t stream, mcclHostFn_t fn, void *userData);
/* Queues a copy between buffers that do not overlap. In a group, it runs before the group. */
MCCL_API mcclResult_t mcclMemcpyAsync(void *dst, const void *src, size_t bytes,
                                      mcclStream_t stream);

/* ---- Semaphores ----
 *
 * Counters shared by the threads and streams of one process. A signal adds to the value; a wait
 * blocks until the value is at least `count`, and subtracts that. */
MCCL_API mcclResult_t mcclSemaphoreCreate(mcclSemaphore_t *semaphore, uint64_t value);
/* Commands that are already queued keep the semaphore. */
MCCL_API mcclResult_t mcclSemaphoreDestroy(mcclSemaphore_t semaphore);
MCCL_API mcclResult_t mcclSemaphoreQuery(mcclSemaphore_t semaphore, uint64_t *value);
MCCL_API mcclResult_t mcclSemaphoreSignal(mcclSemaphore_t semaphore, uint64_t count);
/* Gives mcclTimeout, and takes nothing, after `seconds`. */
MCCL_API mcclResult_t mcclSemaphoreWait(mcclSemaphore_t semaphore, uint64_t count, double seconds);

/* The same as commands: queue waits before a command and signals after it. A queued wait fails the
 * stream after MCCL_TIMEOUT. */
MCCL_API mcclResult_t mcclStreamWaitSemaphore(mcclStream_t stream, mcclSemaphore_t semaphore,
                                              uint64_t count);
MCCL_API mcclResult_t mcclStreamSignalSemaphore(mcclStream_t stream, mcclSemaphore_t semaphore,
                                                uint64_t count);

#ifdef __cplusplus
}
#endif

#endif
