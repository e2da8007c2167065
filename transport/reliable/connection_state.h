/* The state of a connection, and of the endpoint that a rank's connections share. connection.h says
 * who owns them and who may use them. */
#ifndef TRANSPORT_RELIABLE_CONNECTION_STATE_H
#define TRANSPORT_RELIABLE_CONNECTION_STATE_H

#include "transport/reliable/grant.h"
#include "transport/reliable/net_address.h"
#include "transport/reliable/path_signal.h"
#include "transport/reliable/received_set.h"
#include "transport/reliable/stream.h"

enum {
  MAX_SENT_BATCHES = 4096,
  /* A paced path may have this many windows of packet numbers in flight. Nearly all of them are on
   * the wire, so the receiver need not remember them at once. */
  PACED_PACKET_WINDOWS = 16,
};

_Static_assert(PACED_PACKET_WINDOWS *RECEIVED_SET_WINDOW <= UINT16_MAX,
               "a header's 16-bit fields cover all packets in flight");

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

/* What a connection needs from its owner to get through NATs and firewalls. */
struct traversal_hooks {
  void (*send_signal)(struct connection *connection, const struct path_signal *signal);
  /* Asks other peers where they see this rank's datagram ports, or its reliable ones. */
  void (*find_public_addresses)(struct connection *connection, bool reliable, uint64_t now_ns);
  /* TCP has taken over the connection's data, or has handed it back. */
  void (*on_fallback)(struct connection *connection, bool uses_tcp);
};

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
  const struct traversal_hooks *hooks;
  struct public_addresses public_addresses;
  uint32_t reflector; /* the rank that reported one of those last */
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
  bool ecn_capable, segmented;
  bool was_overtaken; /* and is given more time to arrive */
  bool after_pause;   /* the path had been idle for lack of data */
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
  /* The batches in flight, oldest first. They lie within an array that grows on demand. */
  struct sent_batch *sent_batches, *batch_slots;
  unsigned sent_batch_count, batch_slot_count;
  uint64_t loss_due_ns; /* NEVER_NS unless an overtaken packet is still given time to arrive */
  enum bottleneck bottleneck; /* what has held data back since the last batch */
  uint64_t sent_ns;           /* of that batch */
  uint64_t drained_ns;        /* when the connection last sent all the data that it had */
  /* These are from the last acknowledgement, so that a repeat of it can be skipped. */
  uint64_t last_ack_end, last_ack_run;

  bool has_sent_bulk;  /* there has been enough data to make more flows worth probing */
  bool is_checking;    /* The owner wants a probe answered, though there is nothing to send. */
  unsigned preference; /* of the best live path; 0 if there is none */
  unsigned path_count, current_path;
  struct path *paths;
  /* By local port and the peer's: one more than the index of that rail's flow 0, or 0. */
  uint8_t rail_numbers[MAX_PORTS][MAX_PORTS];
  uint64_t keepalive_ns; /* NEVER_NS unless this end is behind a NAT */
  struct traversal {
    bool has_datagram_paths, has_reliable_paths;
    bool uses_tcp; /* The reliable paths are probed, and may carry data. */
    uint64_t requested_ns, restarted_ns;
    uint64_t first_answered_ns, answered_ns;
  } traversal;

  /* Acknowledgements go back by the route on which data, a probe or a frame last arrived. */
  struct route return_route;
  bool ack_now;
  uint64_t ack_due_ns; /* NEVER_NS if no acknowledgement is pending */
  struct timed_packet {
    uint64_t packet_number, arrival_ns;
    bool known, congested;
  } timed;
  struct credit_grant grants[PORT_KINDS];
  struct received_set received;

  struct net_address_info peer_address;
  struct streams streams;
};

/* Returns flow 0 of the rail that the route belongs to, or NULL if that is not among the paths. */
static inline struct path *route_rail(const struct connection *connection, struct route route) {
  unsigned number = connection->rail_numbers[route.local][route.remote];
  return number ? &connection->paths[number - 1] : NULL;
}

static inline const struct port_address *route_destination(const struct connection *connection,
                                                           struct route route) {
  const struct path *rail = route_rail(connection, route);
  if (rail && rail->addresses)
    return &rail->addresses->candidates[rail->addresses->current].address;
  return &connection->peer_address.ports[route.remote].address;
}

static inline bool path_carries_data(const struct connection *connection, const struct path *path) {
  return path->live && path->preference == connection->preference;
}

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
