/* The state of a connection, and of the endpoint that a rank's connections share. connection.h says
 * who owns them and who may use them. */
#ifndef TRANSPORT_RELIABLE_CONNECTION_STATE_H
#define TRANSPORT_RELIABLE_CONNECTION_STATE_H

#include "transport/reliable/grant.h"
#include "transport/reliable/net_address.h"
#include "transport/reliable/received_set.h"
#include "transport/reliable/stream.h"

enum { MAX_SENT_BATCHES = 256 };

/* All ranks have the same limits. Only tests depart from PROTOCOL_DEFAULTS. */
struct protocol_limits {
  unsigned epoch_bits; /* a key seals 2^epoch_bits packets */
  /* From 1 to RECEIVED_SET_WINDOW, counted from the oldest unacknowledged packet. */
  uint32_t window_packets;
  uint64_t first_packet_number; /* below 2^62 */
  uint64_t first_message;       /* below 2^62 */
};

/* RFC 9001 allows an AES-GCM key 2^23 packets. */
#define PROTOCOL_DEFAULTS                                                                          \
  ((struct protocol_limits){.epoch_bits = 23, .window_packets = RECEIVED_SET_WINDOW})

/* The state that all connections of one rank share. It must outlive them. */
struct local_endpoint {
  struct identity identity;
  uint32_t ranks;
  struct protocol_limits limits;
  struct key_source keys;
  struct port *ports[MAX_PORTS];
  unsigned port_count;
  struct message_pool buffers;
  struct window_pool windows;
  struct stream_index groups;
  unsigned backlogged_streams;
  /* A packet for one connection has given this other one something to send. */
  void (*on_frames_queued)(struct connection *connection);
  struct grant_pool grant_pools[PORT_KINDS];
  uint64_t bytes_sent, packets_sent, retransmissions;
  uint8_t scratch[PACKET_MAX_BYTES];
};

/* A batch in flight: consecutive fragments of one message, with consecutive packet numbers. */
struct sent_batch {
  uint64_t first_packet_number;
  uint64_t outstanding; /* a bit for each packet still in flight */
  uint64_t sent_ns;
  uint32_t sending_ns;        /* how long sealing and sending took, if that is known */
  struct send_stream *stream; /* NULL if it has ended since */
  struct message_range range;
  uint16_t fragment_bytes;
  uint8_t packets, path;
};

struct connection {
  struct local_endpoint *endpoint;
  uint32_t peer;
  struct keyring sealing, opening;

  uint64_t next_packet_number;
  struct send_credit send_credits[PORT_KINDS];
  uint64_t paced_until_ns; /* NEVER_NS unless pacing delays data */
  /* How long the peer lately left a probe unread, and until when probes allow for that. */
  uint64_t slow_reply_ns, slow_until_ns;
  unsigned sent_batch_count;
  /* These are from the last acknowledgement, so that a repeat of it can be skipped. */
  uint64_t last_ack_end, last_ack_run;

  bool has_sent_bulk;  /* there has been enough data to make more flows worth probing */
  unsigned preference; /* of the best live path; 0 if there is none */
  unsigned path_count, current_path;
  struct path *paths;

  /* Acknowledgements go back by the route on which data, a probe or a frame last arrived. */
  struct route return_route;
  uint64_t ack_due_ns; /* NEVER_NS if no acknowledgement is pending */
  bool ack_now;
  struct timed_packet {
    uint64_t packet_number, arrival_ns;
    bool known, congested;
  } timed;
  struct credit_grant grants[PORT_KINDS];
  struct received_set received;

  struct net_address_info peer_address;
  struct streams streams;
  struct sent_batch sent_batches[MAX_SENT_BATCHES]; /* oldest first */
};

/* Returns whether any data waits to be sent. */
static inline bool connection_has_backlog(const struct connection *connection) {
  return !TAILQ_EMPTY(&connection->streams.small) || !TAILQ_EMPTY(&connection->streams.bulk);
}

/* Returns whether an acknowledgement must leave now, even if there is no data to carry it. */
static inline bool connection_ack_is_urgent(const struct connection *connection) {
  const struct receive_stream *update = TAILQ_FIRST(&connection->streams.updates);
  return connection->ack_now || connection->streams.frame_count ||
         (update && update->update == UPDATE_URGENT);
}

#endif
