/* Ports that carry packets on TCP streams, for networks that let no UDP through.
 *
 * A port dials a peer's port when it first sends there, unless that peer has dialled it already.
 * It has no listener: its owner accepts connections, checks their prefaces, and hands them over.
 * Until its first stream it has no descriptor and no buffer. Any thread may open one, and port.h
 * has the rules for using it. */
#ifndef TRANSPORT_PORTS_TCP_TCP_H
#define TRANSPORT_PORTS_TCP_TCP_H

#include "transport/os/interfaces.h"
#include "transport/ports/port.h"
#include "transport/ports/tcp/tcp_preface.h"

struct tcp_options {
  uint16_t listening_port;
  struct port_range ports; /* to dial from */
  bool one_machine;        /* every address of the job is local, so loopback reaches them all */
  /* These say who the port is, for the prefaces that it sends. */
  const struct secret *secret; /* It must outlive the port. */
  uint32_t rank, ranks;
  uint8_t stripe, index;
};

/* On failure, returns NULL and sets `reason`. */
struct port *tcp_open(const struct interface *interface, const struct tcp_options *options,
                      struct error_text *reason);

/* Takes a socket from fork_guard_own, whose preface has been read and checked. It replaces any that
 * was accepted from that port before. */
void tcp_adopt(struct port *port, int socket, const struct tcp_preface *preface);

#endif
