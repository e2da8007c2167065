/* The reliable protocol between this rank and one peer: both links, over all paths.
 *
 * It has no socket, clock, thread or global. Its owner brings it datagrams and the time, and it
 * sends through ports. Every packet has a counter of its own, so a piece that is lost goes again in
 * a new packet, on any path and at any size. */
#ifndef TRANSPORT_RELIABLE_CONNECTION_H
#define TRANSPORT_RELIABLE_CONNECTION_H

#include "transport/reliable/grant.h"
#include "transport/reliable/net_address.h"
#include "transport/reliable/receive_queue.h"
#include "transport/reliable/received_set.h"
#include "transport/reliable/send_queue.h"

enum { MAX_SENT_BATCHES = 256 };

/* The same on all ranks. Only tests depart from PROTOCOL_DEFAULTS. */
struct protocol_limits {
  unsigned epoch_bits;          /* a key seals 2^epoch_bits packets */
  uint32_t window_packets;      /* from the oldest unacknowledged on; 1 to RECEIVED_SET_WINDOW */
  uint64_t first_packet_number; /* below 2^62 */
  uint64_t first_message;       /* below 2^62 */
};

/* RFC 9001 allows an AES-GCM key 2^23 packets. */
#define PROTOCOL_DEFAULTS                                                                          \
  ((struct protocol_limits){.epoch_bits = 23, .window_packets = RECEIVED_SET_WINDOW})

/* What the connections of one rank share. */
struct local_endpoint {
  struct identity identity;
  uint32_t ranks;
  struct protocol_limits limits;
  struct key_source keys;
  struct port *ports[MAX_PORTS];
  unsigned port_count;
  struct message_pool pools[CHANNEL_COUNT];
  struct grant_pool grant_pools[PORT_KINDS];
  uint64_t bytes_sent, packets_sent, retransmissions;
  uint8_t scratch[PACKET_MAX_BYTES];
};

/* A batch in flight: consecutive fragments of one message, under consecutive counters. */
struct sent_batch {
  uint64_t first_packet_number;
  uint64_t outstanding; /* a bit for each packet */
  uint64_t sent_ns;
  uint32_t sending_ns; /* how long sealing and sending took, if that is known */
  struct message_range range;
  uint16_t fragment_bytes;
  uint8_t packets, channel, path;
};

struct connection {
  struct local_endpoint *endpoint;
  uint32_t peer;
  struct keyring sealing, opening;

  uint64_t next_packet_number;
  struct send_credit send_credits[PORT_KINDS];
  enum link_channel turn;  /* which goes first when both have data */
  uint64_t paced_until_ns; /* NEVER_NS unless pacing holds data back */
  unsigned sent_batch_count;
  uint64_t last_ack_end, last_ack_run; /* the last report taken, which need not be taken again */

  bool probing;        /* a link has been asked for at this end */
  bool has_sent_bulk;  /* there has been enough data to make further lanes worth probing */
  unsigned preference; /* of the best live path; 0 if there is none */
  unsigned path_count, current_path;
  struct path *paths;

  struct route return_route; /* the reverse of how data or a probe last came */
  uint64_t ack_due_ns;       /* NEVER_NS if no acknowledgement is owed */
  bool ack_now;
  struct timed_packet {
    uint64_t packet_number, arrival_ns;
    bool known, congested;
  } timed;
  struct credit_grant grants[PORT_KINDS];
  struct received_set received;

  struct net_address_info peer_address;
  struct send_queue send_queues[CHANNEL_COUNT];
  struct receive_queue receive_queues[CHANNEL_COUNT];
  struct sent_batch sent_batches[MAX_SENT_BATCHES]; /* oldest first */
};

/* A datagram as it came in. */
struct received_datagram {
  const uint8_t *bytes;
  size_t size;
  unsigned port;
  uint64_t arrival_ns; /* when it reached the host */
  bool congested;
};

enum receive_result { RECEIVE_REJECTED, RECEIVE_TAKEN, RECEIVE_COMPLETED_MESSAGE };

enum transmit_result {
  TRANSMIT_IDLE, /* until a packet, a deadline, a commit or a release */
  TRANSMIT_SENT,
  TRANSMIT_SENT_BULK, /* `connection_on_bulk_sent` is to follow */
  TRANSMIT_PORT_BUSY,
};

/* False if memory is short. It sends nothing of its own accord until `probing` is set. */
bool connection_init(struct connection *connection, struct local_endpoint *endpoint, uint32_t peer,
                     const struct net_address_info *net_address);
void connection_clear(struct connection *connection);

/* `packet` is the delivery's decoded header. A packet that is rejected changes nothing. */
enum receive_result connection_receive(struct connection *connection, const struct packet *packet,
                                       const struct received_datagram *datagram, uint64_t now_ns);

/* Sends one batch of data, or an acknowledgement that is pressing and has no data to ride on. */
enum transmit_result connection_transmit(struct connection *connection, uint64_t now_ns);

/* Tells when the port had taken the batch, so that time spent here, or off the CPU, is not mistaken
 * for a queue. A lone packet is not worth a look at the clock. */
void connection_on_bulk_sent(struct connection *connection, uint64_t now_ns);

uint64_t connection_next_deadline(const struct connection *connection);
/* May be called early. `connection_transmit` should follow. */
void connection_on_deadline(struct connection *connection, uint64_t now_ns);

/* Whether any data waits to be sent. */
static inline bool connection_has_backlog(const struct connection *connection) {
  return connection->send_queues[CHANNEL_COLLECTIVE].waiting_bytes ||
         connection->send_queues[CHANNEL_POINT_TO_POINT].waiting_bytes;
}

/* Returns whether an acknowledgement must leave now, even if there is no data to carry it. */
static inline bool connection_ack_is_urgent(const struct connection *connection) {
  return connection->ack_now ||
         receive_queue_owes_credit(&connection->receive_queues[CHANNEL_COLLECTIVE]) ||
         receive_queue_owes_credit(&connection->receive_queues[CHANNEL_POINT_TO_POINT]);
}

/* Makes an acknowledgement that is being held back pressing. */
void connection_expedite_ack(struct connection *connection);
bool connection_is_settled(const struct connection *connection);

/* How long the best of the live paths has left probes unanswered; NEVER_NS if none is live. */
uint64_t connection_silence_ns(const struct connection *connection, uint64_t now_ns);

#endif
