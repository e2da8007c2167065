/* Streams at their sender: their credit, their turns to send, and their end. */
#include <stdlib.h>

#include "transport/reliable/connection_parts.h"

enum {
  /* A stream with no more than this to send goes ahead of the others. */
  SMALL_BACKLOG_BYTES = 8 << 10,
  /* Bulk data gets a turn after this many, so that it cannot starve. */
  MOST_SMALL_TURNS = 16,
};

struct send_stream *send_stream_open(struct connection *connection, struct stream_group *group,
                                     uint32_t id) {
  struct local_endpoint *endpoint = connection->endpoint;
  struct send_stream *stream = malloc(sizeof *stream);
  if (!stream) return NULL;
  struct link_capacity capacity = group->capacity[id % CHANNEL_COUNT];
  *stream = (struct send_stream){.id = id,
                                 .capacity = capacity,
                                 .connection = connection,
                                 .group = group,
                                 .limit = endpoint->limits.first_message + capacity.messages};
  send_queue_init(&stream->queue, &endpoint->buffers, endpoint->limits.first_message);
  if (stream_index_add(&connection->streams.sending, &stream->id)) return stream;
  free(stream);
  return NULL;
}

/* Packets in flight stay in flight, because congestion control still counts them. */
static void destroy(struct send_stream *stream) {
  struct connection *connection = stream->connection;
  for (unsigned i = 0; i < connection->sent_batch_count; i++)
    if (connection->sent_batches[i].stream == stream) connection->sent_batches[i].stream = NULL;
  stream_index_remove(&connection->streams.sending, &stream->id);
  send_queue_clear(&stream->queue);
  free(stream);
}

static void set_schedule(struct send_stream *stream, struct send_stream_list *schedule) {
  struct local_endpoint *endpoint = stream->connection->endpoint;
  if (stream->schedule) TAILQ_REMOVE(stream->schedule, stream, scheduled);
  if (schedule) TAILQ_INSERT_TAIL(schedule, stream, scheduled);
  int change = (schedule != NULL) - (stream->schedule != NULL);
  endpoint->backlogged_streams += change;
  if (stream->group) stream->group->backlogged_streams += change;
  stream->schedule = schedule;
}

static struct send_stream_list *schedule_for(const struct send_stream *stream) {
  struct streams *streams = &stream->connection->streams;
  return stream->queue.waiting_bytes <= SMALL_BACKLOG_BYTES ? &streams->small : &streams->bulk;
}

static void set_blocked(struct send_stream *stream, bool is_blocked) {
  struct streams *streams = &stream->connection->streams;
  if (is_blocked == stream->is_blocked) return;
  stream->is_blocked = is_blocked;
  if (is_blocked) {
    TAILQ_INSERT_HEAD(&streams->blocked, stream, blocked);
    streams->newly_blocked = true;
    return;
  }
  TAILQ_REMOVE(&streams->blocked, stream, blocked);
  if (TAILQ_EMPTY(&streams->blocked)) streams->query_ns = NEVER_NS;
}

void send_stream_update(struct send_stream *stream) {
  const struct send_queue *queue = &stream->queue;
  if (!queue->waiting_bytes)
    set_schedule(stream, NULL);
  else if (!stream->schedule)
    set_schedule(stream, schedule_for(stream));
  set_blocked(stream, stream->group && !stream->stopped && queue->next >= stream->limit);
  if (stream->link && stream->link->writer.word && !send_stream_is_full(stream))
    link_wake(&stream->link->writer);
  if (!stream->group && queue->oldest == queue->next) destroy(stream);
}

void send_stream_close(struct send_stream *stream, bool reset) {
  if (stream->group && stream->schedule) stream->group->backlogged_streams--;
  stream->group = NULL;
  stream->link = NULL;
  send_queue_unreserve(&stream->queue);
  if (reset && stream->queue.oldest < stream->queue.next) {
    queue_frame(stream->connection, (struct frame){FRAME_RESET, .stream = stream->id});
    send_queue_drop_all(&stream->queue);
  }
  send_stream_update(stream);
}

/* Whatever the peer grants, this rank keeps no more for retransmission than it would grant. */
bool send_stream_is_full(const struct send_stream *stream) {
  const struct send_queue *queue = &stream->queue;
  uint64_t kept = queue->next - queue->oldest;
  if (queue->next >= stream->limit || kept >= PACKET_MAX_MESSAGES) return true;
  return kept >= stream->capacity.messages &&
         queue->pool->sending_bytes >= stream->connection->endpoint->windows.bytes;
}

void send_stream_commit(struct send_stream *stream, const struct link_header *header,
                        const void *payload, size_t bytes) {
  send_queue_commit(&stream->queue, header, payload, bytes);
  if (stream->stopped) send_queue_drop_all(&stream->queue);
  send_stream_update(stream);
}

struct send_stream *send_stream_next(const struct connection *connection) {
  const struct streams *streams = &connection->streams;
  struct send_stream *small = TAILQ_FIRST(&streams->small), *bulk = TAILQ_FIRST(&streams->bulk);
  return small && (!bulk || streams->small_turns < MOST_SMALL_TURNS) ? small : bulk;
}

void send_stream_on_sent(struct send_stream *stream, struct message_range range) {
  struct streams *streams = &stream->connection->streams;
  bool overtook = stream->schedule == &streams->small && !TAILQ_EMPTY(&streams->bulk);
  streams->small_turns = overtook ? streams->small_turns + 1 : 0;
  send_queue_on_sent(&stream->queue, range);
  set_schedule(stream, stream->queue.waiting_bytes ? schedule_for(stream) : NULL);
}

void send_stream_on_credit(struct send_stream *stream, uint16_t limit, uint64_t packet_number) {
  if (packet_number < stream->credit_packet_number) return;
  stream->credit_packet_number = packet_number;
  /* A lower limit does not take back messages that have been committed or reserved. */
  const struct send_queue *queue = &stream->queue;
  uint64_t used = queue->next + (queue->room != NULL);
  uint64_t new_limit = max_u64(packet_expand_limit(queue->next, limit), used);
  if (new_limit == stream->limit) return;
  stream->limit = new_limit;
  send_stream_update(stream);
}

void send_stream_on_stop(struct send_stream *stream) {
  stream->stopped = true;
  send_queue_drop_all(&stream->queue);
  send_stream_update(stream);
}
