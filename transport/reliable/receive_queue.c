#include "transport/reliable/receive_queue.h"

#include <assert.h>

#include "transport/reliable/bytes.h"

enum { HEADER_BYTES = sizeof(struct link_header) };

void inbox_init(struct inbox *inbox, struct message_pool *pool, uint64_t first_number) {
  *inbox = (struct inbox){
      .pool = pool, .released = first_number, .advertised = first_number, .seen = first_number};
}

void inbox_clear(struct inbox *inbox) {
  for (size_t i = 0; i < MESSAGE_SLOTS; i++) {
    if (inbox->slots[i]) pool_give(inbox->pool, inbox->slots[i]);
    inbox->slots[i] = NULL;
  }
}

static bool is_within(struct span span, uint32_t size, const struct link_capacity *capacity) {
  uint32_t end = span.offset + span.bytes;
  return size >= HEADER_BYTES && size - HEADER_BYTES <= capacity->message_bytes && span.bytes > 0 &&
         (end == size || (end < size && span.bytes % PACKET_UNIT_BYTES == 0));
}

bool inbox_place(const struct inbox *inbox, const struct packet *packet, size_t bytes,
                 struct placement *placement) {
  uint16_t ahead = packet->data.message - (uint16_t)inbox->released;
  struct span span = {packet->data.unit * PACKET_UNIT_BYTES, bytes};
  *placement = (struct placement){
      .number = inbox->released + ahead, .message_bytes = packet->data.message_bytes, .span = span};
  if (!is_within(span, placement->message_bytes, &inbox->pool->capacity)) return false;
  if (ahead > INT16_MAX) return true;
  if (ahead >= inbox->pool->capacity.messages) return false;

  struct message *begun = inbox->slots[placement->number % MESSAGE_SLOTS];
  if (begun && begun->size != placement->message_bytes) return false;
  placement->message = begun ? begun : pool_top(inbox->pool);
  if (!placement->message) return false;
  if (!begun || message_count_marked(begun, span) == 0)
    placement->target = placement->message->bytes + span.offset;
  return true;
}

static bool is_whole(const struct message *message) {
  return message && message->marked_bytes == message->size;
}

bool inbox_accept(struct inbox *inbox, const struct placement *placement, const uint8_t *plain) {
  struct message *message = placement->message;
  struct message **slot = &inbox->slots[placement->number % MESSAGE_SLOTS];
  if (!message || is_whole(*slot)) return false;
  if (!*slot) {
    *slot = pool_take(inbox->pool);
    assert(*slot == message);
    message_reset(message, placement->message_bytes);
    inbox->seen = most(inbox->seen, placement->number + 1);
  }
  /* A fragment that is sent again may have been cut differently, and be partly new. */
  if (!placement->target)
    memcpy(message->bytes + placement->span.offset, plain, placement->span.bytes);
  message_mark(message, placement->span);
  return is_whole(message);
}

bool inbox_peek(const struct inbox *inbox, struct link_message *message) {
  const struct message *oldest = inbox->slots[inbox->released % MESSAGE_SLOTS];
  if (!is_whole(oldest)) return false;
  *message = (struct link_message){.header = (const struct link_header *)oldest->bytes,
                                   .payload = message_payload(oldest),
                                   .bytes = oldest->size - HEADER_BYTES};
  return true;
}

void inbox_release(struct inbox *inbox) {
  struct message **slot = &inbox->slots[inbox->released++ % MESSAGE_SLOTS];
  assert(is_whole(*slot));
  pool_give(inbox->pool, *slot);
  *slot = NULL;
}

bool inbox_owes_credit(const struct inbox *inbox) {
  uint64_t owed = inbox->released - inbox->advertised, slots = inbox->pool->capacity.messages;
  bool peer_is_blocked = inbox->seen - inbox->advertised >= slots;
  return owed > 0 && (peer_is_blocked || 2 * owed >= slots);
}
