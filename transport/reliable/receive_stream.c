/* Streams at their receiver: taking fragments, and telling the sender its credit. */
#include <stddef.h>
#include <stdlib.h>

#include "transport/reliable/connection_parts.h"

void stream_group_fail(struct stream_group *group) {
  static const struct error_text no_memory = {"there is no memory for a network link's messages"};
  group->handle.failure = &no_memory;
}

static void init(struct receive_stream *stream, struct connection *connection,
                 const struct stream_group *group, enum link_channel channel) {
  struct local_endpoint *endpoint = connection->endpoint;
  struct link_capacity capacity = group->capacity[channel];
  uint64_t first = endpoint->limits.first_message;
  *stream = (struct receive_stream){.id = stream_id(group->id, channel), .connection = connection};
  receive_queue_init(&stream->queue, &endpoint->buffers, capacity.message_bytes, first);
  window_init(&stream->window, &endpoint->windows, capacity, first);
}

struct receive_stream *receive_stream_open(struct connection *connection,
                                           struct stream_group *group, enum link_channel channel) {
  struct stream_index *index = &connection->streams.receiving;
  struct receive_stream *stream = stream_index_find(index, stream_id(group->id, channel));
  if (stream) return stream;
  stream = malloc(sizeof *stream);
  if (!stream) return NULL;
  init(stream, connection, group, channel);
  if (!stream_index_add(index, &stream->id)) {
    free(stream);
    return NULL;
  }
  LIST_INSERT_HEAD(&group->receive_streams, stream, in_group);
  return stream;
}

static void cancel_update(struct receive_stream *stream) {
  if (stream->update) TAILQ_REMOVE(&stream->connection->streams.updates, stream, pending);
  stream->update = UPDATE_NONE;
}

static void schedule_update(struct receive_stream *stream, enum credit_update update) {
  struct streams *streams = &stream->connection->streams;
  if (update <= stream->update || stream->was_reset) return;
  cancel_update(stream);
  stream->update = update;
  if (update == UPDATE_URGENT)
    TAILQ_INSERT_HEAD(&streams->updates, stream, pending);
  else
    TAILQ_INSERT_TAIL(&streams->updates, stream, pending);
}

static void end_credit(struct receive_stream *stream) {
  struct streams *streams = &stream->connection->streams;
  cancel_update(stream);
  if (streams->last_updated == stream) streams->last_updated = NULL;
  window_clear(&stream->window);
}

void receive_stream_close(struct receive_stream *stream) {
  end_credit(stream);
  LIST_REMOVE(stream, in_group);
  stream_index_remove(&stream->connection->streams.receiving, &stream->id);
  receive_queue_clear(&stream->queue);
  free(stream);
}

static bool update_is_urgent(const struct receive_stream *stream) {
  return window_update_is_urgent(&stream->window, stream->queue.released, stream->queue.seen);
}

bool receive_stream_release(struct receive_stream *stream) {
  receive_queue_release(&stream->queue);
  window_on_released(&stream->window, stream->queue.released);
  schedule_update(stream, update_is_urgent(stream) ? UPDATE_URGENT : UPDATE_WITH_NEXT_PACKET);
  return stream->update == UPDATE_URGENT;
}

struct frame receive_stream_advertise(struct receive_stream *stream) {
  cancel_update(stream);
  stream->connection->streams.last_updated = stream;
  uint64_t limit = window_advertise(&stream->window, stream->queue.released);
  return (struct frame){FRAME_CREDIT, limit & low_bits(PACKET_LIMIT_BITS), stream->id};
}

bool receive_stream_place(struct connection *connection, const struct packet *packet, size_t bytes,
                          struct fragment *fragment) {
  struct receive_stream *stream = stream_index_find(&connection->streams.receiving, packet->stream);
  *fragment = (struct fragment){.stream_id = packet->stream, .stream = stream};
  struct receive_stream unopened;
  if (!stream) {
    fragment->group =
        stream_index_find(&connection->endpoint->groups, packet->stream / CHANNEL_COUNT);
    if (!fragment->group) return true;
    init(stream = &unopened, connection, fragment->group, packet->stream % CHANNEL_COUNT);
  }
  return stream->was_reset || receive_queue_place(&stream->queue, packet, bytes,
                                                  stream->window.promised, &fragment->placement);
}

bool receive_stream_allocate(struct connection *connection, struct fragment *fragment) {
  if (!fragment->placement.wanted) return true;
  if (!fragment->stream)
    fragment->stream =
        receive_stream_open(connection, fragment->group, fragment->stream_id % CHANNEL_COUNT);
  if (fragment->stream && receive_queue_allocate(&fragment->stream->queue, &fragment->placement))
    return true;
  stream_group_fail(
      stream_index_find(&connection->endpoint->groups, fragment->stream_id / CHANNEL_COUNT));
  return false;
}

static void reclaim(struct window *window) {
  struct receive_stream *stream =
      (struct receive_stream *)((char *)window - offsetof(struct receive_stream, window));
  struct connection *connection = stream->connection;
  window_reclaim(window, stream->queue.released);
  stream->reclaim_packet_number = connection->next_packet_number;
  queue_frame(connection, (struct frame){FRAME_RECLAIM, .stream = stream->id});
  connection->endpoint->on_frames_queued(connection);
}

bool receive_stream_accept(struct connection *connection, const struct fragment *fragment,
                           const uint8_t *plain, uint64_t now_ns) {
  struct receive_stream *stream = fragment->stream;
  if (!stream && !fragment->group)
    queue_frame(connection, (struct frame){FRAME_STOP, .stream = fragment->stream_id});
  if (!stream || !receive_queue_accept(&stream->queue, &fragment->placement, plain)) return false;
  if (stream->link) link_wake(&stream->link->reader);
  struct window *idle = window_resize(&stream->window, stream->queue.released,
                                      connection_round_trip_ns(connection), now_ns);
  if (idle) reclaim(idle);
  if (update_is_urgent(stream)) schedule_update(stream, UPDATE_URGENT);
  return true;
}

void receive_stream_on_limit(struct receive_stream *stream, uint16_t limit, uint64_t ack_end) {
  const struct receive_queue *queue = &stream->queue;
  if (ack_end >= stream->reclaim_packet_number)
    window_on_confirmed(&stream->window, queue->released,
                        max_u64(packet_expand_limit(queue->released, limit), queue->seen));
  schedule_update(stream, UPDATE_URGENT);
}

void receive_stream_on_reset(struct receive_stream *stream) {
  stream->was_reset = true;
  end_credit(stream);
  receive_queue_truncate(&stream->queue);
}
