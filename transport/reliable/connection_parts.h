/* The functions that a connection's source files share. Nothing outside this folder calls them. */
#ifndef TRANSPORT_RELIABLE_CONNECTION_PARTS_H
#define TRANSPORT_RELIABLE_CONNECTION_PARTS_H

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"
#include "transport/reliable/connection_state.h"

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

/* Sends an acknowledgement, a probe or a reply. The caller sets the kind of `packet` and that
 * kind's fields, and this fills in the rest. A probe is padded to `probe_bytes`. Returns false if
 * the port is busy. */
bool transmit_control(struct connection *connection, struct route route, struct packet *packet,
                      size_t probe_bytes, uint64_t now_ns);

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
