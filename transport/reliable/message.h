/* A message's buffer, with a mark for each unit of it, and the pool that buffers come from.
 *
 * A pool grows on demand and hands out the buffer that came back last, so that memory follows what
 * is really in flight and stays in cache. */
#ifndef TRANSPORT_RELIABLE_MESSAGE_H
#define TRANSPORT_RELIABLE_MESSAGE_H

#include "transport/link.h"

/* How many slots a link's rings have: a power of two above any capacity. */
enum { MESSAGE_SLOTS = 256 };

struct message_buffer {
  struct message_buffer *next_free;
  uint8_t *bytes; /* the link's header, then the payload, which starts a cache line */
  const uint8_t
      *user_payload; /* at the sender: the payload, while it is only where the caller has it */
  uint32_t size;
  uint32_t marked_bytes;
  uint32_t unacknowledged_bytes; /* at the sender */
  uint64_t marks[];
};

/* Bytes of a message: from the start of a unit to the end of one, or of the message. */
struct byte_range {
  uint32_t offset, bytes;
};

struct message_pool {
  struct link_capacity capacity;
  struct message_buffer *free;
};

/* The buffer that `pool_take` gives next, or NULL if memory is short. */
struct message_buffer *pool_peek(struct message_pool *pool);
struct message_buffer *pool_take(struct message_pool *pool);
void pool_give(struct message_pool *pool, struct message_buffer *message);
/* Frees the buffers that have come back. */
void pool_clear(struct message_pool *pool);

static inline uint8_t *message_payload(const struct message_buffer *message) {
  return message->bytes + sizeof(struct link_header);
}

/* Sets the size, and clears every mark. */
void message_reset(struct message_buffer *message, uint32_t size);
void message_mark(struct message_buffer *message, struct byte_range span);
void message_unmark(struct message_buffer *message, struct byte_range span);
/* How many of the span's bytes are marked. */
uint32_t message_count_marked(const struct message_buffer *message, struct byte_range span);
/* The first stretch of marked bytes, of which there must be some. */
struct byte_range message_first_marked(const struct message_buffer *message);

#endif
