/* Reading a UDP socket: one coalesced batch at a time, or many lone datagrams in one call where the
 * device does not coalesce them. */
#ifndef TRANSPORT_PORTS_UDP_UDP_INTAKE_H
#define TRANSPORT_PORTS_UDP_UDP_INTAKE_H

#include "transport/ports/port.h"

struct udp_intake;

/* Sets the socket's options for receiving, but does not own it. NULL if memory is short. Released
 * with `free`. */
struct udp_intake *udp_intake_create(int socket);

/* As a port's `receive`. */
bool udp_intake_next(struct udp_intake *intake, struct port_arrival *arrival);

/* After a send, what comes next may be a lone answer, so the next read looks for no more. */
void udp_intake_expect_answer(struct udp_intake *intake);

/* Whether datagrams have left the socket that `udp_intake_next` has yet to give. */
bool udp_intake_has_more(const struct udp_intake *intake);

#endif
