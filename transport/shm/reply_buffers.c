#include "transport/shm/reply_buffers.h"

#include <sys/resource.h>

enum {
  BUDGET_BYTES = 4 << 20,
  /* A limit is tight if it leaves less than this for each process that shares the segment. */
  AMPLE_BYTES = 64 << 20,
  /* Making a buffer takes as long as several messages, so a link that is little used makes none. */
  PAYLOADS_BEFORE_EACH_BUFFER = 16,
};

static bool is_tight(int resource, int processes) {
  struct rlimit limit;
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur / (rlim_t)processes < AMPLE_BYTES;
}

void reply_budget_init(struct reply_budget *budget, int processes) {
  bool is_limited = is_tight(RLIMIT_FSIZE, processes) || is_tight(RLIMIT_AS, processes);
  *budget = (struct reply_budget){.limit_bytes = is_limited ? 0 : BUDGET_BYTES};
}

static bool make_buffer(struct reply_buffers *buffers) {
  struct segment *segment = buffers->segment;
  struct error_text unused;
  size_t bytes = buffers->buffer_bytes;
  if (!*buffers->shared_block)
    *buffers->shared_block = segment_reserve(segment, REPLY_BUFFERS_OF_EACH_END * bytes, &unused);
  if (!*buffers->shared_block) return false;
  uint64_t address = block_address(*buffers->shared_block) + (size_t)buffers->made * bytes;
  char *base = segment_at(segment, address, &unused);
  if (!base || !segment_allocate(segment, address, bytes, &unused)) return false;
  segment_populate(base, bytes);
  buffers->made++;
  reply_buffers_push(buffers, (struct reply_buffer){address, base});
  return true;
}

static bool add_buffer(struct reply_buffers *buffers, size_t limit_bytes) {
  size_t bytes = buffers->buffer_bytes;
  struct reply_budget *budget = buffers->budget;
  if (buffers->made == REPLY_BUFFERS_OF_EACH_END) return false;
  if (atomic_fetch_add(&budget->used_bytes, bytes) + bytes <= limit_bytes && make_buffer(buffers))
    return true;
  budget->used_bytes -= bytes;
  return false;
}

void reply_buffers_note_miss(struct reply_buffers *buffers) {
  size_t limit_bytes = buffers->budget->limit_bytes;
  /* The first communicator may see little use, so the other half is kept for links that are
   * busy. */
  while (buffers->allocates_early) buffers->allocates_early = add_buffer(buffers, limit_bytes / 2);
  if (buffers->payloads_read < PAYLOADS_BEFORE_EACH_BUFFER) return;
  buffers->payloads_read = 0;
  add_buffer(buffers, limit_bytes);
}

void reply_buffers_close(struct reply_buffers *buffers) {
  buffers->budget->used_bytes -= (size_t)buffers->made * buffers->buffer_bytes;
}
