#include "transport/reliable/send_queue.h"

#include <assert.h>

#include "transport/reliable/bytes.h"

enum { HEADER_BYTES = sizeof(struct link_header) };

void outbox_init(struct outbox *outbox, struct message_pool *pool, uint64_t first_number) {
  *outbox = (struct outbox){
      .pool = pool, .next = first_number, .released = first_number, .first_waiting = first_number};
}

/* NULL once the message has been delivered. */
static struct message *find(const struct outbox *outbox, uint64_t number) {
  return number < outbox->released ? NULL : outbox->slots[number % MESSAGE_SLOTS];
}

static void drop(struct outbox *outbox, uint64_t number) {
  struct message *message = find(outbox, number);
  if (!message) return;
  outbox->waiting_bytes -= message->marked_bytes;
  outbox->slots[number % MESSAGE_SLOTS] = NULL;
  pool_give(outbox->pool, message);
}

void outbox_clear(struct outbox *outbox) {
  for (uint64_t number = outbox->released; number < outbox->next; number++) drop(outbox, number);
  if (outbox->room) pool_give(outbox->pool, outbox->room);
  outbox->room = NULL;
}

void *outbox_reserve(struct outbox *outbox) {
  if (outbox_is_full(outbox)) return NULL;
  if (!outbox->room) outbox->room = pool_take(outbox->pool);
  return outbox->room ? message_payload(outbox->room) : NULL;
}

void outbox_commit(struct outbox *outbox, const struct link_header *header, const void *payload,
                   size_t bytes) {
  struct message *message = outbox->room;
  assert(message && bytes <= outbox->pool->capacity.message_bytes);
  outbox->room = NULL;
  message_reset(message, HEADER_BYTES + bytes);
  message_mark(message, (struct span){0, message->size});
  message->unacknowledged_bytes = message->size;
  memcpy(message->bytes, header, HEADER_BYTES);
  message->borrowed = bytes && payload != message_payload(message) ? payload : NULL;
  outbox->slots[outbox->next++ % MESSAGE_SLOTS] = message;
  outbox->waiting_bytes += message->size;
}

static void keep(struct message *message) {
  if (!message || !message->borrowed) return;
  memcpy(message_payload(message), message->borrowed, message->size - HEADER_BYTES);
  message->borrowed = NULL;
}

void outbox_keep_newest(struct outbox *outbox) { keep(find(outbox, outbox->next - 1)); }

void outbox_keep_all(struct outbox *outbox) {
  for (uint64_t number = outbox->released; number < outbox->next; number++)
    keep(find(outbox, number));
}

struct piece outbox_next_piece(struct outbox *outbox) {
  for (;; outbox->first_waiting++) {
    assert(outbox->first_waiting < outbox->next);
    const struct message *message = find(outbox, outbox->first_waiting);
    if (message && message->marked_bytes)
      return (struct piece){outbox->first_waiting, message_first_marked(message)};
  }
}

uint32_t outbox_message_bytes(const struct outbox *outbox, uint64_t number) {
  return outbox->slots[number % MESSAGE_SLOTS]->size;
}

const uint8_t *outbox_read(struct outbox *outbox, struct piece piece) {
  struct message *message = outbox->slots[piece.number % MESSAGE_SLOTS];
  if (message->borrowed) {
    if (piece.span.offset) return message->borrowed + piece.span.offset - HEADER_BYTES;
    /* The cipher wants the header and the start of the payload in one place. */
    memcpy(message_payload(message), message->borrowed, piece.span.bytes - HEADER_BYTES);
  }
  return message->bytes + piece.span.offset;
}

void outbox_on_sent(struct outbox *outbox, struct piece piece) {
  message_unmark(find(outbox, piece.number), piece.span);
  outbox->waiting_bytes -= piece.span.bytes;
}

void outbox_on_acknowledged(struct outbox *outbox, uint64_t number, uint32_t bytes) {
  struct message *message = find(outbox, number);
  if (!message) return;
  message->unacknowledged_bytes -= bytes;
  if (message->unacknowledged_bytes == 0) drop(outbox, number);
}

void outbox_on_lost(struct outbox *outbox, struct piece piece) {
  struct message *message = find(outbox, piece.number);
  if (!message) return;
  message_mark(message, piece.span);
  outbox->waiting_bytes += piece.span.bytes;
  outbox->first_waiting = least(outbox->first_waiting, piece.number);
}

void outbox_on_credit(struct outbox *outbox, uint8_t released) {
  uint8_t gain = released - (uint8_t)outbox->released;
  if (gain > outbox->next - outbox->released) return;
  /* What the peer has released it has received, even if the acknowledgement was lost. */
  for (; gain > 0; gain--) {
    drop(outbox, outbox->released);
    outbox->released++;
  }
}
