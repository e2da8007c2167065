/* A network's peers and the state that they share. The network owns them, and the thread that is
 * using the network may call these functions. */
#ifndef TRANSPORT_NET_NETWORK_PEER_H
#define TRANSPORT_NET_NETWORK_PEER_H

#include "transport/net/network.h"
#include "transport/net/timer_heap.h"
#include "transport/os/clock.h"
#include "transport/reliable/connection.h"

struct net_peer {
  struct timer timer; /* must be first; it is never later than the connection's deadline */
  struct network *network;
  struct net_peer *next;        /* in the list of all peers */
  struct net_peer *next_queued; /* in the transmit queue */
  struct net_peer *next_delayed;
  bool queued, delayed;
  struct connection connection;
};

struct network {
  struct transport transport; /* must be first */
  uint64_t (*now_ns)(void *context);
  void *clock_context;
  uint8_t (*net_addresses)[NET_ADDRESS_BYTES]; /* by rank, still encoded */
  struct net_peer **peers;                     /* by rank; NULL until used */
  struct net_peer *first_peer;
  struct net_peer *queue_head, *queue_tail; /* the peers that may have something to send */
  bool queue_can_move;                      /* some queued peer is not blocked by a busy port */
  struct net_peer *first_delayed;           /* the peers that may be delaying an acknowledgement */
  struct timer_heap timers;
  unsigned polls_past_deadline;
  unsigned first_port; /* the next to be read */
  struct port_schedule {
    uint64_t active_until_ns, next_poll_ns;
  } schedules[MAX_PORTS];
  uint64_t bytes_received, packets_received, rejected, fallbacks;
  struct network_owner owner;
  struct network_server server;
  uint64_t next_reflection_ns[2]; /* for datagram ports, and for reliable ones */
  uint32_t next_reflector;
  struct local_endpoint endpoint;
};

static inline struct network *network_of(const struct transport *transport) {
  return (struct network *)transport;
}

static inline struct net_peer *peer_of(struct connection *connection) {
  return (struct net_peer *)((char *)connection - offsetof(struct net_peer, connection));
}

static inline uint64_t network_now_ns(const struct network *network) {
  return network->now_ns ? network->now_ns(network->clock_context) : clock_now_ns();
}

/* Returns NULL if no link to `rank` has been made. */
static inline struct net_peer *network_find_peer(const struct network *network, int rank) {
  return network->peers && (uint32_t)rank < network->endpoint.ranks ? network->peers[rank] : NULL;
}

/* Returns the peer, which is made on first use at either end. On failure, or if there is no route
 * to it, returns NULL and sets `reason`. */
struct net_peer *network_connect(struct network *network, int rank, struct error_text *reason);
/* Returns NULL if memory is short. The caller owns the new peer until it calls peer_register. */
struct net_peer *peer_create(struct network *network, int rank);
void peer_register(struct net_peer *peer);
void peer_destroy(struct net_peer *peer);

/* Call this after anything that may have given the connection something to send or a new
 * deadline. */
void peer_enqueue(struct net_peer *peer);
void peer_enqueue_connection(struct connection *connection);
/* Sends a bounded number of batches now. Returns the result of the last attempt. */
enum transmit_result peer_transmit(struct net_peer *peer);

#endif
