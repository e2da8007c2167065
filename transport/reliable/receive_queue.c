#include "transport/reliable/receive_queue.h"

#include <assert.h>

#include "transport/reliable/bytes.h"

enum { HEADER_BYTES = sizeof(struct link_header) };

void receive_queue_init(struct receive_queue *receive_queue, struct message_pool *pool,
                        uint32_t most_payload_bytes, uint64_t first_number) {
  *receive_queue = (struct receive_queue){.pool = pool,
                                          .most_payload_bytes = most_payload_bytes,
                                          .released = first_number,
                                          .seen = first_number};
}

/* Returns NULL if no part of the message has arrived. It must not have been released. */
static struct message_buffer *find(const struct receive_queue *receive_queue, uint64_t number) {
  return number < receive_queue->seen ? *message_ring_slot(&receive_queue->ring, number) : NULL;
}

static bool is_whole(const struct message_buffer *message) {
  return message && message->marked_bytes == message->size;
}

static void drop(struct receive_queue *receive_queue, uint64_t number) {
  struct message_buffer **slot = message_ring_slot(&receive_queue->ring, number);
  if (*slot) message_pool_give(receive_queue->pool, *slot);
  *slot = NULL;
}

void receive_queue_truncate(struct receive_queue *receive_queue) {
  uint64_t end = receive_queue->released;
  while (is_whole(find(receive_queue, end))) end++;
  while (receive_queue->seen > end) drop(receive_queue, --receive_queue->seen);
}

void receive_queue_clear(struct receive_queue *receive_queue) {
  while (receive_queue->seen > receive_queue->released) drop(receive_queue, --receive_queue->seen);
  message_ring_clear(&receive_queue->ring);
}

static bool is_within(struct byte_range span, uint32_t size, uint32_t most_payload_bytes) {
  uint32_t end = span.offset + span.bytes;
  return size >= HEADER_BYTES && size - HEADER_BYTES <= most_payload_bytes && span.bytes > 0 &&
         (end == size || (end < size && span.bytes % PACKET_UNIT_BYTES == 0));
}

bool receive_queue_place(const struct receive_queue *receive_queue, const struct packet *packet,
                         size_t bytes, uint64_t limit, struct placement *placement) {
  uint16_t ahead = packet->data.message - (uint16_t)receive_queue->released;
  struct byte_range span = {packet->data.unit * PACKET_UNIT_BYTES, bytes};
  *placement = (struct placement){.wanted = ahead <= INT16_MAX,
                                  .number = receive_queue->released + ahead,
                                  .message_bytes = packet->data.message_bytes,
                                  .span = span};
  if (!is_within(span, placement->message_bytes, receive_queue->most_payload_bytes)) return false;
  if (!placement->wanted) return true;
  if (placement->number >= limit) return false;

  struct message_buffer *begun = find(receive_queue, placement->number);
  if (begun && begun->size != placement->message_bytes) return false;
  struct message_buffer *message =
      begun ? begun
            : message_pool_peek(receive_queue->pool, placement->message_bytes - HEADER_BYTES);
  if (message && (!begun || message_count_marked(begun, span) == 0))
    placement->target = message->bytes + span.offset;
  return true;
}

bool receive_queue_allocate(struct receive_queue *receive_queue,
                            const struct placement *placement) {
  if (!placement->wanted || find(receive_queue, placement->number)) return true;
  if (!message_ring_fit(&receive_queue->ring, receive_queue->released, placement->number))
    return false;
  struct message_buffer *message =
      message_pool_take(receive_queue->pool, placement->message_bytes - HEADER_BYTES);
  if (!message) return false;
  assert(!placement->target || placement->target == message->bytes + placement->span.offset);
  message_reset(message, placement->message_bytes);
  *message_ring_slot(&receive_queue->ring, placement->number) = message;
  receive_queue->seen = max_u64(receive_queue->seen, placement->number + 1);
  return true;
}

bool receive_queue_accept(struct receive_queue *receive_queue, const struct placement *placement,
                          const uint8_t *plain) {
  if (!placement->wanted) return false;
  struct message_buffer *message = *message_ring_slot(&receive_queue->ring, placement->number);
  if (is_whole(message)) return false;
  /* A retransmitted fragment may have different bounds, so part of it may be new. */
  if (!placement->target)
    memcpy(message->bytes + placement->span.offset, plain, placement->span.bytes);
  message_mark(message, placement->span);
  return is_whole(message);
}

bool receive_queue_peek(const struct receive_queue *receive_queue, struct link_message *message) {
  const struct message_buffer *oldest = find(receive_queue, receive_queue->released);
  if (!is_whole(oldest)) return false;
  *message = (struct link_message){.header = (const struct link_header *)oldest->bytes,
                                   .payload = message_payload(oldest),
                                   .bytes = oldest->size - HEADER_BYTES};
  return true;
}

void receive_queue_release(struct receive_queue *receive_queue) {
  assert(is_whole(find(receive_queue, receive_queue->released)));
  drop(receive_queue, receive_queue->released++);
}
