#include "transport/reliable/link_share.h"

/* The effect of a smaller increase is lost in the noise. */
static const double LEAST_INCREASE = 0.1;
/* A full queue need not drop the flows' packets in proportion, so a probe says nothing if it has
 * lost more than this part of what it added. */
static const double MOST_LOST = 0.25;

static double sent_bytes(struct flight flight) {
  return (double)(flight.delivered_bytes + flight.lost_bytes);
}

static double throughput(struct flight flight) {
  return (double)flight.delivered_bytes / (double)flight.round_trip_ns;
}

enum link_share link_share_measure(struct flight before, struct flight probe) {
  if (!before.delivered_bytes) return SHARE_UNKNOWN;
  double added_bytes = sent_bytes(probe) - sent_bytes(before);
  double increase = added_bytes / sent_bytes(before);
  if (increase < LEAST_INCREASE || (double)probe.lost_bytes > MOST_LOST * added_bytes)
    return SHARE_UNKNOWN;
  /* The gain is the increase times the share that the other flows have kept. */
  double gain = throughput(probe) / throughput(before) - 1;
  return gain > increase / 2 ? SHARE_MINOR : SHARE_MAJOR;
}
