/* The frames that control streams. None is retransmitted: the end that needs one repeats the data
 * or the frame that it answers. */
#include "transport/reliable/connection_parts.h"

/* A blocked stream first asks for credit after two round trips and this long. */
#define FIRST_QUERY_NS (2 * NS_PER_MS)
#define LONGEST_QUERY_INTERVAL_NS (250 * NS_PER_MS)

void frames_put_credit(struct connection *connection, struct packet *packet) {
  struct streams *streams = &connection->streams;
  /* Repeating the last update makes up for its loss sooner than a query would. */
  struct receive_stream *stream =
      TAILQ_EMPTY(&streams->updates) ? streams->last_updated : TAILQ_FIRST(&streams->updates);
  if (!stream) return;
  struct frame credit = receive_stream_advertise(stream);
  packet->has_credit = true;
  packet->credit_stream = credit.stream;
  packet->credit_limit = credit.limit;
}

/* A limit is read when its frame is sent, so that a later packet never has an older one. Returns
 * false if the frame is no longer needed. */
static bool fill_in_limit(struct connection *connection, struct frame *frame) {
  if (frame->type == FRAME_RECLAIM) {
    struct receive_stream *stream =
        stream_index_find(&connection->streams.receiving, frame->stream);
    if (!stream || stream->was_reset) return false;
    frame->limit = receive_stream_advertise(stream).limit;
  } else if (frame->type == FRAME_LIMIT) {
    struct send_stream *stream = stream_index_find(&connection->streams.sending, frame->stream);
    if (!stream) return false;
    frame->limit = stream->limit;
    /* The receiver relies on this limit, so an older packet that comes late must not raise it. */
    stream->credit_packet_number = connection->received.ack_end;
  }
  return true;
}

unsigned frames_write(struct connection *connection, uint8_t *bytes) {
  struct streams *streams = &connection->streams;
  unsigned count = 0;
  for (unsigned i = 0; i < streams->frame_count; i++)
    if (fill_in_limit(connection, &streams->frames[i]))
      frame_encode(streams->frames[i], bytes + FRAME_BYTES * count++);
  streams->frame_count = 0;
  while (count < PACKET_MAX_FRAMES && !TAILQ_EMPTY(&streams->updates))
    frame_encode(receive_stream_advertise(TAILQ_FIRST(&streams->updates)),
                 bytes + FRAME_BYTES * count++);
  return count;
}

static void take_as_sender(struct connection *connection, struct frame frame,
                           uint64_t packet_number) {
  struct send_stream *stream = stream_index_find(&connection->streams.sending, frame.stream);
  if (frame.type == FRAME_RECLAIM)
    queue_frame(connection,
                (struct frame){stream ? FRAME_LIMIT : FRAME_RESET, .stream = frame.stream});
  if (stream && frame.type == FRAME_STOP)
    send_stream_on_stop(stream);
  else if (stream)
    send_stream_on_credit(stream, frame.limit, packet_number);
}

static void take_as_receiver(struct connection *connection, struct frame frame, uint64_t ack_end) {
  struct receive_stream *stream = stream_index_find(&connection->streams.receiving, frame.stream);
  if (stream && frame.type == FRAME_RESET)
    receive_stream_on_reset(stream);
  else if (stream)
    receive_stream_on_limit(stream, frame.limit, ack_end);
  else if (frame.type == FRAME_LIMIT &&
           !stream_index_find(&connection->endpoint->groups, frame.stream / CHANNEL_COUNT))
    queue_frame(connection, (struct frame){FRAME_STOP, .stream = frame.stream});
}

void frames_take(struct connection *connection, const struct packet *packet, uint64_t packet_number,
                 const uint8_t *body) {
  if (packet->has_credit)
    take_as_sender(connection,
                   (struct frame){FRAME_CREDIT, packet->credit_limit, packet->credit_stream},
                   packet_number);
  for (unsigned i = 0; i < packet_frame_count(packet); i++) {
    struct frame frame = frame_decode(body + FRAME_BYTES * i);
    if (frame.type == FRAME_CREDIT || frame.type == FRAME_RECLAIM || frame.type == FRAME_STOP)
      take_as_sender(connection, frame, packet_number);
    else if (frame.type == FRAME_LIMIT || frame.type == FRAME_RESET)
      take_as_receiver(
          connection, frame,
          expand_below(connection->next_packet_number, packet->ack_end, PACKET_NUMBER_BITS));
  }
}

static uint64_t query_interval_ns(const struct connection *connection) {
  uint64_t first_ns = 2 * connection_round_trip_ns(connection) + FIRST_QUERY_NS;
  return max_u64(first_ns,
                 min_u64(first_ns << connection->streams.query_backoff, LONGEST_QUERY_INTERVAL_NS));
}

void frames_start_query_timer(struct connection *connection, uint64_t now_ns) {
  struct streams *streams = &connection->streams;
  streams->newly_blocked = false;
  if (TAILQ_EMPTY(&streams->blocked)) return;
  streams->query_backoff = 0;
  streams->query_ns = min_u64(streams->query_ns, now_ns + query_interval_ns(connection));
}

/* If more streams are blocked than one packet can name, they take turns. */
void frames_query_credit(struct connection *connection, uint64_t now_ns) {
  struct streams *streams = &connection->streams;
  const struct send_stream *last = TAILQ_LAST(&streams->blocked, send_stream_list);
  for (struct send_stream *stream = NULL;
       stream != last && streams->frame_count < PACKET_MAX_FRAMES;) {
    stream = TAILQ_FIRST(&streams->blocked);
    TAILQ_REMOVE(&streams->blocked, stream, blocked);
    TAILQ_INSERT_TAIL(&streams->blocked, stream, blocked);
    queue_frame(connection, (struct frame){FRAME_LIMIT, .stream = stream->id});
  }
  /* The route on which data last arrived may have failed since, but this one is being probed. */
  connection->return_route = connection->paths[connection->current_path].route;
  streams->query_backoff += query_interval_ns(connection) < LONGEST_QUERY_INTERVAL_NS;
  streams->query_ns = now_ns + query_interval_ns(connection);
}
