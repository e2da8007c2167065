/* A send or a receive whose arguments have been checked. */
#ifndef MCCL_EXEC_TRANSFER_H
#define MCCL_EXEC_TRANSFER_H

#include <mccl.h>
#include <stdbool.h>
#include <sys/queue.h>

struct transfer {
  bool sends;
  bool exact; /* a receive that must fill its buffer */
  int peer;   /* MCCL_ANY_SOURCE until it is matched */
  int tag;
  mcclDataType_t type;
  char *buffer;
  struct box *box;          /* owned; if not NULL, it stands for `buffer` */
  size_t bytes;             /* a receive's capacity, until it is matched */
  mcclRecvStatus_t *status; /* may be NULL */

  /* The matcher's own. */
  TAILQ_ENTRY(transfer) queue;
  uint32_t number; /* names a long message to its sender */
  size_t moved_bytes;
};

TAILQ_HEAD(transfer_queue, transfer);

/* Where these bytes of the message are: in the buffer, or gathered into `room` from a box. */
const void *transfer_read(const struct transfer *send, size_t offset, size_t bytes, void *room);
void transfer_write(const struct transfer *receive, size_t offset, size_t bytes, const void *from);
/* The whole of a message from this rank to itself. */
void transfer_copy(const struct transfer *receive, const struct transfer *send);

#endif
