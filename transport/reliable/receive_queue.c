#include "transport/reliable/receive_queue.h"

#include <assert.h>

#include "transport/reliable/bytes.h"

enum { HEADER_BYTES = sizeof(struct link_header) };

void receive_queue_init(struct receive_queue *receive_queue, struct message_pool *pool,
                        uint64_t first_number) {
  *receive_queue = (struct receive_queue){
      .pool = pool, .released = first_number, .advertised = first_number, .seen = first_number};
}

void receive_queue_clear(struct receive_queue *receive_queue) {
  for (size_t i = 0; i < MESSAGE_SLOTS; i++) {
    if (receive_queue->slots[i]) pool_give(receive_queue->pool, receive_queue->slots[i]);
    receive_queue->slots[i] = NULL;
  }
}

static bool is_within(struct byte_range span, uint32_t size, const struct link_capacity *capacity) {
  uint32_t end = span.offset + span.bytes;
  return size >= HEADER_BYTES && size - HEADER_BYTES <= capacity->message_bytes && span.bytes > 0 &&
         (end == size || (end < size && span.bytes % PACKET_UNIT_BYTES == 0));
}

bool receive_queue_place(const struct receive_queue *receive_queue, const struct packet *packet,
                         size_t bytes, struct placement *placement) {
  uint16_t ahead = packet->data.message - (uint16_t)receive_queue->released;
  struct byte_range span = {packet->data.unit * PACKET_UNIT_BYTES, bytes};
  *placement = (struct placement){.number = receive_queue->released + ahead,
                                  .message_bytes = packet->data.message_bytes,
                                  .span = span};
  if (!is_within(span, placement->message_bytes, &receive_queue->pool->capacity)) return false;
  if (ahead > INT16_MAX) return true;
  if (ahead >= receive_queue->pool->capacity.messages) return false;

  struct message_buffer *begun = receive_queue->slots[placement->number % MESSAGE_SLOTS];
  if (begun && begun->size != placement->message_bytes) return false;
  placement->message = begun ? begun : pool_peek(receive_queue->pool);
  if (!placement->message) return false;
  if (!begun || message_count_marked(begun, span) == 0)
    placement->target = placement->message->bytes + span.offset;
  return true;
}

static bool is_whole(const struct message_buffer *message) {
  return message && message->marked_bytes == message->size;
}

bool receive_queue_accept(struct receive_queue *receive_queue, const struct placement *placement,
                          const uint8_t *plain) {
  struct message_buffer *message = placement->message;
  struct message_buffer **slot = &receive_queue->slots[placement->number % MESSAGE_SLOTS];
  if (!message || is_whole(*slot)) return false;
  if (!*slot) {
    *slot = pool_take(receive_queue->pool);
    assert(*slot == message);
    message_reset(message, placement->message_bytes);
    receive_queue->seen = max_u64(receive_queue->seen, placement->number + 1);
  }
  /* A retransmitted fragment may have different bounds, so part of it may be new. */
  if (!placement->target)
    memcpy(message->bytes + placement->span.offset, plain, placement->span.bytes);
  message_mark(message, placement->span);
  return is_whole(message);
}

bool receive_queue_peek(const struct receive_queue *receive_queue, struct link_message *message) {
  const struct message_buffer *oldest =
      receive_queue->slots[receive_queue->released % MESSAGE_SLOTS];
  if (!is_whole(oldest)) return false;
  *message = (struct link_message){.header = (const struct link_header *)oldest->bytes,
                                   .payload = message_payload(oldest),
                                   .bytes = oldest->size - HEADER_BYTES};
  return true;
}

void receive_queue_release(struct receive_queue *receive_queue) {
  struct message_buffer **slot = &receive_queue->slots[receive_queue->released++ % MESSAGE_SLOTS];
  assert(is_whole(*slot));
  pool_give(receive_queue->pool, *slot);
  *slot = NULL;
}

bool receive_queue_owes_credit(const struct receive_queue *receive_queue) {
  uint64_t owed = receive_queue->released - receive_queue->advertised,
           slots = receive_queue->pool->capacity.messages;
  bool peer_is_blocked = receive_queue->seen - receive_queue->advertised >= slots;
  return owed > 0 && (peer_is_blocked || 2 * owed >= slots);
}
