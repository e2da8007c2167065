#include "mccl/exec/transfer.h"

#include <string.h>

#include "mccl/kernels/box.h"

const void *transfer_read(const struct transfer *send, size_t offset, size_t bytes,
                          void *send_buffer) {
  if (bytes == 0) return NULL;
  if (!send->box) return send->buffer + offset;
  box_read(send->box, offset, bytes, send_buffer);
  return send_buffer;
}

void transfer_write(const struct transfer *receive, size_t offset, size_t bytes, const void *from) {
  if (receive->box)
    box_write(receive->box, offset, bytes, from);
  else if (bytes > 0)
    memmove(receive->buffer + offset, from, bytes);
}

void transfer_copy(const struct transfer *receive, const struct transfer *send, size_t offset,
                   size_t bytes) {
  if (!send->box)
    transfer_write(receive, offset, bytes, transfer_read(send, offset, bytes, NULL));
  else if (receive->box)
    box_copy(receive->box, send->box, offset, bytes);
  else
    box_read(send->box, offset, bytes, receive->buffer + offset);
}
