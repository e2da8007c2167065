/* What a path records about itself for people. The protocol does not act on any of it. The path
 * owns this state. */
#ifndef TRANSPORT_RELIABLE_PATH_FIGURES_H
#define TRANSPORT_RELIABLE_PATH_FIGURES_H

#include <stdbool.h>
#include <stdint.h>

/* What a sender waits for between two batches. */
enum bottleneck {
  BOTTLENECK_NONE,   /* more data */
  BOTTLENECK_WINDOW, /* the congestion window, or pacing */
  BOTTLENECK_PEER,   /* the receiver reads late, or has given no credit for more messages */
  BOTTLENECK_SOCKET_BUFFER,
  BOTTLENECK_PROCESSOR, /* only its own work on the batches */
  BOTTLENECKS
};

/* All counts are halved from time to time, so that they describe the recent past. */
struct path_figures {
  uint32_t resolved_packets, lost_packets;
  uint64_t unread_ns; /* how long packets lately waited at the peer for their acknowledgement */
  uint64_t waited_ns[BOTTLENECKS];
};

void path_figures_on_resolved(struct path_figures *figures, uint32_t packets, bool lost);
void path_figures_on_wait(struct path_figures *figures, enum bottleneck bottleneck,
                          uint64_t wait_ns);

#endif
