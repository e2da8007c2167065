/* The failure detector of a context: it spreads deaths and departures, measures silence, and keeps
 * the overlay whole. Here a rank is a process's number in the context. Only the control thread
 * calls, once it runs. */
#ifndef MCCL_CONTROL_DETECTOR_H
#define MCCL_CONTROL_DETECTOR_H

#include "mccl/control/group_table.h"
#include "mccl/control/overlay.h"

struct detector {
  struct overlay overlay;
  struct peers *peers;
  struct router *router;
  struct liveness *liveness;
  struct group_table *groups;
  bool one_machine; /* No host can then fall silent, so there are no ticks and no gossip. */

  int *dead; /* the ranks that have died, in that order */
  int dead_count;
  bool needs_repair;
  bool is_settling; /* a rank has just left, and more may be about to */
  uint64_t repair_ns, tick_ns, gossip_ns, recount_ns;
};

/* Returns false without memory. A zeroed detector may be freed. */
bool detector_init(struct detector *detector, const struct membership *membership,
                   const struct group_context *context, struct group_table *groups);
void detector_free(struct detector *detector);

void detector_set_shape(struct detector *detector, enum overlay_shape shape);

/* For the peers' handlers. The last takes the messages that are for no group or data plane. */
void detector_note_change(struct detector *detector, int rank);
void detector_note_silence(struct detector *detector, int rank);
void detector_receive(struct detector *detector, int rank, const struct message *message);

/* Call this before every turn of the loop. It returns that turn's deadline. */
uint64_t detector_serve(struct detector *detector);
/* Whether news of a death still waits for a connection. */
bool detector_is_spreading(struct detector *detector);
/* Sends the news that was being held back, because this rank is leaving. */
void detector_flush(struct detector *detector);

#endif
