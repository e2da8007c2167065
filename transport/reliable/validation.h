/* Finding the address at which a peer's port really answers, which behind a NAT is not the one that
 * it lists. The rules of connection.h apply.
 *
 * A packet's source address is not authenticated. So an address is used only after a challenge that
 * was sent to it has been answered from it, and until then it gets no more bytes than came from it.
 * An address that still answers is kept. */
#ifndef TRANSPORT_RELIABLE_VALIDATION_H
#define TRANSPORT_RELIABLE_VALIDATION_H

#include "transport/reliable/receive.h"

/* Notes an address at which the peer's port may be reachable. Returns whether it is new. */
bool validation_add_candidate(struct connection *connection, unsigned remote,
                              const struct port_address *address);
/* Makes a reliable rail dial its next address. */
void validation_try_next(struct path *rail);

/* Challenges each address of the rail. That opens this side's NAT or firewall, makes the peer
 * validate this port's address in turn, and asks what that address is. */
void validation_punch(struct connection *connection, struct path *rail, uint64_t now_ns);

/* Call this for an authentic probe or reply. Returns whether that is all there is to do with it, as
 * with a challenge or its response, which acknowledge nothing. */
bool validation_on_packet(struct connection *connection, const struct packet *packet,
                          const struct received_datagram *datagram, uint64_t now_ns);

/* Call this at the connection's `keepalive_ns`. */
void validation_keep_alive(struct connection *connection, uint64_t now_ns);

#endif
