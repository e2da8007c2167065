/* The reliable protocol between this rank and one peer. It carries all their streams over all
 * paths.
 *
 * It has no socket, clock, thread or global state. Its owner passes in datagrams and the time, from
 * one thread at a time, and it sends through ports. As in QUIC, a packet number is never reused:
 * lost data is sent again in a new packet, on any path and at any size. */
#ifndef TRANSPORT_RELIABLE_CONNECTION_H
#define TRANSPORT_RELIABLE_CONNECTION_H

#include "transport/reliable/connection_state.h"
#include "transport/reliable/receive.h"
#include "transport/reliable/transmit.h"

/* Returns false if memory is short. While it has no stream to send on, the connection only
 * answers the peer. */
bool connection_init(struct connection *connection, struct local_endpoint *endpoint, uint32_t peer,
                     const struct net_address_info *net_address);
/* The groups that had streams on it must have closed them. */
void connection_clear(struct connection *connection);

uint64_t connection_next_deadline(const struct connection *connection);
/* Runs the timers that are due, if any. Call `connection_transmit` afterwards. */
void connection_on_deadline(struct connection *connection, uint64_t now_ns);

/* Makes a delayed acknowledgement urgent. */
void connection_expedite_ack(struct connection *connection);

/* Probes a connection that has been quiet for a while, until the peer answers. Without that, an end
 * that only waits for data could not tell that the path is gone. Returns whether it is probing. */
bool connection_check(struct connection *connection, uint64_t now_ns);

/* Returns the shortest time for which a live path has left probes unanswered, or NEVER_NS if no
 * path is live. */
uint64_t connection_silence_ns(const struct connection *connection, uint64_t now_ns);

#endif
