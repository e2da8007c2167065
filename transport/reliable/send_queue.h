/* The sending half of a link. It keeps each message until all of it is acknowledged; a message's
 * marks are the parts that wait to be sent, for the first time or again. */
#ifndef TRANSPORT_RELIABLE_SEND_QUEUE_H
#define TRANSPORT_RELIABLE_SEND_QUEUE_H

#include "transport/reliable/message.h"

struct outbox {
  struct message_pool *pool;
  uint64_t next;          /* the number of the next message to be committed */
  uint64_t released;      /* by the peer, as far as is known */
  uint64_t first_waiting; /* no earlier message has a part that waits */
  uint64_t waiting_bytes;
  struct message *room;
  struct message *slots[MESSAGE_SLOTS];
};

/* A part of a message. */
struct piece {
  uint64_t number;
  struct span span;
};

void outbox_init(struct outbox *outbox, struct message_pool *pool, uint64_t first_number);
void outbox_clear(struct outbox *outbox);

static inline bool outbox_is_full(const struct outbox *outbox) {
  return outbox->next - outbox->released >= outbox->pool->capacity.messages;
}

/* As the link's `reserve`. */
void *outbox_reserve(struct outbox *outbox);
/* Queues a message, but only borrows a payload that is not the room. */
void outbox_commit(struct outbox *outbox, const struct link_header *header, const void *payload,
                   size_t bytes);
/* Copies what is borrowed and still needed: of the newest message, or of all. */
void outbox_keep_newest(struct outbox *outbox);
void outbox_keep_all(struct outbox *outbox);

/* The oldest piece that waits, of which there must be one. */
struct piece outbox_next_piece(struct outbox *outbox);
uint32_t outbox_message_bytes(const struct outbox *outbox, uint64_t number);
/* Where a waiting piece's bytes are. */
const uint8_t *outbox_read(struct outbox *outbox, struct piece piece);

/* Each piece that is sent is later acknowledged or lost, once. */
void outbox_on_sent(struct outbox *outbox, struct piece piece);
void outbox_on_acknowledged(struct outbox *outbox, uint64_t number, uint32_t bytes);
void outbox_on_lost(struct outbox *outbox, struct piece piece);

/* Takes the low bits of the peer's count of releases, from its newest packet. */
void outbox_on_credit(struct outbox *outbox, uint8_t released);

#endif
