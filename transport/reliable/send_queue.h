/* The sending half of a link. It keeps each message until all of it is acknowledged; a message's
 * marks are the parts that wait to be sent, for the first time or again. */
#ifndef TRANSPORT_RELIABLE_SEND_QUEUE_H
#define TRANSPORT_RELIABLE_SEND_QUEUE_H

#include "transport/reliable/message.h"

struct send_queue {
  struct message_pool *pool;
  uint64_t next;          /* the number of the next message to be committed */
  uint64_t released;      /* by the peer, as far as is known */
  uint64_t first_waiting; /* no earlier message has a part that waits */
  uint64_t waiting_bytes;
  struct message_buffer *room;
  struct message_buffer *slots[MESSAGE_SLOTS];
};

/* A part of a message. */
struct message_range {
  uint64_t number;
  struct byte_range span;
};

void send_queue_init(struct send_queue *send_queue, struct message_pool *pool,
                     uint64_t first_number);
void send_queue_clear(struct send_queue *send_queue);

static inline bool send_queue_is_full(const struct send_queue *send_queue) {
  return send_queue->next - send_queue->released >= send_queue->pool->capacity.messages;
}

/* As the link's `reserve`. */
void *send_queue_reserve(struct send_queue *send_queue);
/* Queues a message, but only borrows a payload that is not the room. */
void send_queue_commit(struct send_queue *send_queue, const struct link_header *header,
                       const void *payload, size_t bytes);
/* Copies what is borrowed and still needed: of the newest message, or of all. */
void send_queue_detach_newest(struct send_queue *send_queue);
void send_queue_detach_all(struct send_queue *send_queue);

/* The oldest piece that waits, of which there must be one. */
struct message_range send_queue_next_range(struct send_queue *send_queue);
uint32_t send_queue_message_bytes(const struct send_queue *send_queue, uint64_t number);
/* Where a waiting piece's bytes are. */
const uint8_t *send_queue_read(struct send_queue *send_queue, struct message_range range);

/* Each piece that is sent is later acknowledged or lost, once. */
void send_queue_on_sent(struct send_queue *send_queue, struct message_range range);
void send_queue_on_acknowledged(struct send_queue *send_queue, uint64_t number, uint32_t bytes);
void send_queue_on_lost(struct send_queue *send_queue, struct message_range range);

/* Takes the low bits of the peer's count of releases, from its newest packet. */
void send_queue_on_credit(struct send_queue *send_queue, uint8_t released);

#endif
