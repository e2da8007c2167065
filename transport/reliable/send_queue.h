/* The sending half of a link, which its connection owns. It keeps each message until all of it is
 * acknowledged. A message's marked units are those that wait to be sent or retransmitted. */
#ifndef TRANSPORT_RELIABLE_SEND_QUEUE_H
#define TRANSPORT_RELIABLE_SEND_QUEUE_H

#include "transport/reliable/message.h"

struct send_queue {
  struct message_pool *pool;
  uint64_t next;          /* the number of the next message to be committed */
  uint64_t released;      /* messages that the peer is known to have released */
  uint64_t first_waiting; /* no earlier message has anything to send */
  uint64_t waiting_bytes;
  struct message_buffer *room;
  struct message_buffer *slots[MESSAGE_SLOTS];
};

/* A range of bytes in the message with this number. */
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

/* Implements the link's `reserve`. */
void *send_queue_reserve(struct send_queue *send_queue);
/* Queues a message. A payload outside the reserved buffer is referenced and not copied. */
void send_queue_commit(struct send_queue *send_queue, const struct link_header *header,
                       const void *payload, size_t bytes);
/* These copy referenced payloads that are still needed, for the newest message or for all. */
void send_queue_detach_newest(struct send_queue *send_queue);
void send_queue_detach_all(struct send_queue *send_queue);

/* Returns the oldest range that waits to be sent. There must be one. */
struct message_range send_queue_next_range(struct send_queue *send_queue);
uint32_t send_queue_message_bytes(const struct send_queue *send_queue, uint64_t number);
/* Returns the bytes of a range that waits to be sent. */
const uint8_t *send_queue_read(struct send_queue *send_queue, struct message_range range);

/* Each range that is sent must later be reported exactly once, as acknowledged or as lost. */
void send_queue_on_sent(struct send_queue *send_queue, struct message_range range);
void send_queue_on_acknowledged(struct send_queue *send_queue, uint64_t number, uint32_t bytes);
void send_queue_on_lost(struct send_queue *send_queue, struct message_range range);

/* Takes the low bits of the peer's count of released messages, from its newest packet. */
void send_queue_on_credit(struct send_queue *send_queue, uint8_t released);

#endif
