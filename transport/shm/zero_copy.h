/* Reading a payload directly from another process of the job. It is copied once, with
 * process_vm_readv, or not at all if it is in that process's arena. */
#ifndef TRANSPORT_SHM_ZERO_COPY_H
#define TRANSPORT_SHM_ZERO_COPY_H

#include <stdatomic.h>

#include "transport/shm/arena.h"

/* Identifies a process. Its pid may mean another process in the reader's PID namespace, so the
 * reader first checks that it finds the token in that process's memory. */
struct remote_process {
  int32_t pid;
  uint64_t token;
  const uint64_t *token_address; /* in that process */
};

/* The location of a payload in the sender's memory. */
struct zero_copy_ref {
  const void *address;
  struct arena_place place;
};

enum { MAX_SPARE_READERS = 16 };

/* Readers of one process's memory that no link is using. A link has a reader only for the time of
 * one message, so their buffers and mappings do not add up over link groups. Any thread may use it.
 * Its owner sets the first two fields and zeroes the rest. */
struct reader_pool {
  const struct remote_process *process;
  int max_spares;
  _Atomic(struct remote_reader *) spares[MAX_SPARE_READERS];
};

/* Fills in this process's identity. `token` must outlive it, and must be in private memory: a peer
 * that maps shared memory at the same address could otherwise find the token in itself. */
void remote_process_init(struct remote_process *process, uint64_t *token);

/* Returns NULL for lack of memory. One thread at a time may use the reader. */
struct remote_reader *reader_pool_take(struct reader_pool *pool);
void reader_pool_return(struct reader_pool *pool, struct remote_reader *reader);
void reader_pool_free(struct reader_pool *pool);

/* Returns the payload, from the sender's arena if that can be mapped. Otherwise it is copied to
 * `destination`, or if that is NULL, to a buffer that is valid until the next call. Returns NULL if
 * the system does not allow the read. */
const void *remote_reader_read(struct remote_reader *reader, const struct zero_copy_ref *ref,
                               size_t bytes, void *destination);

#endif
