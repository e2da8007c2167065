/* A send or a receive whose arguments have been checked. */
#ifndef MCCL_EXEC_TRANSFER_H
#define MCCL_EXEC_TRANSFER_H

#include <mccl.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "mccl/base/multimap.h"

struct transfer {
  bool sends;
  bool exact; /* a receive that must fill its buffer */
  int peer;   /* MCCL_ANY_SOURCE until it is matched */
  int tag;
  mcclDataType_t type;
  char *buffer;
  struct box *box;          /* owned; if not NULL, it is used in place of `buffer` */
  size_t bytes;             /* a receive's capacity, until it is matched */
  mcclRecvStatus_t *status; /* may be NULL */

  /* Only the matcher uses the rest. */
  TAILQ_ENTRY(transfer) queue;
  struct multimap_node node; /* while it waits for a match, or for a CTS */
  uint64_t order;            /* among the receives that have been posted */
  uint32_t number;           /* identifies the send in a rendezvous */
  size_t moved_bytes;
};

TAILQ_HEAD(transfer_queue, transfer);

/* Returns these bytes of the message: in the buffer, or gathered from a box into `send_buffer`. */
const void *transfer_read(const struct transfer *send, size_t offset, size_t bytes,
                          void *send_buffer);
void transfer_write(const struct transfer *receive, size_t offset, size_t bytes, const void *from);
/* Copies these bytes of a message that this rank sends to itself. */
void transfer_copy(const struct transfer *receive, const struct transfer *send, size_t offset,
                   size_t bytes);

#endif
