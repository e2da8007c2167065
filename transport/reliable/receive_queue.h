/* The receiving half of a link, which its connection owns. It reassembles fragments that arrive in
 * any order. A message's marked units are those that have arrived. */
#ifndef TRANSPORT_RELIABLE_RECEIVE_QUEUE_H
#define TRANSPORT_RELIABLE_RECEIVE_QUEUE_H

#include "transport/reliable/message.h"
#include "transport/reliable/packet.h"

struct receive_queue {
  struct message_pool *pool;
  uint64_t released;   /* the count of released messages, and so the next to read */
  uint64_t advertised; /* the value of `released` that was last sent to the peer */
  uint64_t seen;       /* one past the highest number that has begun to arrive */
  struct message_buffer *slots[MESSAGE_SLOTS];
};

/* The place in a message of a fragment that is not yet authenticated. */
struct placement {
  struct message_buffer *message; /* NULL if the message was already released */
  uint64_t number;
  uint32_t message_bytes;
  struct byte_range span;
  /* The fragment may be decrypted to here. It is NULL if that would overwrite received data. */
  uint8_t *target;
};

void receive_queue_init(struct receive_queue *receive_queue, struct message_pool *pool,
                        uint64_t first_number);
void receive_queue_clear(struct receive_queue *receive_queue);

/* Finds the place for a fragment without changing the queue. Returns false if the fragment is out
 * of bounds, or if memory is short. */
bool receive_queue_place(const struct receive_queue *receive_queue, const struct packet *packet,
                         size_t bytes, struct placement *placement);
/* Accepts the fragment that was just placed and has been decrypted to `plain`. Returns whether it
 * completed a message. */
bool receive_queue_accept(struct receive_queue *receive_queue, const struct placement *placement,
                          const uint8_t *plain);

/* These two implement the link's `peek` and `release`. */
bool receive_queue_peek(const struct receive_queue *receive_queue, struct link_message *message);
void receive_queue_release(struct receive_queue *receive_queue);

/* Returns whether the peer should be told of released messages now, and not with the next
 * packet. */
bool receive_queue_owes_credit(const struct receive_queue *receive_queue);

#endif
