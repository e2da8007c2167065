#include "transport/reliable/path_figures.h"

#include "transport/os/clock.h"
#include "transport/reliable/bytes.h"

/* The counts are halved when one of them reaches its limit here. */
enum { RECENT_PACKETS = 1 << 17 };
#define RECENT_NS NS_PER_S

void path_figures_on_resolved(struct path_figures *figures, uint32_t packets, bool lost) {
  figures->resolved_packets += packets;
  figures->lost_packets += lost ? packets : 0;
  if (figures->resolved_packets < RECENT_PACKETS) return;
  figures->resolved_packets /= 2;
  figures->lost_packets /= 2;
}

void path_figures_on_wait(struct path_figures *figures, enum bottleneck bottleneck,
                          uint64_t wait_ns) {
  figures->waited_ns[bottleneck] += min_u64(wait_ns, RECENT_NS / 4);
  if (figures->waited_ns[bottleneck] < RECENT_NS) return;
  for (int i = 0; i < BOTTLENECKS; i++) figures->waited_ns[i] /= 2;
}
