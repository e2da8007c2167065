/* What the files of a connection call in each other. */
#ifndef TRANSPORT_RELIABLE_CONNECTION_PARTS_H
#define TRANSPORT_RELIABLE_CONNECTION_PARTS_H

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/connection.h"

static inline struct port *route_port(const struct connection *connection, struct route route) {
  return connection->endpoint->ports[route.local];
}

static inline struct send_credit *path_send_credit(struct connection *connection,
                                                   const struct path *path) {
  return &connection->send_credits[route_port(connection, path->route)->kind];
}

static inline bool path_carries_data(const struct connection *connection, const struct path *path) {
  return path->live && path->preference == connection->preference;
}

/* transmit.c */

/* Sends one packet that is not data. `packet` has its kind and that kind's fields, and gets the
 * rest. A probe is padded to `probe_bytes`. False if the port is busy. */
bool transmit_control(struct connection *connection, struct route route, struct packet *packet,
                      size_t probe_bytes, uint64_t now_ns);

/* admission.c */

/* How many of `wanted` packets of `datagram_bytes` to send on the path now; 0 to wait. */
unsigned send_limits_count(struct connection *connection, const struct path *path, uint64_t wanted,
                           uint32_t datagram_bytes, uint64_t now_ns);
/* For a batch that has just been counted as in flight. It asks for an acknowledgement at half of
 * any limit, and otherwise leaves that to ride on data. */
bool send_limits_wants_ack(struct connection *connection, const struct sent_batch *batch);

/* flights.c */

/* From the oldest packet in flight on. */
uint64_t sent_batches_unacked_range(const struct connection *connection);

struct batch_totals {
  uint32_t packets, payload_bytes, datagram_bytes, credits;
  uint32_t largest_bytes; /* of the datagrams */
};

/* What the packets in `mask`, which is not empty, amount to. */
struct batch_totals sent_batch_totals(const struct sent_batch *batch, uint64_t mask,
                                      enum port_kind kind);

/* Takes what a packet says about those sent. With `complete`, what it omits had not arrived. */
void sent_batches_on_ack(struct connection *connection, const struct packet *packet,
                         const struct ack_ranges *ranges, bool complete, uint64_t arrival_ns,
                         uint64_t now_ns);
/* Gives up all that is in flight on a path. */
void sent_batches_abandon(struct connection *connection, unsigned path, uint64_t now_ns);
/* Takes the packet's timing as that of one sent on `path` at `sent_ns`. */
void sent_batches_take_timing(struct path *path, const struct packet *packet, uint64_t sent_ns,
                              uint64_t sending_ns, uint64_t arrival_ns);

/* probing.c */

uint64_t probing_deadline(const struct connection *connection);
void probing_on_deadline(struct connection *connection, uint64_t now_ns);
void probing_on_reply(struct connection *connection, const struct packet *reply,
                      uint64_t arrival_ns, uint64_t now_ns);

#endif
