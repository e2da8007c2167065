/* One collective, send or receive, from its issue to its end. */
#ifndef MCCL_COMM_OPERATION_H
#define MCCL_COMM_OPERATION_H

#include <stdatomic.h>

#include "mccl/base/error.h"
#include "mccl/comm/health.h"
#include "mccl/exec/call.h"
#include "mccl/exec/transfer.h"
#include "mccl/observe/recorder.h"

/* For how long an operation has made no progress. Only the watchdog writes it. */
struct stall {
  uint64_t activity;
  uint64_t for_ns;
  uint64_t untimed_ns; /* the part of `for_ns` that does not count towards the timeout */
  bool seen;
};

/* Which of its communicator's queues holds an operation. It needs that communicator's lock. */
enum operation_stage {
  OPERATION_UNLISTED,
  OPERATION_ISSUED, /* a collective that its stream has not reached yet */
  OPERATION_STARTED,
  OPERATION_UNANNOUNCED /* It has finished, and its on_finish is due. */
};

/* Its maker fills in `comm`, `is_transfer` and the call or transfer. The rest starts as zero. */
struct operation {
  mcclComm_t comm; /* Only the layers above this folder look inside it. */
  bool is_transfer;
  bool is_urgent; /* It is large, or signals a semaphore, so it must not wait for a tick. */
  enum operation_stage stage;
  _Atomic uint32_t finished;
  mcclResult_t result;
  /* Called once it has finished, on any thread, without the communicator's lock. May be NULL. */
  void (*on_finish)(struct operation *operation);
  mcclStream_t stream;
  /* For a queued transfer, this points to the flag that mcclStreamSuspendTimeout sets. */
  const atomic_bool *timeout_suspended;
  struct operation *next_in_batch;
  TAILQ_ENTRY(operation) queue; /* in the communicator's queue that `stage` names */
  struct stall stall;
  struct recorded_call recorded;
  union {
    struct call call;
    struct transfer transfer;
  };
};

TAILQ_HEAD(operation_queue, operation);

static inline void operation_record(const struct operation *operation, struct call_record *record) {
  record->state = CALL_RUNNING;
  if (operation->is_transfer) {
    record->kind = operation->transfer.sends ? CALL_SEND : CALL_RECEIVE;
    record->peer = operation->transfer.peer;
    record->tag = operation->transfer.tag;
  } else {
    record->kind = CALL_COLLECTIVE;
    record->signature = operation->call.signature;
  }
}

/* The size of its larger buffer. */
static inline size_t operation_payload_bytes(const struct operation *operation) {
  if (operation->is_transfer) return operation->transfer.bytes;
  const struct call *call = &operation->call;
  if (call->uneven_blocks) return call->uneven_bytes;
  return (call->input.total > call->output.total ? call->input.total : call->output.total) *
         call->element_bytes;
}

struct signature_text operation_format(const struct operation *operation);

/* Raises the communicator's failure, or why else it takes no calls, as this operation's error. */
mcclResult_t operation_raise(const struct operation *operation, const struct health *health)
    __attribute__((cold));

/* Frees what the operation owns. `failure` is NULL if it succeeded or was never issued. */
void operation_clean_up(struct operation *operation, const struct error *failure);

#endif
