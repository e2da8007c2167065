/* A message's buffer, with a mark for each unit of it, and the pool that buffers come from.
 *
 * A pool grows on demand and hands out the buffer that came back last, so that memory follows what
 * is really in flight and stays in cache. */
#ifndef TRANSPORT_RELIABLE_MESSAGE_H
#define TRANSPORT_RELIABLE_MESSAGE_H

#include "transport/link.h"

/* How many slots a link's rings have: a power of two above any capacity. */
enum { MESSAGE_SLOTS = 256 };

struct message {
  struct message *next_free;
  uint8_t *bytes; /* the link's header, then the payload, which starts a cache line */
  const uint8_t
      *borrowed; /* at the sender: the payload, while it is only where the caller has it */
  uint32_t size;
  uint32_t marked_bytes;
  uint32_t unacknowledged_bytes; /* at the sender */
  uint64_t marks[];
};

/* Bytes of a message: from the start of a unit to the end of one, or of the message. */
struct span {
  uint32_t offset, bytes;
};

struct message_pool {
  struct link_capacity capacity;
  struct message *free;
};

/* The buffer that `pool_take` gives next, or NULL if memory is short. */
struct message *pool_top(struct message_pool *pool);
struct message *pool_take(struct message_pool *pool);
void pool_give(struct message_pool *pool, struct message *message);
/* Frees the buffers that have come back. */
void pool_clear(struct message_pool *pool);

static inline uint8_t *message_payload(const struct message *message) {
  return message->bytes + sizeof(struct link_header);
}

/* Sets the size, and clears every mark. */
void message_reset(struct message *message, uint32_t size);
void message_mark(struct message *message, struct span span);
void message_unmark(struct message *message, struct span span);
/* How many of the span's bytes are marked. */
uint32_t message_count_marked(const struct message *message, struct span span);
/* The first stretch of marked bytes, of which there must be some. */
struct span message_first_marked(const struct message *message);

#endif
