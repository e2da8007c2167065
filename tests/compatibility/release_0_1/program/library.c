/* The version, the constants, memory and status. */
#include <stdlib.h>
#include <unistd.h>

#include "program.h"

/* These matter when the program is compiled against later headers, in which limits may only rise.
 */
_Static_assert(MCCL_MAX_RANKS >= 4096 && MCCL_MAX_GROUP_CALLS >= 16384, "limits");
_Static_assert(MCCL_MAX_STREAM_DEPTH >= 65536 && MCCL_TILE_MAX_DIMENSIONS >= 5, "limits");
_Static_assert(MCCL_UNIQUE_ID_BYTES == 128 && sizeof(mcclUniqueId) == 128, "the id's size");
_Static_assert(MCCL_CONFIG_MAGIC == 0x6d63636c && MCCL_CONFIG_UNDEF_INT < 0, "the config");
_Static_assert(mcclNumResults >= 9 && mcclNumTypes >= 12 && mcclNumOps >= 5, "counts");
_Static_assert(mcclMaxRedOp == 0x7fffffff, "the largest operator");

void use_library(void) {
  int version = 0;
  OK(mcclGetVersion(&version));
  EXPECT(version >= MCCL_VERSION_CODE &&
         version >= MCCL_VERSION(MCCL_MAJOR, MCCL_MINOR, MCCL_PATCH));

  const mcclResult_t results[] = {mcclSuccess,       mcclUnhandledCudaError, mcclSystemError,
                                  mcclInternalError, mcclInvalidArgument,    mcclInvalidUsage,
                                  mcclRemoteError,   mcclInProgress,         mcclTimeout};
  for (size_t i = 0; i < LENGTH(results); i++) {
    EXPECT(results[i] == i);
    for (size_t j = 0; j < i; j++)
      EXPECT(strcmp(mcclGetErrorString(results[i]), mcclGetErrorString(results[j])) != 0);
  }
  EXPECT(mcclGetVersion(NULL) == mcclInvalidArgument && mcclGetLastError(NULL)[0] != '\0');
  EXPECT(mcclGroupEnd() == mcclInvalidUsage);

  char *report = NULL;
  OK(mcclGetInfo(&report));
  EXPECT(strstr(report, "MCCL_TRANSPORT") != NULL);
  free(report);

  void *memory = NULL;
  OK(mcclMemAlloc(&memory, 100));
  EXPECT((uintptr_t)memory % (uintptr_t)sysconf(_SC_PAGESIZE) == 0 && ((char *)memory)[99] == 0);
  OK(mcclMemFree(memory));
}

struct search {
  uint64_t id;
  unsigned ranks_seen; /* a bit for each rank */
};

static void visit(const mcclStatus_t *status, void *context) {
  struct search *search = context;
  EXPECT(status->size >= offsetof(mcclStatus_t, recentCalls) + sizeof status->recentCalls);
  if (status->id == search->id) search->ranks_seen |= 1U << status->rank;
}

void use_status(mcclComm_t comm, int rank) {
  mcclStatus_t initial = MCCL_STATUS_INITIALIZER;
  mcclStatus_t *status = guarded(&initial, sizeof initial);
  OK(mcclBarrier(comm, NULL));
  OK(mcclCommGetStatus(comm, status));
  EXPECT(strcmp(status->name, "release 0.1") == 0 && status->pid == getpid() && !status->stopped);
  EXPECT(status->rank == rank && status->ranks == RANKS);
  EXPECT(status->shmPeers + status->udpPeers + status->verbsPeers == RANKS - 1);
  EXPECT(status->waitsFor == -1 && status->waitedSeconds == 0);
  EXPECT(status->calls > 0 && status->payloadBytes > 0);
  if (status->udpPeers > 0) {
    EXPECT(status->packetsSent > 0 && status->bytesSent > status->packetsSent);
    EXPECT(status->packetsReceived > 0 && status->bytesReceived > status->packetsReceived);
  }
  EXPECT(status->retransmissions <= status->packetsSent);
  EXPECT(status->rejectedPackets <= status->packetsReceived);
  EXPECT(!status->call[0] && !status->failure[0] && strstr(status->recentCalls, "barrier"));

  struct search search = {.id = status->id};
  OK(mcclVisitRanks(visit, &search));
  EXPECT(search.ranks_seen == (1U << RANKS) - 1);
  OK(mcclBarrier(comm, NULL));
}
