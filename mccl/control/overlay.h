/* Chooses the connections that a process keeps, so that all that can be joined form one network.
 * Here a rank is a process's number in its context. Only the control thread calls.
 *
 * Each rank keeps a connection to the next one that it can reach. That makes a ring, and where some
 * ranks can only dial out, it still joins everyone to any rank that all can reach. */
#ifndef MCCL_CONTROL_OVERLAY_H
#define MCCL_CONTROL_OVERLAY_H

#include "mccl/control/liveness.h"
#include "mccl/control/peers.h"

enum overlay_shape {
  OVERLAY_STARTING, /* not known yet */
  OVERLAY_RING,
  /* Some rank could not reach its next at start-up. Each rank then also keeps a connection to the
   * first two other hosts that it can reach, because nobody may be able to dial it and find out
   * that it has died. */
  OVERLAY_ANCHORED,
};

struct overlay {
  struct peers *peers;
  const struct liveness *liveness;
  int rank, ranks;
  enum overlay_shape shape;
};

/* The nearest rank that is still there, in the direction 1 or -1. */
int overlay_neighbour(const struct overlay *overlay, int direction);

/* Starts the connections that are missing. Call it after peers' states have changed, and on every
 * tick. */
void overlay_repair(struct overlay *overlay);

#endif
