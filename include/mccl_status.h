/* What ranks are doing: the figures behind `mccl smi`. They hold no key and no payload. */
#ifndef MCCL_STATUS_H
#define MCCL_STATUS_H

#include <mccl.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MCCL_STATUS_PATHS 16

/* What a path's sender has lately spent most time waiting for. */
typedef enum {
  mcclLimitNone = 0,         /* the program, for more data */
  mcclLimitWindow = 1,       /* congestion control, and so the network */
  mcclLimitPeer = 2,         /* the receiver, which reads late or gives no more credit */
  mcclLimitSocketBuffer = 3, /* of either end */
  mcclLimitProcessor = 4     /* its own work on the data */
} mcclPathLimit_t;

/* One direction of a network path, from one device to one rank. This struct does not grow. */
typedef struct {
  int peer;
  mcclPathLimit_t limit;
  char transport[8]; /* "udp", "tcp" or "verbs" */
  char device[16];
  double bytesPerSecond; /* delivered, when it last had data to send; 0 until measured */
  double roundTripSeconds;
  double loss; /* the share of recent packets that were lost */
} mcclPathStatus_t;

/* One rank of one communicator. The texts are for people, and their wording may change. */
typedef struct {
  size_t size; /* set by MCCL_STATUS_INITIALIZER */
  uint64_t id; /* of the communicator; the same on all its ranks */
  char name[64];
  int rank, ranks;
  int pid;
  int stopped;                        /* nonzero if a signal or a debugger has stopped it */
  int shmPeers, udpPeers, verbsPeers; /* how it reaches the other ranks */
  int waitsFor;                       /* the rank for which `call` waits, or -1 */
  double waitedSeconds;               /* for how long `call` has made no progress */
  uint64_t calls;                     /* collectives, sends and receives that have started */
  uint64_t payloadBytes;              /* in the larger buffer of each that has finished */
  /* On the network, in whole datagrams. */
  uint64_t bytesSent, bytesReceived, packetsSent, packetsReceived;
  uint64_t retransmissions;
  uint64_t rejectedPackets; /* forged, replayed, truncated or stray */
  char call[160];           /* the call in progress; empty if there is none */
  char failure[512];        /* empty unless the communicator has failed */
  char recentCalls[3072];   /* the latest 16, oldest first, one a line */
  int deadRank;             /* the rank whose death caused `failure`, or -1 */
  int tcpPeers;             /* the ranks that it reaches by TCP now */
  /* The network paths that have sent most lately. For mcclCommGetStatus, the caller may set `paths`
   * to an array of MCCL_STATUS_PATHS entries; if it is NULL, `pathCount` is 0. */
  int pathCount;
  mcclPathStatus_t *paths;
} mcclStatus_t;

#ifdef __cplusplus
#define MCCL_STATUS_INITIALIZER                                                                    \
  [] {                                                                                             \
    mcclStatus_t s{};                                                                              \
    s.size = sizeof s;                                                                             \
    return s;                                                                                      \
  }()
#else
#define MCCL_STATUS_INITIALIZER                                                                    \
  { .size = sizeof(mcclStatus_t) }
#endif

MCCL_API mcclResult_t mcclCommGetStatus(mcclComm_t comm, mcclStatus_t *status);

/* Calls `visit` for each live rank of this user on this host, in no order. It needs no help from
 * them, so it works on ranks that are stuck or stopped. `status` lasts for that call, and its
 * `size` says which fields this library has. */
MCCL_API mcclResult_t mcclVisitRanks(void (*visit)(const mcclStatus_t *status, void *context),
                                     void *context);

#ifdef __cplusplus
}
#endif

#endif
