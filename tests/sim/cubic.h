/* A bulk TCP flow with CUBIC congestion control (RFC 9438), as a rival for the queue in front of
 * one host. It has a cable of its own to the switch, and its acknowledgements meet no queue. */
#ifndef TESTS_SIM_CUBIC_H
#define TESTS_SIM_CUBIC_H

#include "mccl/sim/wire.h"

enum { MOST_RIVALS = 8 };

struct cubic_plan {
  int host;                  /* that receives, on rail 0 */
  uint64_t start_ns, end_ns; /* there is no flow if `end_ns` is 0 */
  unsigned more_flows;       /* of the same kind, up to MOST_RIVALS in all */
  /* With segmentation offload, this many segments pass or are dropped together. 0 means 1. */
  unsigned batch_segments;
};

struct cubic {
  struct wire *wire;
  struct cubic_plan plan;
  /* These count segments. */
  double window, window_before_loss, reno_window;
  unsigned in_flight;
  double plateau_s; /* how long after a loss the window is back where it was */
  uint64_t lost_ns; /* 0 in slow start */
  uint64_t uplink_free_ns;
  uint64_t delivered_bytes;
  uint64_t random;
};

/* The flow must stay in place until its events have fired. */
void cubic_start(struct cubic *cubic, struct wire *wire, struct cubic_plan plan, uint64_t seed);

#endif
