#include "transport/shm/zero_copy.h"

#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "crypto/keys.h"

enum { BUFFER_ALIGNMENT = 64 };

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

const void *remote_reader_read(struct remote_reader *reader, const struct zero_copy_ref *ref,
                               size_t bytes, void *destination) {
  if (ref->place.descriptor >= 0) {
    const void *mapped = arena_view_at(&reader->view, reader->process->pid, ref->place, bytes);
    if (mapped) return mapped;
  }
  if (!verify_process(reader)) return NULL;
  if (!destination && !reader->buffer)
    reader->buffer = aligned_alloc(BUFFER_ALIGNMENT, reader->buffer_bytes);
  if (!destination) destination = reader->buffer;
  bool read = destination && read_from(reader->process, destination, ref->address, bytes);
  return read ? destination : NULL;
}

void remote_reader_close(struct remote_reader *reader) {
  arena_view_close(&reader->view);
  free(reader->buffer);
}
