/* What a communicator tells the control plane when it opens its group. */
#ifndef MCCL_CONTROL_GROUP_OPTIONS_H
#define MCCL_CONTROL_GROUP_OPTIONS_H

#include "mccl/base/error.h"

/* What a rank says of itself when asked. The control plane carries it unread. */
struct control_report {
  uint64_t words[8];
};

/* Called on the control thread while the group is open. They must not block, nor call the control
 * plane. Their ranks are the group's. */
struct control_hooks {
  void *context;
  /* A rank died ("rank 2 (node7, pid 311) died ...", mcclRemoteError), or flooded this error. */
  void (*on_failure)(void *context, const struct error *error);
  void (*describe)(void *context, struct control_report *report);
  /* The answer to control_ask. `report` is NULL if the rank has left: it closed the group or said
   * goodbye, or nothing listens at its address any more. */
  void (*on_report)(void *context, int rank, const struct control_report *report);
};

struct control_group_options {
  uint64_t id; /* the same on all members, and never used twice in a context */
  int rank, ranks;
  const int *process_of; /* by rank; it is copied. NULL: each rank is the process of that number. */
  struct control_hooks hooks;
};

#endif
