/* Reading a UDP socket: one coalesced batch at a time, or many lone datagrams in one call where the
 * device does not coalesce them. */
#ifndef TRANSPORT_PORTS_UDP_UDP_RECEIVER_H
#define TRANSPORT_PORTS_UDP_UDP_RECEIVER_H

#include "transport/ports/port.h"

/* UDP's length field has 16 bits, which also bounds a batch that the kernel splits or coalesces. */
enum { UDP_MAX_BYTES = UINT16_MAX + 1 };

struct udp_receiver;

/* Sets the socket's options for receiving, but does not own it. NULL if memory is short. Released
 * with `free`. */
struct udp_receiver *udp_receiver_create(int socket);

/* As a port's `receive`. */
bool udp_receiver_next(struct udp_receiver *receiver, struct port_arrival *arrival);

/* After a send, what comes next may be a lone answer, so the next read looks for no more. */
void udp_receiver_expect_answer(struct udp_receiver *receiver);

/* Whether datagrams have left the socket that `udp_receiver_next` has yet to give. */
bool udp_receiver_has_more(const struct udp_receiver *receiver);

#endif
