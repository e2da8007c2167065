#include "transport/reliable/send_queue.h"

#include <assert.h>

#include "transport/reliable/bytes.h"

enum { HEADER_BYTES = sizeof(struct link_header) };

void send_queue_init(struct send_queue *send_queue, struct message_pool *pool,
                     uint64_t first_number) {
  *send_queue = (struct send_queue){
      .pool = pool, .next = first_number, .oldest = first_number, .first_waiting = first_number};
}

/* Returns NULL once the message has been delivered. */
static struct message_buffer *find(const struct send_queue *send_queue, uint64_t number) {
  return number < send_queue->oldest ? NULL : *message_ring_slot(&send_queue->ring, number);
}

static void drop(struct send_queue *send_queue, uint64_t number) {
  struct message_buffer **slot = message_ring_slot(&send_queue->ring, number);
  send_queue->waiting_bytes -= (*slot)->marked_bytes;
  send_queue->pool->sending_bytes -= (*slot)->size;
  message_pool_give(send_queue->pool, *slot);
  *slot = NULL;
  while (send_queue->oldest < send_queue->next && !find(send_queue, send_queue->oldest))
    send_queue->oldest++;
}

void send_queue_drop_all(struct send_queue *send_queue) {
  while (send_queue->oldest < send_queue->next) drop(send_queue, send_queue->oldest);
}

void send_queue_clear(struct send_queue *send_queue) {
  send_queue_drop_all(send_queue);
  send_queue_unreserve(send_queue);
  message_ring_clear(&send_queue->ring);
}

void *send_queue_reserve(struct send_queue *send_queue, size_t bytes) {
  if (send_queue->room && bytes > message_room_bytes(send_queue->room))
    send_queue_unreserve(send_queue);
  if (!send_queue->room &&
      message_ring_fit(&send_queue->ring, send_queue->oldest, send_queue->next))
    send_queue->room = message_pool_take(send_queue->pool, bytes);
  return send_queue->room ? message_payload(send_queue->room) : NULL;
}

void send_queue_unreserve(struct send_queue *send_queue) {
  if (send_queue->room) message_pool_give(send_queue->pool, send_queue->room);
  send_queue->room = NULL;
}

void send_queue_commit(struct send_queue *send_queue, const struct link_header *header,
                       const void *payload, size_t bytes) {
  struct message_buffer *message = send_queue->room;
  assert(message && bytes <= message_room_bytes(message));
  send_queue->room = NULL;
  message_reset(message, HEADER_BYTES + bytes);
  message_mark(message, (struct byte_range){0, message->size});
  message->unacknowledged_bytes = message->size;
  memcpy(message->bytes, header, HEADER_BYTES);
  message->user_payload = bytes && payload != message_payload(message) ? payload : NULL;
  *message_ring_slot(&send_queue->ring, send_queue->next++) = message;
  send_queue->pool->sending_bytes += message->size;
  send_queue->waiting_bytes += message->size;
}

static void copy_user_payload(struct message_buffer *message) {
  if (!message || !message->user_payload) return;
  memcpy(message_payload(message), message->user_payload, message->size - HEADER_BYTES);
  message->user_payload = NULL;
}

void send_queue_detach_newest(struct send_queue *send_queue) {
  copy_user_payload(find(send_queue, send_queue->next - 1));
}

void send_queue_detach_all(struct send_queue *send_queue) {
  for (uint64_t number = send_queue->oldest; number < send_queue->next; number++)
    copy_user_payload(find(send_queue, number));
}

struct message_range send_queue_next_range(struct send_queue *send_queue) {
  for (;; send_queue->first_waiting++) {
    assert(send_queue->first_waiting < send_queue->next);
    const struct message_buffer *message = find(send_queue, send_queue->first_waiting);
    if (message && message->marked_bytes)
      return (struct message_range){send_queue->first_waiting, message_first_marked(message)};
  }
}

uint32_t send_queue_message_bytes(const struct send_queue *send_queue, uint64_t number) {
  return (*message_ring_slot(&send_queue->ring, number))->size;
}

const uint8_t *send_queue_read(struct send_queue *send_queue, struct message_range range) {
  struct message_buffer *message = *message_ring_slot(&send_queue->ring, range.number);
  if (message->user_payload) {
    if (range.span.offset) return message->user_payload + range.span.offset - HEADER_BYTES;
    /* The cipher needs the header and the start of the payload to be contiguous. */
    memcpy(message_payload(message), message->user_payload, range.span.bytes - HEADER_BYTES);
  }
  return message->bytes + range.span.offset;
}

void send_queue_on_sent(struct send_queue *send_queue, struct message_range range) {
  message_unmark(find(send_queue, range.number), range.span);
  send_queue->waiting_bytes -= range.span.bytes;
}

void send_queue_on_acknowledged(struct send_queue *send_queue, uint64_t number, uint32_t bytes) {
  struct message_buffer *message = find(send_queue, number);
  if (!message) return;
  message->unacknowledged_bytes -= bytes;
  if (message->unacknowledged_bytes == 0) drop(send_queue, number);
}

void send_queue_on_lost(struct send_queue *send_queue, struct message_range range) {
  struct message_buffer *message = find(send_queue, range.number);
  if (!message) return;
  message_mark(message, range.span);
  send_queue->waiting_bytes += range.span.bytes;
  send_queue->first_waiting = min_u64(send_queue->first_waiting, range.number);
}
