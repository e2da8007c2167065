/* Keeps a communicator's status page, and its part of the trace. Needs the communicator's lock. */
#ifndef MCCL_OBSERVE_RECORDER_H
#define MCCL_OBSERVE_RECORDER_H

#include "mccl/bootstrap/bootstrap.h"
#include "mccl/comm/operation.h"
#include "mccl/observe/page.h"

struct recorder {
  struct page *page;
  int descriptor;
  int track; /* in the trace; 0 if none is being written */
};

/* Once the fabric is open. A zeroed recorder may be closed and freed. */
mcclResult_t recorder_open(struct mcclComm *comm, const struct membership *membership);
/* Hides the page from other processes. */
void recorder_close(struct recorder *recorder);
void recorder_free(struct recorder *recorder);

/* Neither makes a system call or reads a clock, unless a trace is being written. */
void recorder_note_start(struct recorder *recorder, struct operation *operation);
void recorder_note_finish(struct recorder *recorder, const struct operation *operation);

/* These bring the page up to date: how the peers are reached, and then what changes over time. */
void recorder_count_peers(struct mcclComm *comm);
void recorder_refresh(struct mcclComm *comm);

#endif
