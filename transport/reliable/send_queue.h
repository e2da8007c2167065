/* The messages of a stream at its sender. The stream owns the queue, which keeps each message until
 * all of it is acknowledged. A message's marked units are those that wait to be sent or
 * retransmitted. */
#ifndef TRANSPORT_RELIABLE_SEND_QUEUE_H
#define TRANSPORT_RELIABLE_SEND_QUEUE_H

#include "transport/reliable/message.h"

struct send_queue {
  struct message_pool *pool;
  uint64_t next;          /* the number of the next message to be committed */
  uint64_t oldest;        /* all earlier messages have been acknowledged or dropped */
  uint64_t first_waiting; /* no earlier message has anything to send */
  uint64_t waiting_bytes;
  struct message_buffer *room; /* reserved for the next message */
  struct message_ring ring;
};

/* A range of bytes in the message with this number. */
struct message_range {
  uint64_t number;
  struct byte_range span;
};

void send_queue_init(struct send_queue *send_queue, struct message_pool *pool,
                     uint64_t first_number);
/* Drops every message that has been committed. The reserved buffer stays. */
void send_queue_drop_all(struct send_queue *send_queue);
void send_queue_clear(struct send_queue *send_queue);

/* Returns a buffer for the next payload, or NULL if memory is short. */
void *send_queue_reserve(struct send_queue *send_queue, size_t bytes);
/* Returns the reserved buffer, if there is one, to the pool. */
void send_queue_unreserve(struct send_queue *send_queue);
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

#endif
