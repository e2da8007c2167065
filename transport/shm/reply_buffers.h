/* Buffers that pass from one end of a link to the other with the messages in them.
 *
 * The end that has read a payload keeps its buffer, and writes its own next payload there. Those
 * cache lines are then still in that core's cache, so they cross between cores once for each
 * message. A slot of the writer's data area has to be taken back from the reader's cache first, and
 * so crosses twice. When traffic goes one way, the buffers collect at the reader, and the writer
 * uses its area. */
#ifndef TRANSPORT_SHM_REPLY_BUFFERS_H
#define TRANSPORT_SHM_REPLY_BUFFERS_H

#include "transport/shm/segment.h"

enum { REPLY_BUFFERS_OF_EACH_END = 4 };

struct reply_buffer {
  uint64_t address;
  char *base;
};

/* The memory for the buffers that one process makes in a segment. Any thread may use it. */
struct reply_budget {
  size_t limit_bytes;
  atomic_size_t used_bytes; /* by the links that are open */
};

/* The budget is 0 under a tight `ulimit -f` or `ulimit -v`, so that these buffers do not take the
 * room that a data area needs. `processes` share the segment. */
void reply_budget_init(struct reply_budget *budget, int processes);

/* One end's part. The link owns it, sets the first five fields, and zeroes the rest. */
struct reply_buffers {
  struct segment *segment;
  struct reply_budget *budget;
  _Atomic uint64_t *shared_block; /* gets the block in which this end makes its buffers */
  uint32_t buffer_bytes;
  bool allocates_early; /* Make them at the first miss, so that no later call pays for it. */

  uint32_t payloads_read; /* since this end last tried to make a buffer */
  int made, held;
  struct reply_buffer stack[2 * REPLY_BUFFERS_OF_EACH_END]; /* The latest to be read is on top. */
};

/* Returns the buffer for the next payload, or NULL if this end holds none. */
static inline const struct reply_buffer *reply_buffers_top(const struct reply_buffers *buffers) {
  return buffers->held > 0 ? &buffers->stack[buffers->held - 1] : NULL;
}

static inline void reply_buffers_pop(struct reply_buffers *buffers) { buffers->held--; }

static inline void reply_buffers_push(struct reply_buffers *buffers, struct reply_buffer buffer) {
  buffers->stack[buffers->held++] = buffer;
}

/* Call it after writing a payload for which there was no buffer. It makes one if the link is busy
 * in both directions, and the process can spare the memory. */
void reply_buffers_note_miss(struct reply_buffers *buffers);

/* The memory stays in `shared_block`, for the region to free. */
void reply_buffers_close(struct reply_buffers *buffers);

#endif
