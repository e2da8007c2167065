/* The receiving half of a link. It puts fragments together in any order; a message's marks are the
 * parts that have arrived. */
#ifndef TRANSPORT_RELIABLE_RECEIVE_QUEUE_H
#define TRANSPORT_RELIABLE_RECEIVE_QUEUE_H

#include "transport/reliable/message.h"
#include "transport/reliable/packet.h"

struct receive_queue {
  struct message_pool *pool;
  uint64_t released;   /* also the number of the message to be read next */
  uint64_t advertised; /* what the peer was last told of `released` */
  uint64_t seen;       /* one past the highest number that has begun to arrive */
  struct message_buffer *slots[MESSAGE_SLOTS];
};

/* Where a fragment that is not yet authenticated belongs. */
struct placement {
  struct message_buffer *message; /* NULL if it has been released */
  uint64_t number;
  uint32_t message_bytes;
  struct byte_range span;
  uint8_t *target; /* where it may be opened, or NULL if that would write over what has arrived */
};

void receive_queue_init(struct receive_queue *receive_queue, struct message_pool *pool,
                        uint64_t first_number);
void receive_queue_clear(struct receive_queue *receive_queue);

/* Changes nothing in the inbox. False if the fragment is out of bounds, or memory is short. */
bool receive_queue_place(const struct receive_queue *receive_queue, const struct packet *packet,
                         size_t bytes, struct placement *placement);
/* Takes the fragment just placed, now opened at `plain`. Returns whether a message became whole. */
bool receive_queue_accept(struct receive_queue *receive_queue, const struct placement *placement,
                          const uint8_t *plain);

/* As the link's. */
bool receive_queue_peek(const struct receive_queue *receive_queue, struct link_message *message);
void receive_queue_release(struct receive_queue *receive_queue);

/* Whether the peer should hear of the releases now, rather than with the next packet. */
bool receive_queue_owes_credit(const struct receive_queue *receive_queue);

#endif
