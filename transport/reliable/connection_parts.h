/* The functions that a connection's source files share. Nothing outside this folder calls them. */
#ifndef TRANSPORT_RELIABLE_CONNECTION_PARTS_H
#define TRANSPORT_RELIABLE_CONNECTION_PARTS_H

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/connection_state.h"

static inline struct port *route_port(const struct connection *connection, struct route route) {
  return connection->endpoint->ports[route.local];
}

static inline uint32_t route_address_id(const struct connection *connection, struct route route) {
  return connection->peer * MAX_PORTS + route.remote;
}

static inline struct send_credit *path_send_credit(struct connection *connection,
                                                   const struct path *path) {
  return &connection->send_credits[route_port(connection, path->route)->kind];
}

/* Returns the round trip by which credit counts data as on the wire. A later flow may have been
 * measured only behind a queue, so on a short rail the first flow's minimum bounds its own. */
static inline uint64_t path_credit_round_trip_ns(const struct path *path) {
  const struct congestion *own = &path->congestion;
  if (congestion_is_paced(own)) return own->round_trip_ns;
  uint64_t first_ns = path->first_flow->congestion.min_round_trip_ns;
  return first_ns ? min_u64(first_ns, own->min_round_trip_ns) : own->min_round_trip_ns;
}

/* A path starts this way, and again after it has failed. */
static inline void path_reset_congestion(const struct connection *connection, struct path *path) {
  congestion_init(&path->congestion, connection->endpoint->ranks > 2);
}

/* Returns the smoothed round trip of the path that was used last, or 0 if it is unknown. */
static inline uint64_t connection_round_trip_ns(const struct connection *connection) {
  return connection->paths[connection->current_path].congestion.round_trip_ns;
}

/* send_stream.c */

/* Call this after the stream's queue has changed. It frees a closed stream that has become
 * empty. */
void send_stream_update(struct send_stream *stream);
/* Returns the stream whose turn it is to send, or NULL if none has data. */
struct send_stream *send_stream_next(const struct connection *connection);
void send_stream_on_sent(struct send_stream *stream, struct message_range range);
void send_stream_on_credit(struct send_stream *stream, uint16_t limit, uint64_t packet_number);
void send_stream_on_stop(struct send_stream *stream);

/* receive_stream.c */

/* The body of a data packet, on its way to a stream. */
struct fragment {
  uint32_t stream_id;
  struct receive_stream *stream; /* NULL if this is its first packet, or its group has closed */
  struct stream_group *group;    /* set only for a stream's first packet */
  struct placement placement;
};

/* A data packet takes these three steps. The first comes before it is authenticated and changes no
 * stream; it returns false if the packet is out of bounds. The second returns false if memory is
 * short. The third returns whether a message is complete. */
bool receive_stream_place(struct connection *connection, const struct packet *packet, size_t bytes,
                          struct fragment *fragment);
bool receive_stream_allocate(struct connection *connection, struct fragment *fragment);
bool receive_stream_accept(struct connection *connection, const struct fragment *fragment,
                           const uint8_t *plain, uint64_t now_ns);
/* Returns the stream's credit, and records it as sent. */
struct frame receive_stream_advertise(struct receive_stream *stream);
/* `ack_end` is that of the packet that brought the frame. */
void receive_stream_on_limit(struct receive_stream *stream, uint16_t limit, uint64_t ack_end);
void receive_stream_on_reset(struct receive_stream *stream);

/* Queues a frame for the next acknowledgement, unless too many are queued. */
static inline void queue_frame(struct connection *connection, struct frame frame) {
  struct streams *streams = &connection->streams;
  for (unsigned i = 0; i < streams->frame_count; i++)
    if (streams->frames[i].type == frame.type && streams->frames[i].stream == frame.stream) return;
  if (streams->frame_count < PACKET_MAX_FRAMES) streams->frames[streams->frame_count++] = frame;
}

/* frames.c */

/* Fills in the credit for one stream that every packet can carry. */
void frames_put_credit(struct connection *connection, struct packet *packet);
/* Writes up to PACKET_MAX_FRAMES frames, and returns how many. */
unsigned frames_write(struct connection *connection, uint8_t *bytes);
/* Acts on an authentic packet's credit, and on the frames that its body starts with. */
void frames_take(struct connection *connection, const struct packet *packet, uint64_t packet_number,
                 const uint8_t *body);
void frames_start_query_timer(struct connection *connection, uint64_t now_ns);
void frames_query_credit(struct connection *connection, uint64_t now_ns);

/* transmit.c */

/* Sends an acknowledgement, a probe or a reply. The caller sets the kind of `packet` and that
 * kind's fields, and this fills in the rest. A probe is padded to `probe_bytes`. Returns false if
 * the port is busy. */
bool transmit_control(struct connection *connection, struct route route, struct packet *packet,
                      size_t probe_bytes, uint64_t now_ns);

/* Sends a challenge or a response to `to`, from the port's own address. It carries no
 * acknowledgement, since it may well go nowhere. */
void transmit_bare(struct connection *connection, struct route route, struct packet *packet,
                   const struct port_address *to, const uint8_t *body, size_t body_bytes);

/* send_limits.c */

/* Returns how many of `wanted` packets of `datagram_bytes` the path may send now, which may be
 * 0. */
unsigned send_limits_count(struct connection *connection, const struct path *path, uint64_t wanted,
                           uint32_t datagram_bytes, uint64_t now_ns);
/* Returns whether a batch that has just been counted as in flight should request an immediate
 * acknowledgement. It should once half of any limit is used; until then the acknowledgement can
 * wait for data to carry it. */
bool send_limits_wants_ack(struct connection *connection, const struct sent_batch *batch);

/* sent_batches.c */

/* Makes room for one more batch. Returns false if too many are in flight, or memory is short. */
bool sent_batches_make_room(struct connection *connection);

/* Returns how many packet numbers have been used since the oldest packet in flight, including
 * it. */
uint64_t sent_batches_unacked_range(const struct connection *connection);

struct batch_totals {
  uint32_t packets, payload_bytes, datagram_bytes, credits;
  uint32_t largest_bytes; /* of the datagrams */
};

/* Adds up the batch's packets that are in `mask`, which must not be empty. */
struct batch_totals sent_batch_totals(const struct sent_batch *batch, uint64_t mask,
                                      enum port_kind kind);

/* Processes the acknowledgement in a packet. `complete` says that packets missing from `ranges` had
 * not arrived, so that they may be declared lost. */
void sent_batches_on_ack(struct connection *connection, const struct packet *packet,
                         const struct ack_ranges *ranges, bool complete, uint64_t arrival_ns,
                         uint64_t now_ns);
/* Declares the overtaken packets lost whose reordering window has passed. */
void sent_batches_on_loss_due(struct connection *connection, uint64_t now_ns);
/* Declares all packets in flight on a path lost. */
void sent_batches_abandon(struct connection *connection, unsigned path, uint64_t now_ns);
/* Takes a delay sample from the timing fields of `packet`, which describe a packet that was sent on
 * `path` at `sent_ns`. */
void sent_batches_take_timing(struct path *path, const struct packet *packet, uint64_t sent_ns,
                              uint64_t sending_ns, uint64_t arrival_ns);

/* probing.c */

uint64_t probing_deadline(const struct connection *connection);
void probing_on_deadline(struct connection *connection, uint64_t now_ns);
void probing_on_reply(struct connection *connection, const struct packet *reply,
                      uint64_t arrival_ns, uint64_t now_ns);

#endif
