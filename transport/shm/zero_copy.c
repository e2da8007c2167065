#include "transport/shm/zero_copy.h"

#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "crypto/keys.h"

enum { BUFFER_ALIGNMENT = 64 };

struct remote_reader {
  const struct remote_process *process;
  bool verified;
  struct arena_view view;
  void *buffer;
  size_t buffer_bytes;
};

void remote_process_init(struct remote_process *process, uint64_t *token) {
  process->token_address = keys_random(token, sizeof *token) ? token : NULL;
  process->token = *token;
  process->pid = getpid();
}

static bool read_from(const struct remote_process *process, void *to, const void *from,
                      size_t bytes) {
  struct iovec local = {to, bytes};
  struct iovec remote = {(void *)from, bytes};
  return process_vm_readv(process->pid, &local, 1, &remote, 1, 0) == (ssize_t)bytes;
}

static bool verify_process(struct remote_reader *reader) {
  const struct remote_process *process = reader->process;
  uint64_t token;
  if (!reader->verified)
    reader->verified =
        read_from(process, &token, process->token_address, sizeof token) && token == process->token;
  return reader->verified;
}

static void *buffer_for(struct remote_reader *reader, size_t bytes) {
  if (bytes <= reader->buffer_bytes) return reader->buffer;
  bytes = (bytes + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
  free(reader->buffer);
  reader->buffer = aligned_alloc(BUFFER_ALIGNMENT, bytes);
  reader->buffer_bytes = reader->buffer ? bytes : 0;
  return reader->buffer;
}

const void *remote_reader_read(struct remote_reader *reader, const struct zero_copy_ref *ref,
                               size_t bytes, void *destination) {
  if (ref->place.descriptor >= 0) {
    const void *mapped = arena_view_at(&reader->view, reader->process->pid, ref->place, bytes);
    if (mapped) return mapped;
  }
  if (!verify_process(reader)) return NULL;
  if (!destination) destination = buffer_for(reader, bytes);
  bool read = destination && read_from(reader->process, destination, ref->address, bytes);
  return read ? destination : NULL;
}

static void free_reader(struct remote_reader *reader) {
  if (!reader) return;
  arena_view_close(&reader->view);
  free(reader->buffer);
  free(reader);
}

struct remote_reader *reader_pool_take(struct reader_pool *pool) {
  for (int i = 0; i < pool->max_spares; i++) {
    struct remote_reader *spare = pool->spares[i] ? atomic_exchange(&pool->spares[i], NULL) : NULL;
    if (spare) return spare;
  }
  struct remote_reader *reader = calloc(1, sizeof *reader);
  if (reader) reader->process = pool->process;
  return reader;
}

void reader_pool_return(struct reader_pool *pool, struct remote_reader *reader) {
  for (int i = 0; i < pool->max_spares; i++) {
    struct remote_reader *none = NULL;
    if (atomic_compare_exchange_strong(&pool->spares[i], &none, reader)) return;
  }
  free_reader(reader);
}

void reader_pool_free(struct reader_pool *pool) {
  for (int i = 0; i < pool->max_spares; i++) free_reader(pool->spares[i]);
}
