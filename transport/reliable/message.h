/* Message buffers, each with a bitmap that marks its 64-byte units, and the pool that they come
 * from. The endpoint owns the pool, and one thread at a time may use it.
 *
 * A pool grows on demand and reuses the most recently returned buffer first, so that memory use
 * follows what is really in flight and stays in cache. */
#ifndef TRANSPORT_RELIABLE_MESSAGE_H
#define TRANSPORT_RELIABLE_MESSAGE_H

#include "transport/link.h"

/* A buffer of class 0 has the least room for a payload, and each further class has twice as
 * much. */
enum { MESSAGE_LEAST_ROOM_BYTES = 256, MESSAGE_SIZE_CLASSES = 15 };

struct message_buffer {
  struct message_buffer *next_free;
  /* The link's header comes first, then the payload, which starts a cache line. */
  uint8_t *bytes;
  /* At the sender, this is the caller's buffer for as long as the payload has not been copied. */
  const uint8_t *user_payload;
  uint32_t size_class;
  uint32_t size;
  uint32_t marked_bytes;
  uint32_t unacknowledged_bytes; /* at the sender */
  uint64_t marks[];
};

/* A range of a message. It starts on a unit boundary, and ends on one or at the message's end. */
struct byte_range {
  uint32_t offset, bytes;
};

struct message_pool {
  struct message_buffer *free[MESSAGE_SIZE_CLASSES];
  uint64_t free_bytes;
  uint64_t sending_bytes; /* of the messages that send queues keep */
};

/* A queue's messages, by number. A zeroed ring has no slots. */
struct message_ring {
  struct message_buffer **slots;
  uint32_t size; /* a power of two */
};

/* Returns the buffer that `message_pool_take` will give next, or NULL if memory is short. */
struct message_buffer *message_pool_peek(struct message_pool *pool, size_t payload_bytes);
struct message_buffer *message_pool_take(struct message_pool *pool, size_t payload_bytes);
void message_pool_give(struct message_pool *pool, struct message_buffer *message);
/* Frees the buffers that have been returned to the pool. */
void message_pool_clear(struct message_pool *pool);

/* Makes sure that the ring has slots for the numbers from `first` to `last`. It holds no message
 * before `first`. Returns false if memory is short. */
bool message_ring_fit(struct message_ring *ring, uint64_t first, uint64_t last);
void message_ring_clear(struct message_ring *ring);

static inline struct message_buffer **message_ring_slot(const struct message_ring *ring,
                                                        uint64_t number) {
  return &ring->slots[number & (ring->size - 1)];
}

/* Returns the largest payload that fits in the buffer. */
static inline size_t message_room_bytes(const struct message_buffer *message) {
  return (size_t)MESSAGE_LEAST_ROOM_BYTES << message->size_class;
}

static inline uint8_t *message_payload(const struct message_buffer *message) {
  return message->bytes + sizeof(struct link_header);
}

/* Sets the size, and clears every mark. */
void message_reset(struct message_buffer *message, uint32_t size);
void message_mark(struct message_buffer *message, struct byte_range span);
void message_unmark(struct message_buffer *message, struct byte_range span);
/* Returns how many bytes of `span` are marked. */
uint32_t message_count_marked(const struct message_buffer *message, struct byte_range span);
/* Returns the first range of marked bytes. The message must have some. */
struct byte_range message_first_marked(const struct message_buffer *message);

#endif
