/* Reading a payload where it lies, in another process of the job, so that it is copied only once,
 * or not at all if it lies in that process's arena. */
#ifndef TRANSPORT_SHM_ZERO_COPY_H
#define TRANSPORT_SHM_ZERO_COPY_H

#include "transport/shm/arena.h"

/* How a process can be recognised, since in a peer's namespace its pid may mean another one. */
struct remote_process {
  int32_t pid;
  uint64_t token;
  const uint64_t *token_address; /* in that process */
};

/* A payload's place in its lender. */
struct zero_copy_ref {
  const void *address;
  struct arena_place place;
};

/* One thread at a time may use it. It starts as zero, but for the first two fields. */
struct remote_reader {
  const struct remote_process *process;
  size_t buffer_bytes; /* the largest payload */
  bool verified;
  struct arena_view view;
  void *buffer;
};

/* Fills in this process's identity. `token` must outlast it, in private memory: a peer that maps
 * shared memory at the same address would find the token in itself. */
void remote_process_init(struct remote_process *process, uint64_t *token);

/* Returns the payload: in the lender's arena, else in `destination`, or if that is NULL in a buffer
 * that lasts until the next call. NULL if the system does not allow it. */
const void *remote_reader_read(struct remote_reader *reader, const struct zero_copy_ref *ref,
                               size_t bytes, void *destination);
void remote_reader_close(struct remote_reader *reader);

#endif
