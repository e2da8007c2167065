/* The receiving half of a link. It puts fragments together in any order; a message's marks are the
 * parts that have arrived. */
#ifndef TRANSPORT_RELIABLE_RECEIVE_QUEUE_H
#define TRANSPORT_RELIABLE_RECEIVE_QUEUE_H

#include "transport/reliable/message.h"
#include "transport/reliable/packet.h"

struct inbox {
  struct message_pool *pool;
  uint64_t released;   /* also the number of the message to be read next */
  uint64_t advertised; /* what the peer was last told of `released` */
  uint64_t seen;       /* one past the highest number that has begun to arrive */
  struct message *slots[MESSAGE_SLOTS];
};

/* Where a fragment that is not yet authenticated belongs. */
struct placement {
  struct message *message; /* NULL if it has been released */
  uint64_t number;
  uint32_t message_bytes;
  struct span span;
  uint8_t *target; /* where it may be opened, or NULL if that would write over what has arrived */
};

void inbox_init(struct inbox *inbox, struct message_pool *pool, uint64_t first_number);
void inbox_clear(struct inbox *inbox);

/* Changes nothing in the inbox. False if the fragment is out of bounds, or memory is short. */
bool inbox_place(const struct inbox *inbox, const struct packet *packet, size_t bytes,
                 struct placement *placement);
/* Takes the fragment just placed, now opened at `plain`. Returns whether a message became whole. */
bool inbox_accept(struct inbox *inbox, const struct placement *placement, const uint8_t *plain);

/* As the link's. */
bool inbox_peek(const struct inbox *inbox, struct link_message *message);
void inbox_release(struct inbox *inbox);

/* Whether the peer should hear of the releases now, rather than with the next packet. */
bool inbox_owes_credit(const struct inbox *inbox);

#endif
