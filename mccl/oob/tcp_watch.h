/* Whether the kernel at the other end of a TCP connection still answers. It answers keepalive
 * probes whatever its process does, so this tells a silent host or a cut path from a process that
 * is busy or stopped. The probes also keep the mappings of NATs and firewalls alive. A channel owns
 * its watch, and the rules in loop.h apply. */
#ifndef MCCL_OOB_TCP_WATCH_H
#define MCCL_OOB_TCP_WATCH_H

#include <stdbool.h>
#include <stdint.h>

/* It starts zeroed. */
struct tcp_watch {
  bool has_started;
  uint32_t segments_in;
  uint64_t segment_ns; /* when that count was seen to change */
};

/* Call this several times a second. The first call starts the probes. It returns false while TCP
 * is connecting, and once a probe or data has gone unanswered for about half a second. */
bool tcp_watch_is_answered(struct tcp_watch *watch, int socket);
/* Whatever arrives counts as an answer there, though it may come from a host that hears nothing.
 * This shows the other direction: all that was sent, and that had room, has been acknowledged. */
bool tcp_watch_is_acknowledged(int socket);
/* The shortest round trip that the kernel has seen, or 0 if it does not say. */
uint64_t tcp_watch_round_trip_ns(int socket);

#endif
