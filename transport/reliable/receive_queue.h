/* The messages of a stream at its receiver. The stream owns the queue, which reassembles fragments
 * that arrive in any order. A message's marked units are those that have arrived. */
#ifndef TRANSPORT_RELIABLE_RECEIVE_QUEUE_H
#define TRANSPORT_RELIABLE_RECEIVE_QUEUE_H

#include "transport/reliable/message.h"
#include "transport/reliable/packet.h"

struct receive_queue {
  struct message_pool *pool;
  uint32_t most_payload_bytes;
  uint64_t released; /* the count of released messages, and so the next to read */
  uint64_t seen;     /* one past the highest number that has begun to arrive */
  struct message_ring ring;
};

/* The place in a message of a fragment that is not yet authenticated. */
struct placement {
  bool wanted; /* false if the message was already released */
  uint64_t number;
  uint32_t message_bytes;
  struct byte_range span;
  /* The fragment may be decrypted to here. It is NULL if that would overwrite received data. */
  uint8_t *target;
};

void receive_queue_init(struct receive_queue *receive_queue, struct message_pool *pool,
                        uint32_t most_payload_bytes, uint64_t first_number);
/* Drops the first incomplete message and all that follow it. */
void receive_queue_truncate(struct receive_queue *receive_queue);
void receive_queue_clear(struct receive_queue *receive_queue);

/* Finds the place for a fragment without changing the queue. Returns false if the fragment is out
 * of bounds, or if its message's number is not below `limit`. */
bool receive_queue_place(const struct receive_queue *receive_queue, const struct packet *packet,
                         size_t bytes, uint64_t limit, struct placement *placement);
/* Makes sure that the fragment that was just placed has a buffer. Returns false if memory is
 * short. */
bool receive_queue_allocate(struct receive_queue *receive_queue, const struct placement *placement);
/* Accepts that fragment, which has been decrypted to `plain`. Returns whether it completed a
 * message. */
bool receive_queue_accept(struct receive_queue *receive_queue, const struct placement *placement,
                          const uint8_t *plain);

/* These two implement the link's `peek` and `release`. */
bool receive_queue_peek(const struct receive_queue *receive_queue, struct link_message *message);
void receive_queue_release(struct receive_queue *receive_queue);

#endif
