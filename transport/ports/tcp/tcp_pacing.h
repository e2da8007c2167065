/* A limit on the rate at which the kernel sends a stream. The stream owns it.
 *
 * Collectives pause often, and on a long path the send buffer is often full. The kernel's BBR then
 * never finds that it has filled the path, keeps sending at nearly three times the path's rate, and
 * overflows a shallow queue in every call. So a stream that has had such losses is held to a little
 * above the highest rate that it has delivered, which still lets that rate grow. */
#ifndef TRANSPORT_PORTS_TCP_TCP_PACING_H
#define TRANSPORT_PORTS_TCP_TCP_PACING_H

#include <stdint.h>

/* It starts as zero. Both are in bytes a second. */
struct tcp_pacing {
  uint64_t highest_rate, limit;
};

/* Call this before a large write. It does nothing on a kernel that lacks the figures. */
void tcp_pacing_update(struct tcp_pacing *pacing, int socket);

#endif
