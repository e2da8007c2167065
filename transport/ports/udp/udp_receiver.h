/* Reading a UDP socket: one coalesced batch at a time, or many separate datagrams in one call if
 * the device does not coalesce them. A UDP port owns its receiver, and one thread at a time may use
 * it. */
#ifndef TRANSPORT_PORTS_UDP_UDP_RECEIVER_H
#define TRANSPORT_PORTS_UDP_UDP_RECEIVER_H

#include "transport/ports/port.h"

/* UDP's length field has 16 bits, which also bounds a batch that the kernel splits or coalesces. */
enum { UDP_MAX_BYTES = UINT16_MAX + 1 };

struct udp_receiver;

/* Sets the socket's options for receiving, but does not take ownership of it. Returns NULL if
 * memory is short. Release the result with `free`. */
struct udp_receiver *udp_receiver_create(int socket);

/* Implements a port's `receive`. */
bool udp_receiver_next(struct udp_receiver *receiver, struct port_arrival *arrival);

/* Call this after a send. The next datagram may be a single answer, so the next read asks for
 * one. */
void udp_receiver_expect_answer(struct udp_receiver *receiver);

/* Returns whether datagrams were read from the socket that `udp_receiver_next` has not yet
 * given. */
bool udp_receiver_has_more(const struct udp_receiver *receiver);

#endif
